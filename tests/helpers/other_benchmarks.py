"""The example benchmark, registered as a plugin, and a variant of it whose environments are processes."""

import os
from pathlib import Path

import vlaprobe as vp

EXAMPLE = Path(__file__).parents[2] / "examples" / "blocks"
_IN_PROCESSES = """
import dataclasses
import vlaprobe as vp
from blocks_benchmark import Blocks

class InProcesses(Blocks):
    suite = Blocks.suite.model_copy(update={"name": "blocks-in-processes"})

    def __init__(self):
        self.processes = vp.EnvProcesses("blocks_env:BlocksEnv")

    def spec(self, split):
        return dataclasses.replace(super().spec(split), shared_scene=False, max_envs=2)

    def make_env(self, split, num_envs, action_space, control_hz, threads):
        return vp.SubprocessVectorEnv(self.processes, num_envs, action_space, control_hz, threads)
"""


def install(folder, monkeypatch):
    """Leave in `folder` what `pip install` would, and return the example's class."""
    (metadata := folder / "blocks-1.0.dist-info").mkdir(parents=True)
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: blocks\nVersion: 1.0\n")
    points = "blocks = blocks_benchmark:Blocks\nblocks-in-processes = blocks_processes:InProcesses"
    (metadata / "entry_points.txt").write_text(f"[vlaprobe.benchmarks]\n{points}\n")
    (folder / "blocks_processes.py").write_text(_IN_PROCESSES)
    for path in (folder, EXAMPLE):
        monkeypatch.syspath_prepend(path)
        monkeypatch.setenv("PYTHONPATH", str(path), prepend=os.pathsep)
    return type(vp.load_benchmark("blocks"))
