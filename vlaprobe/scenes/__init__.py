"""What is true: the robot, the objects, the batched world, cameras, and suites with their splits."""
