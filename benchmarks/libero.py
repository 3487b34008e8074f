"""The judge against planted faults on LIBERO's own tasks. Needs LIBERO_PYTHON.

Tasks with even numbers are those on which the rules were mended. The odd ones are held out.
"""

import argparse
import json
from collections import Counter
from pathlib import Path

from libero_faults import Planted

import vlaprobe as vp
from vlaprobe.evaluate.attribution import judge
from vlaprobe.evaluate.validation.rules import Classification
from vlaprobe.scenes.libero import STEP_LIMITS

SETS = {"tuning": 0, "held-out": 1}


def play(suite: str, half: int, trials: int, seed: int, folder: Path) -> None:
    """Leaves the script's notes and actions beside the run, by episode."""
    listed = vp.load_suite(suite)
    policy, count = Planted(listed.splits["train"]), trials * len(listed.splits["train"])
    vp.run(policy, suite, out=folder, split="train", episodes=count, seed=seed, shard=(half, 2), workers=1)
    episodes = listed.episodes([("train", index) for index in range(half, count, 2)], seed, 0)
    notes = {one.index: vars(policy.notes[one.policy_rng().random()]) for one in episodes}
    (folder / "notes.json").write_text(json.dumps(notes))


def score(folder: Path, show: bool) -> Counter:
    """By today's rules. Right is the outcome, the grounding cause and both chosen names."""
    notes, counts = json.loads((folder / "notes.json").read_text()), Counter()
    for episode, trace in vp.open(folder).traces():
        note, verdict = notes[str(episode["index"])], judge(trace)
        decided = verdict.outcome != "undetermined"
        counts["episodes"] += 1
        if trace.error or trace.success:
            counts[verdict.outcome] += 1
        elif not trace.goal:
            counts[verdict.cause] += 1
        elif note["unclear"]:
            counts["unclear"] += 1
        elif note["object"] is None:
            counts.update(no_intent=1, no_intent_undetermined=not decided)
        else:
            truth = Classification.from_choices(vp.Goal(*note["due"]), note["object"], note["destination"])
            cause = verdict.cause if verdict.outcome == "grounding" else None
            right = truth == (verdict.outcome, cause, verdict.chosen_object, verdict.chosen_destination)
            counts.update(failures=1, decided=decided, right=right, right_outcome=verdict.outcome == truth[0])
            if show and not right:
                print(f"  {episode['episode']} {note['fault']}: {tuple(truth)}, but {verdict.cause}")
                print(f"    {verdict.evidence}")
    return counts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("runs/libero-faults"), help="reused if it exists")
    parser.add_argument("--set", choices=SETS, default="held-out")
    parser.add_argument("--suite", choices=STEP_LIMITS, action="append")
    parser.add_argument("--trials", type=int, default=16, help="episodes of each task")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--show", action="store_true", help="list the episodes that were not judged rightly")
    options, total = parser.parse_args(), Counter()
    for suite in options.suite or STEP_LIMITS:
        folder = options.out / f"{suite}-{options.set}-{options.trials}-{options.seed}"
        if not (folder / "notes.json").exists():
            play(suite, SETS[options.set], options.trials, options.seed, folder)
        total += (counts := score(folder, options.show))
        print(suite, json.dumps(+counts))
    print("all", json.dumps(total))
    print(
        f"decided {total['decided'] / total['failures']:.1%}, right {total['right'] / total['decided']:.1%}"
    )


if __name__ == "__main__":
    main()
