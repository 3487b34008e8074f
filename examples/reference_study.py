"""Trains, runs and probes every network of docs/results.md, and prints the tables. Run it again to go on.

python examples/reference_study.py runs/study
"""

import sys
from pathlib import Path

import vlaprobe as vp

EARLY = 500  # of 8,000 steps
EPISODES = 216


def train_variants(out: Path) -> dict[str, str]:
    cubes = vp.load_suite("cubes")
    nine_pairs = cubes.model_copy(update={"held_out_pairs": ()})
    first = vp.fit("reference", out=out / "seed-0", keep=[EARLY])  # the shipped weights
    return {
        "early": f"{first}/step-{EARLY}",
        "nine pairs": vp.fit("reference", nine_pairs, out=out / "nine-pairs"),
        "seed 1": vp.fit("reference", out=out / "seed-1", seed=1),
        "seed 2": vp.fit("reference", out=out / "seed-2", seed=2),
        "no blur": vp.fit("reference,word_noise=0", out=out / "no-blur"),
        "more blur": vp.fit("reference,word_noise=0.6", out=out / "more-blur"),
    }


def main(out: Path) -> None:
    variants = [f"{policy},label={label}" for label, policy in train_variants(out).items()]
    policies = ["reference", *variants, "nb-joint", "nb-factored"]
    print(vp.run(policies, out=out / "cubes", episodes=EPISODES).report(details=True))
    print(vp.run("reference", "axes", out=out / "axes", episodes=EPISODES // 2).report())
    # Most probes vary the first split alone, so each split gets a run of its own.
    for split in ("train", "paraphrase", "combination"):
        print(vp.probe("reference", out=out / f"probes-{split}", split=split, episodes=72).report())


if __name__ == "__main__":
    main(Path(sys.argv[1]))
