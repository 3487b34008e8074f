"""Measures how often verdicts are right, on scripted policies whose intent is known."""
