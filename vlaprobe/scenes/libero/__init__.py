"""LIBERO's tasks, read from its own installation and played in its own environment."""

CONTROL_HZ = 20
SETTLE_STEPS = 10  # with the hand open and still, before the policy's first step
# As in OpenVLA's and openpi's evaluations.
STEP_LIMITS = {"libero-spatial": 220, "libero-object": 280, "libero-goal": 300, "libero-10": 520}
PROTOCOL = "seeded once for each task, as in the published evaluations"
