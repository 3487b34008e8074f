"""Visual Prompt Planning (VP²) and its baselines: language models that write the next skill."""
