"""The built-in benchmark: a robot arm and objects on a table, in MuJoCo."""
