"""A run's figures as plain data. Every table, in every format, is laid out from these."""
