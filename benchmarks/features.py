"""Wall time of each command, from the shell and from Python, on a small input and a large one.

The inputs are not those on which the code was tuned: the suite `axes`, the Panda, and pictures of 150 x 333.
Python's times are those of a process that has made the same call once, on the small input.

    python benchmarks/features.py [COMMAND...]
"""

import argparse
import contextlib
import io
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import vlaprobe as vp

CAMERA = f"{Path(__file__).resolve().parent / 'policies.py'}:Wanderer,height=150,width=333"
PARSERS = ["keyword,noise_mm=9", "nb-factored,noise_mm=9"]
FUNCTIONS = {"episodes": lambda folder: list(vp.open(folder).episodes()), "list": vp.available}
SHOWN = {None: str, "html": lambda report: report.html(), "pdf": lambda report: report.figures()}


class Job(NamedTuple):
    command: str
    arguments: list  # a list among them is Python's one argument, and the shell's several
    options: dict
    about: str

    def in_shell(self):
        words = [word for one in self.arguments for word in (one if isinstance(one, list) else [one])]
        words += [f"--{name.replace('_', '-')}={value}" for name, value in self.options.items()]
        subprocess.run(
            [sys.executable, "-m", "vlaprobe", self.command, *words], capture_output=True, check=True
        )

    def in_python(self):
        function, options = FUNCTIONS.get(self.command) or getattr(vp, self.command), dict(self.options)
        format = options.pop("format", None)
        with contextlib.redirect_stderr(io.StringIO()):
            result = function(*self.arguments, **options)
        SHOWN[format](result)


def jobs(large):
    """In order, in an empty folder, since some read what others wrote."""
    episodes, few, draws = (400, 60, 100) if large else (10, 6, 1)
    axes, panda = {"suite": "axes"}, {"robot": "panda"}
    return [
        Job("list", [], {}, ""),
        Job("run", [PARSERS], axes | {"episodes": episodes, "out": "a"}, "two parsers"),
        Job("run", [CAMERA], panda | {"episodes": few, "out": "camera"}, "a camera"),
        Job("run", ["oracle"], {"suite": "pantry", "episodes": few, "out": "pantry"}, "`pantry`"),
        Job("check", [CAMERA], axes | {"image": "check.png"}, ""),
        Job("parse", [PARSERS], axes | {"draws": draws}, ""),
        Job("report", ["a"], {}, "tables"),
        Job("report", ["a"], {"format": "html"}, "the page"),
        Job("report", ["a"], {"format": "pdf"}, "figures"),
        Job("replay", ["camera", "train/1"], {"out": "replay.gif", "width": 960 if large else 320}, ""),
        Job("episodes", ["a"], {}, ""),
        Job("compare", ["a"], {}, ""),
        Job("merge", ["a"], {"out": "merged"}, ""),
        Job("attribute", ["a"], {}, ""),
        Job("probe", [PARSERS[1]], panda | {"episodes": few, "out": "probes"}, ""),
        Job("calibrate", [], {"episodes": few // 3}, ""),
        Job("suite", ["axes"], {"episodes": few}, ""),
        Job("scene", [], panda | {"mjcf": "scene.xml", "image": "scene.png"}, ""),
        Job("demos", [], {"episodes": few, "out": "demos"}, ""),
    ]


def column(work, large, commands):
    seconds = []
    with TemporaryDirectory() as folder, contextlib.chdir(folder):
        for job in jobs(large):
            start = time.perf_counter()
            if chosen := not commands or job.command in [*commands, "run"]:
                work(job)
            seconds.append(time.perf_counter() - start if chosen else None)
    return seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("commands", metavar="COMMAND", nargs="*", help="only these, after the runs they read")
    commands = parser.parse_args().commands
    column(Job.in_python, False, commands)
    columns = [
        column(work, large, commands) for large in (False, True) for work in (Job.in_shell, Job.in_python)
    ]
    print("| seconds | small, shell | small, Python | large, shell | large, Python |\n|---|--:|--:|--:|--:|")
    for job, *seconds in zip(jobs(False), *columns, strict=True):
        if None not in seconds:
            name = ", ".join(filter(None, [f"`{job.command}`", job.about]))
            print(f"| {name} | {' | '.join(f'{one:.2f}' for one in seconds)} |")


if __name__ == "__main__":
    main()
