"""Commands that make demonstrations and train on them."""

from typing import Any

import click

import vlaprobe as vp
from vlaprobe.cli import common


@click.command()
@click.argument("model")
@click.option("--out", required=True, metavar="DIR", help="Its folder; the same command resumes it.")
@common.suite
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
