"""The command line as a real process, and what tests of such runs compare."""

import subprocess
import sys
import time

import pyarrow.parquet as pq

import vlaprobe as vp


def start(*arguments, **options):
    command = [sys.executable, "-m", "vlaprobe", *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options)


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def rows_stored(folder):
    """With any that are doubled."""
    return sum(pq.read_metadata(part).num_rows for part in folder.glob("episodes/*.parquet"))


def contents(folder):
    """Every verdict, with its trace's numbers bit for bit."""
    arrays = ("actions", "hand", "opening", "object_poses", "contacts", "joints")
    return {
        (row["policy"], row["episode"]): (
            row | {"part": None, "row": None},
            [getattr(trace, name).tobytes() for name in arrays],
        )
        for row, trace in vp.open(folder).traces()
    }
