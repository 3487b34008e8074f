"""A run spread over replicas of its policies: on this machine's GPUs, or on a Ray cluster."""
