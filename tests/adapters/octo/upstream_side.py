"""Run by upstream's interpreter: `upstream_side.py FOLDER` answers the `query.json` there."""

import json
import sys
from pathlib import Path

import jax
import numpy as np

from vlaprobe.adapters.octo import Octo
from vlaprobe.adapters.octo.query import Episodes


def draws(seed, head, window):
    """The noise that upstream's sampler takes for the last step of a window."""
    key, noise = jax.random.PRNGKey(np.random.default_rng(seed).integers(2**31)), []
    for _ in range(1 + head.diffusion_steps):
        key, use = jax.random.split(key)
        noise.append(jax.random.normal(use, (1, window, head.size))[0, -1])
    return noise


folder = Path(sys.argv[1])
query = json.loads((folder / "query.json").read_text())
model = Octo.load(folder, backend="jax")
n, window = np.shape(query["real_frames"])
for key in ("frames", "goal_images"):
    query[key] = {camera: np.array(pixels, np.uint8) for camera, pixels in query[key].items()}
answer = {
    "actions": model.predict(**query, episodes=Episodes([*map(np.random.default_rng, range(n))], [{}] * n))
}
if hasattr(model.architecture.head, "diffusion_steps"):
    answer["noise"] = [draws(seed, model.architecture.head, window) for seed in range(n)]
np.savez(folder / "answer.npz", **answer)
