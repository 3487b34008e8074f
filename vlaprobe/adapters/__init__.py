"""The policies that can be evaluated, and the loading of users' own."""
