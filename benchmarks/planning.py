"""The experiment of docs/planning.md: train each planner on `pantry`, run it, and print the tables.

python benchmarks/planning.py DIR             every row, in order; the same command goes on
python benchmarks/planning.py DIR ROW...      only these
python benchmarks/planning.py DIR --tables    only the tables so far
"""

import argparse
import os
import resource
import shlex
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import vlaprobe as vp

SPLITS = ("train", "paraphrase", "combination", "room")
MODEL = "language_model=distilbert/distilgpt2"
LANGUAGE = f"{MODEL},freeze_embeddings=true"
FROZEN = "encoder=google/siglip-base-patch16-224,freeze_encoder=true,image_size=112,grid=2"
VP2 = f"vp2,{LANGUAGE},{FROZEN}"
RECIPE = ["--batch=4", "--learning-rate=2e-4"]
# Without huge pages for large tensors, page faults take a fifth of a step.
SETTINGS = {"THP_MEM_ALLOC_ENABLE": "1", "OMP_NUM_THREADS": "1"}


class Training(NamedTuple):
    model: str
    steps_a_minute: int | None  # on one core of an AMD EPYC
    seed: int = 0


class Row(NamedTuple):
    policy: str  # {NAME} stands for the folder of a training
    against: str = "vp2"  # in the paired test


TRAININGS = {
    "vp2": Training(VP2, 90),
    "vp2-seed-1": Training(VP2, 90, seed=1),
    "ignore": Training(f"ignore,{LANGUAGE}", 90),
    "ignore-seed-1": Training(f"ignore,{LANGUAGE}", 90, seed=1),
    "captions": Training(f"captions,{LANGUAGE},{FROZEN}", 30),
    "saycan": Training(f"saycan,{LANGUAGE},{FROZEN}", 80),
    "few-shot": Training("saycan-few-shot,language_model=google/flan-t5-base", None),
    "prompt-1": Training(f"{VP2},prompt_size=1", 90),
    # Random token embeddings must learn too.
    "no-pretraining": Training(f"vp2,{MODEL},{FROZEN},pretrained=false", 90),
    "frozen-language": Training(f"{VP2},freeze_language=true", 90),
    "inverse-dynamics": Training(f"{VP2},auxiliary=inverse_dynamics", 90),
}
ROWS = {
    "oracle": Row("oracle"),
    "vp2": Row("vp2:{vp2}"),
    "ignore": Row("ignore:{ignore}"),
    "saycan-oracle": Row("saycan:{ignore},affordances=oracle"),
    "other-images": Row("vp2:{vp2},other_images=true", against="ignore"),
    "captions": Row("captions:{captions}"),
    "saycan-trained": Row("saycan:{saycan}"),
    "saycan-few-shot": Row("saycan-few-shot:{few-shot}"),
    "vp2-seed-1": Row("vp2:{vp2-seed-1}"),
    "ignore-seed-1": Row("ignore:{ignore-seed-1}", against="vp2-seed-1"),
    "prompt-1": Row("vp2:{prompt-1}"),
    "no-pretraining": Row("vp2:{no-pretraining}"),
    "frozen-language": Row("vp2:{frozen-language}"),
    "inverse-dynamics": Row("vp2:{inverse-dynamics}"),
}


def vlaprobe(folder, *arguments):
    """One command, on one core. Its CPU time is logged, even if it is interrupted."""
    arguments = [*map(str, arguments), "--suite=pantry", "--workers=1"]
    print(command := shlex.join(["vlaprobe", *arguments]), file=sys.stderr, flush=True)
    environment = {"VLAPROBE_FEATURES": "features", **os.environ, **SETTINGS}
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    try:
        program = [sys.executable, "-m", "vlaprobe", *arguments]
        if code := subprocess.call(program, cwd=folder, env=environment, stdout=subprocess.DEVNULL):
            sys.exit(code)
    finally:
        seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
        with (folder / "cpu-seconds.txt").open("a") as log:
            print(f"{seconds:6.0f}  {command}", file=log)


def measure(folder, label, splits, minutes):
    policy = ROWS[label].policy
    for name, (model, pace, seed) in TRAININGS.items():
        if f"{{{name}}}" in policy:
            plan = [f"--steps={pace * minutes}", *RECIPE] if pace else []
            vlaprobe(folder, "train", model, *plan, f"--seed={seed}", f"--out=models/{name}")
            policy = policy.replace(f"{{{name}}}", f"models/{name}")
    vlaprobe(folder, "run", f"{policy},label={label}", *(f"--split={one}" for one in splits), "--out=run")


def finished(folder):
    """Each row's figures, on the splits where every episode has a result."""
    rows = {label: {} for label in ROWS}
    for row in vp.Run(folder / "run").table() if (folder / "run").exists() else []:
        if not row["missing"] and not row["error"]:
            rows[row["policy"]][row["split"]] = row
    return rows


def print_table(title, columns, lines):
    """`lines` maps a row's name to its cells by column. Rows without any are left out."""
    print(f"\n{title}\n\n| | {' | '.join(columns)} |\n|---|{'--:|' * len(columns)}")
    for name, cells in lines.items():
        if cells:
            print(f"| {name} | {' | '.join(str(cells.get(column, 'not run')) for column in columns)} |")


def normalised(row, oracle):
    rate, low, high = (
        100 * row[f"success_{key}"] / oracle["success_rate"] for key in ("rate", "low", "high")
    )
    return f"{rate:.1f} ({low:.0f}\u2013{high:.0f})"


def paired(folder, done, first, second):
    cells = {}
    if splits := done[first].keys() & done[second].keys():
        for test in vp.compare(folder / "run", policies=[first, second]).differences:
            if test["split"] in splits:
                p = "< 0.001" if test["episode_p_holm"] < 0.001 else f"= {test['episode_p_holm']:.3f}"
                cells[test["split"]] = f"{100 * test['difference']:+.1f}, p {p}"
    return cells


def print_tables(folder):
    done = finished(folder)
    oracle = done["oracle"]
    print_table(
        "Success as a percentage of the oracle's, with 95% Wilson intervals",
        SPLITS,
        {
            label: {split: normalised(row, oracle[split]) for split, row in rows.items() if split in oracle}
            for label, rows in done.items()
        },
    )
    print_table(
        "Differences in points, with an exact test on paired episodes and Holm's correction over the splits",
        SPLITS,
        {
            f"{label} \u2212 {row.against}": paired(folder, done, label, row.against)
            for label, row in ROWS.items()
            if label not in ("oracle", row.against)
        },
    )
    outcomes = ["success", "grounding", "planning", "control", "undetermined"]
    print_table("Outcomes on train", outcomes, {label: rows.get("train") for label, rows in done.items()})
    print(f"\nNot measured: {', '.join(label for label in ROWS if not done[label]) or 'nothing'}.")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", metavar="DIR", type=Path)
    parser.add_argument("rows", metavar="ROW", nargs="*", help=", ".join(ROWS))
    parser.add_argument("--minutes", type=int, default=30, help="each model's budget, as steps (default: 30)")
    parser.add_argument("--split", action="append", choices=SPLITS, help="repeatable (default: all)")
    parser.add_argument("--tables", action="store_true", help="train and run nothing")
    options = parser.parse_args()
    if unknown := [label for label in options.rows if label not in ROWS]:
        parser.error(f"unknown row {unknown[0]}; choose from {', '.join(ROWS)}")
    if not options.tables:
        options.folder.mkdir(parents=True, exist_ok=True)
        budget = options.folder / "minutes.txt"
        if budget.exists() and int(budget.read_text()) != options.minutes:
            parser.error(f"{options.folder} was begun with --minutes {int(budget.read_text())}")
        budget.write_text(f"{options.minutes}\n")
        for label in options.rows or ROWS:
            done = finished(options.folder)[label]
            if splits := [split for split in options.split or SPLITS if split not in done]:
                measure(options.folder, label, splits, options.minutes)
    print_tables(options.folder)


if __name__ == "__main__":
    main()
