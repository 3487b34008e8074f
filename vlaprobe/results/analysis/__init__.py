"""Computes a run's metrics as plain data, from which every table in every format is laid out."""
