"""Demonstrations on disk: a LeRobot v3.0 dataset, from which they can also be read back exactly."""
