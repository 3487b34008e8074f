"""Episodes of other simulators, as traces and as run folders."""
