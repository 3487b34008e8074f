"""`check`: a policy tried for a few seconds, and what that shows."""
