"""Commands that show what there is."""

import json
import textwrap
from typing import Any

import click

import vlaprobe as vp
from vlaprobe.cli import common


@click.command()
@common.folder
@common.revision
@click.pass_context
def episodes(context: click.Context, folder: str, revision: int | None) -> None:
    """Print each episode's verdict, one JSON object a line."""
    run = vp.open(folder, revision)
    click.echo("".join(json.dumps(episode) + "\n" for episode in run.episodes()), nl=False)
    context.exit(0 if run.complete else 1)


@click.command()
@common.folder
@common.output_format
@click.pass_context
def attribute(context: click.Context, folder: str, format: str) -> None:
    """Judge the stored traces again, keeping the earlier verdicts."""
    revision = vp.attribute(folder)
    click.echo(revision.report(format))
    context.exit(0 if revision.complete else 1)


@click.command()
@common.suite
@click.option("--split", metavar="NAME", help="Whose scene to export.  [default: the first]")
@common.robot
@common.renderer
@common.meshes
@common.seed
@click.option("--mjcf", metavar="FILE", help="Save the model here.  [default: print it]")
@click.option("--image", metavar="FILE", help="Save both cameras' views here.")
def scene(**options: Any) -> None:
    """Export the first episode as MJCF or a picture."""
    text = vp.scene(**options)
    if not options["mjcf"] and not options["image"]:
        click.echo(text)


@click.command("list")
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
