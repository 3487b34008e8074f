"""The run folder on disk: its files, what may go into it, and how episodes are written."""
