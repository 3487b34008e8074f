"""Policies behind other people's servers, and a server for ours."""
