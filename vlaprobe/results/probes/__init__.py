"""The statistics and findings of the experiments that `probe` runs."""
