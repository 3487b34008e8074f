"""The judge: runner, run folder, traces, attribution and tables."""
