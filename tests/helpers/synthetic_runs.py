"""Run folders with verdicts that a test dictates, made without simulating."""

import time

import numpy as np
import pyarrow as pa

import vlaprobe as vp
from vlaprobe.evaluate.settings import PolicyRecord, Settings
from vlaprobe.results.storage import parquet, parts
from vlaprobe.results.storage.folder import RunFolder

CUBES = vp.load_suite("cubes")
OBJECTS, DESTINATIONS = list(CUBES.scene.objects), list(CUBES.scene.destinations)
ERROR = {"outcome": "error", "cause": "RuntimeError: out of memory"}
IDLE = {"outcome": "undetermined", "cause": "idle"}


def chooses(episode, thing=..., place=..., carried_out=True):
    """The verdict on these choices, which are the named ones unless given."""
    goal = episode.instruction.goal
    thing, place = goal.object if thing is ... else thing, goal.destination if place is ... else place
    wrong = (thing != goal.object, place not in (None, goal.destination))
    if any(wrong):
        cause = "wrong_both" if all(wrong) else "wrong_object" if wrong[0] else "wrong_destination"
        verdict = {"outcome": "grounding", "cause": cause}
    else:
        verdict = {"outcome": "success"} if carried_out else {"outcome": "control", "cause": "dropped"}
    return verdict | {"chosen_object": thing, "chosen_destination": place, "carried_out": carried_out}


def made_up_run(path, policies, plan=None, suite=CUBES, seed=0):
    """Each of `policies` maps an episode to its verdict's fields, or to None to leave it missing."""
    plan = plan or {split: len(instructions) for split, instructions in suite.instructions().items()}
    folder = RunFolder(path)
    folder.create(Settings(seed=seed, draw=0, max_steps=None, mujoco="any", world="any", suite=suite))
    folder.add_plan(plan)
    names = [(split, index) for split, count in plan.items() for index in range(count)]
    episodes = list(suite.episodes(names, seed, draw=0))
    for order, (label, judge) in enumerate(policies.items()):
        joined = time.time_ns() + order
        folder.add_policy(
            PolicyRecord(label=label, privileged=True, identity={}, vlaprobe="0", joined=joined)
        )
        rows = [
            {"policy": label, "split": episode.split, "index": episode.index}
            | {"instruction": episode.instruction.text, "layout": np.ravel(episode.layout).tolist()}
            | vars(episode.instruction)
            | episode.instruction.goal._asdict()
            | verdict
            for episode in episodes
            if (verdict := judge(episode))
        ]
        folder.write(f"episodes/{joined}.parquet", parquet.encode(pa.Table.from_pylist(rows, parts.SUMMARY)))
    return vp.open(path)
