"""What an episode and a demonstration of `pantry` cost, and how far its instructions alone lead."""

import time
from collections import Counter, defaultdict
from tempfile import TemporaryDirectory

import vlaprobe as vp
from vlaprobe.train.plans import demonstrate_plans

SUITE = vp.load_suite("pantry")
DEMONSTRATIONS = 480


class Recites(vp.Planner):
    """Says one plan for each instruction, whatever happens."""

    cameras = {}

    def __init__(self):
        self.plans = {}

    def plan(self, obs):
        pairs = zip(obs.instruction, obs.history, strict=True)
        return [[*self.plans[text], "done"][len(history)] for text, history in pairs]


def played(policy, split=None):
    with TemporaryDirectory() as out:
        start = time.process_time()
        rows = vp.run(policy, SUITE, out=out, split=split, workers=1, progress=False).table()
        return sum(r["success"] for r in rows), sum(r["n"] for r in rows), time.process_time() - start


def main():
    successes, count, seconds = played("oracle")
    print(f"oracle: {successes} of {count}, {1000 * seconds / count:.0f} ms an episode")

    next(demonstrate_plans(SUITE, 1))  # loads the camera
    plans, start = defaultdict(Counter), time.process_time()
    for shown in demonstrate_plans(SUITE, DEMONSTRATIONS):
        plans[shown.task][tuple(step.skill for step in shown.steps)] += 1
    seconds = (time.process_time() - start) / DEMONSTRATIONS
    skills = sum(len(plan) for counts in plans.values() for plan in counts.elements()) / DEMONSTRATIONS
    print(f"demonstrations: {1000 * seconds:.0f} ms and {skills:.1f} skills each")

    blind = Recites()
    blind.plans = {one.text: plans[one.task].most_common(1)[0][0] for one in SUITE.training().instructions}
    print("each goal's commonest plan, recited blind: {} of {}".format(*played(blind, "train")))


if __name__ == "__main__":
    main()
