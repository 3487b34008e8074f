"""Figures laid out as tables, and tables written in every format."""
