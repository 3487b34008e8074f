"""The command that tests differences."""

from typing import Any

import click

import vlaprobe as vp
from vlaprobe.cli import common


@click.command()
@click.argument("folders", metavar="DIR...", nargs=-1, required=True)
@click.option(
    "--policy",
    "policies",
    multiple=True,
    metavar="LABEL",
    help="A policy to take; repeatable.  [default: all]",
)
@click.option(
    "--measure",
    default="success",
    metavar="NAME",
    show_default=True,
    help="success, object or destination (grounding), or carried_out (control).",
)
@common.split
@common.output_format
@click.pass_context
def compare(context: click.Context, /, folders: tuple[str, ...], format: str, **options: Any) -> None:
    """Test differences between policies and gaps between splits."""
    result = vp.compare(*folders, **options)
    click.echo(result.report(format))
    context.exit(0 if result.complete else 1)
