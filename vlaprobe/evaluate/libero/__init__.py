"""Verdicts on LIBERO: behind the runner, or around an environment in a script of your own."""
