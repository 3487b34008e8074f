"""Demonstrations, and the training of models on them."""
