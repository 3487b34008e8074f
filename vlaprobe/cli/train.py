"""Defines the commands that make demonstrations and train on them."""

import re
from typing import Any

import click

import vlaprobe as vp
from vlaprobe.cli import common
from vlaprobe.cli.common import main


def _cameras(
    _context: click.Context, _option: click.Parameter, texts: tuple[str, ...]
) -> dict[str, tuple[int, int]] | None:
    sizes = {}
    for text in texts:
        if not (parts := re.fullmatch(r"(\w+)=(\d{1,9})(?:x(\d{1,9}))?", text)):
            raise click.BadParameter(f"write NAME=SIDE or NAME=HEIGHTxWIDTH, as in main=224, not {text!r}")
        if parts[1] in sizes:
            raise click.BadParameter(f"{parts[1]} is given twice")
        sizes[parts[1]] = int(parts[2]), int(parts[3] or parts[2])
    return sizes or None


@main.command()
@click.option("--out", required=True, metavar="DIR", help="A new or empty folder.")
@common.suite
@click.option(
    "--split", default="train", metavar="NAME", show_default=True, help="One with nothing held out."
)
@click.option("--episodes", default=1000, show_default=True, help="Successful episodes to keep.")
@click.option("--noise", default=1.0, show_default=True, help="Scales the disturbances; 0 for none.")
@common.seed
@click.option(
    "--camera",
    "cameras",
    multiple=True,
    metavar="NAME=SIZE",
    callback=_cameras,
    help="SIDE or HEIGHTxWIDTH; repeatable.  [default: main=224 and wrist=224]",
)
@common.workers
def demos(**options: Any) -> None:
    """Write the expert's demonstrations as a LeRobot dataset."""
    with common.resumable(None, unsaved="No dataset was written."):
        folder = vp.demos(**options)
    click.echo(folder)


@main.command()
@click.argument("model")
@click.option("--out", required=True, metavar="DIR", help="Its folder; the same command resumes it.")
@click.option("--demos", metavar="DIR", help="A dataset from `vlaprobe demos`.  [default: made in memory]")
@click.option("--suite", metavar="NAME|FILE", help="The tasks.  [default: the dataset's, or cubes]")
@click.option("--episodes", type=int, help="Demonstrations to learn from.  [default: the model's]")
@click.option("--steps", type=int, help="Updates of the weights.  [default: the model's]")
@click.option("--batch", type=int, help="Examples in an update.  [default: the model's]")
@click.option("--learning-rate", type=float, help="At its peak.  [default: the model's]")
@click.option("--keep", type=int, multiple=True, metavar="STEP", help="Also save DIR/step-STEP; repeatable.")
@click.option("--seed", default=0, show_default=True, help="Picks the layouts, first weights and batches.")
@click.option("--device", metavar="cpu|cuda", help="[default: cuda where there is one]")
@common.workers
def train(model: str, **options: Any) -> None:
    """Train or fine-tune a model, and print its name for `run`."""
    with common.resumable(options["out"], saved="All but the last minute of training is"):
        policy = vp.fit(model, **options)
    click.echo(policy)
