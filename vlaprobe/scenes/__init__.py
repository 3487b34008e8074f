"""What is true: the robot, the objects, the batched world, cameras, and suites with their splits."""

import importlib.util
import os
import sys

# OSMesa exports its LLVM to the whole process, and Triton, which PyTorch's models import, crashes if loaded
# after that. MuJoCo loads OSMesa on import, so Triton goes first.
if (
    os.environ.get("MUJOCO_GL") == "osmesa"
    and "mujoco" not in sys.modules
    and importlib.util.find_spec("triton")
):
    importlib.import_module("triton")
