"""Checks that find faults in the wording, goals and camera views of a tabletop suite."""
