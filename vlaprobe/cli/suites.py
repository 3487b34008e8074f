"""Defines the commands that list, audit and export suites."""

import sys
import textwrap
from typing import Any

import click

import vlaprobe as vp
from vlaprobe.cli import common
from vlaprobe.cli.common import main


@main.command()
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
def suite(source: str, format: str, **options: Any) -> None:
    """Show a suite's splits, and audit them. Exits with 1 if it finds a problem."""
    audit = vp.suite(source, **options)
    click.echo(audit.report(format))
    click.echo(f"The contact sheet is in {options['image']}.", err=True)
    sys.exit(1 if audit.problems else 0)


@main.command()
@common.suite
@click.option("--split", metavar="NAME", help="Whose scene to export.  [default: the first]")
@common.robot
@common.renderer
@common.meshes
@common.seed
@click.option("--mjcf", metavar="FILE", help="Save the model here.  [default: print it]")
@click.option("--image", metavar="FILE", help="Save both cameras' views here.")
def scene(**options: Any) -> None:
    """Export the first episode as MJCF or an image."""
    text = vp.scene(**options)
    if not options["mjcf"] and not options["image"]:
        click.echo(text)


@main.command("list")
def list_names() -> None:
    """List the policies, suites and splits."""
    names = vp.available()
    click.echo("Policies")
    for name, summary in names["policies"].items():
        click.echo(f"  {name:<31}{summary}")
    click.echo("\nSuites")
    for name, splits in names["suites"].items():
        listed = ", ".join(f"{split}\N{NO-BREAK SPACE}({count})" for split, count in splits.items())
        lines = textwrap.fill(listed, 80, initial_indent=f"  {name:<31}", subsequent_indent=" " * 33)
        click.echo(lines.replace("\N{NO-BREAK SPACE}", " "))
    click.echo(f"\nSuites of other simulators\n  {', '.join([*names['libero'], *names['benchmarks']])}")
