"""The command that measures the judge itself."""

from typing import Any

import click

import vlaprobe as vp
from vlaprobe.cli import common


@click.command()
@click.option("--family", multiple=True, metavar="NAME", help="A fault family; repeatable.  [default: all]")
@click.option("--set", metavar="NAME", help="Only the tuning or the held_out families.  [default: both]")
@click.option("--episodes", type=int, help="Episodes in each family.  [default: 300]")
@common.seed
@common.workers
@common.output_format
@click.pass_context
def calibrate(context: click.Context, /, format: str, **options: Any) -> None:
    """Measure how often verdicts are wrong, on scripted faults."""
    result = vp.calibrate(**{name: value for name, value in options.items() if value is not None})
    click.echo(result.report(format))
    context.exit(1 if result.errors else 0)
