"""CPU time of a frame from the built-in camera, beside `mujoco.Renderer` as shipped.

    MUJOCO_GL=osmesa python benchmarks/frames.py

Both draw the same states of the oracle's episodes, one frame a call, with shadows and antialiasing. They take
turns, and the median turn is reported. The exit status is 1 if a 256 x 256 frame misses the target.
"""

import statistics
import sys
import tempfile
import time
from functools import partial

import mujoco
import numpy as np

import vlaprobe as vp
from vlaprobe.core.env import positions
from vlaprobe.scenes.raster import Poses, Rasteriser
from vlaprobe.scenes.tabletop.model import build_model
from vlaprobe.scenes.tabletop.scene import CAMERAS

SIZES = ((128, 128), (224, 224), (256, 256), (480, 640))
TARGET_SIZE, TARGET_SPEEDUP = (256, 256), 30
EPISODES = 4
STATES = 16
TURNS = 3


def episode_states(model):
    with tempfile.TemporaryDirectory() as out:
        run = vp.run("oracle", out=out, split="train", episodes=EPISODES, workers=1, progress=False)
        played = np.vstack([positions(trace.joints, trace.object_poses) for _, trace in run.traces()])
    states = []
    for qpos in played[np.linspace(0, len(played) - 1, STATES).astype(int)]:
        data = mujoco.MjData(model)
        data.qpos[:] = qpos
        mujoco.mj_forward(model, data)
        states.append(data)
    return states


def draw_built_in(rasteriser, camera, size, data):
    return rasteriser.draw(camera, size, Poses(*(getattr(data, field)[None] for field in Poses._fields)))


def draw_opengl(renderer, camera, data):
    renderer.update_scene(data, camera)
    return renderer.render()


def milliseconds(draw, states):
    draw(states[0])  # compiles, and draws a fixed camera's backdrop
    start = time.process_time()
    for data in states:
        draw(data)
    return 1000 * (time.process_time() - start) / len(states)


def main():
    model = build_model(vp.load_suite("cubes").scene)
    rasteriser, states, missed = Rasteriser(model), episode_states(model), False
    print("| camera | size | built-in, ms | OpenGL, ms | faster by |\n|---|---|---|---|---|")
    for camera in CAMERAS:
        for size in SIZES:
            with mujoco.Renderer(model, *size) as renderer:
                rivals = (
                    partial(draw_built_in, rasteriser, camera, size),
                    partial(draw_opengl, renderer, camera),
                )
                turns = [[milliseconds(draw, states) for draw in rivals] for _ in range(TURNS)]
            ours, theirs = map(statistics.median, zip(*turns, strict=True))
            print(
                f"| `{camera}` | {size[0]} x {size[1]} | {ours:.2f} | {theirs:.1f} | {theirs / ours:.0f}x |"
            )
            missed |= size == TARGET_SIZE and theirs / ours < TARGET_SPEEDUP
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
