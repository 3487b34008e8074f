"""The training of VP² and its baselines on the expert's plans."""
