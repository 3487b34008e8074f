"""Rolls out a policy in a vector environment, and returns traces."""
