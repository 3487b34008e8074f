"""The Python function behind each command, in a module of the same name."""
