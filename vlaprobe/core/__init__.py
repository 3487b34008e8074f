"""The types and interfaces that all other packages share. They need NumPy alone."""
