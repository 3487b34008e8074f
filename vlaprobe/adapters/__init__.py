"""What is judged: the policy interface and the policies behind it."""
