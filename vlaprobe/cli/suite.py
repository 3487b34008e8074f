"""The command that describes and audits a suite."""

from typing import Any

import click

import vlaprobe as vp
from vlaprobe.cli import common


@click.command()
@click.argument("source", metavar="NAME|FILE")
@common.image("suite.png", "the contact sheet")
@common.split
@click.option("--episodes", type=int, help="Episodes to check in each split.  [default: 50]")
@common.seed
@common.draw
@common.robot
@common.renderer
@common.meshes
@common.output_format
@click.pass_context
def suite(context: click.Context, /, source: str, format: str, **options: Any) -> None:
    """Show a suite's splits, and audit them. Exits with 1 if it finds a problem."""
    audit = vp.suite(source, **options)
    click.echo(audit.report(format))
    click.echo(f"The contact sheet is in {options['image']}.", err=True)
    context.exit(1 if audit.problems else 0)
