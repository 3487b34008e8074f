"""The kinematics of the built-in robots."""
