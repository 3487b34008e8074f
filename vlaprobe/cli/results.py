"""Defines the commands that read run folders."""

import json
import sys
from typing import Any

import click

import vlaprobe as vp
from vlaprobe.cli import common
from vlaprobe.cli.common import main
from vlaprobe.results.tables.formats import FIGURE_FORMATS, FORMATS

_ONLY_FOR = {"details": FORMATS, "out": ("html", *FIGURE_FORMATS), "videos": ("html",), "paths": ("html",)}


@main.command()
@common.folders
@common.revision
@common.split
@click.option(
    "--format", type=click.Choice([*FORMATS, "html", *FIGURE_FORMATS]), default="table", show_default=True
)
@click.option("--details", is_flag=True, default=None, help="Add confusion matrices, breakdowns and biases.")
@click.option("--out", metavar="DIR", help="Where a page or figures go.  [default: the first DIR/report]")
@click.option("--videos", type=int, help="Videos for each cause, in each policy and split.  [default: 1]")
@click.option("--paths", type=int, help="Episodes that get a top view and a timeline.  [default: 5000]")
def report(
    folders: tuple[str, ...], revision: int | None, split: tuple[str, ...], format: str, **options: Any
) -> None:
    """Print run folders' tables, or write a page or figures."""
    given = {name: value for name, value in options.items() if value is not None}
    for name in given:
        if format not in _ONLY_FOR[name]:
            raise vp.InputError(f"--{name} is for --format {', '.join(_ONLY_FOR[name])}, not {format}")
    result = vp.report(*folders, revision=revision, split=split)
    if format == "html":
        click.echo(result.html(**given))
    elif format in FIGURE_FORMATS:
        click.echo("\n".join(map(str, result.figures(format, **given))))
    else:
        click.echo(result.report(format, **given))
    sys.exit(0 if result.complete else 1)


@main.command()
@common.folder
@click.argument("episode")
@click.option("--policy", metavar="LABEL", help="Needed where the folder holds several.")
@click.option(
    "--out", metavar="FILE", help=".gif, .mp4, or .png or .jpg for stills.  [default: SPLIT-INDEX.gif]"
)
@click.option("--camera", metavar="NAME", help="main or wrist.  [default: main]")
@click.option("--width", default=640, show_default=True, help="Pixels across one frame of a file.")
@click.option(
    "--plain", is_flag=True, help="Use the built-in camera and arm, not the run's OpenGL or meshes."
)
@click.option("--viewer", is_flag=True, help="Loop it in MuJoCo's viewer, and write no file.")
def replay(folder: str, episode: str, **options: Any) -> None:
    """Render an EPISODE, such as train/0, again."""
    if file := vp.replay(folder, episode, **options):
        click.echo(file)


@main.command()
@common.folders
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
def compare(folders: tuple[str, ...], format: str, **options: Any) -> None:
    """Test differences between policies and gaps between splits."""
    result = vp.compare(*folders, **options)
    click.echo(result.report(format))
    sys.exit(0 if result.complete else 1)


@main.command()
@common.folders
@click.option("--out", required=True, metavar="DIR", help="A new folder, or one to add to.")
def merge(folders: tuple[str, ...], out: str) -> None:
    """Copy shards that ran apart into one folder."""
    runs = [vp.open(folder) for folder in vp.merge(*folders, out=out)]
    for run in runs:
        click.echo(f"{run.path}: {len(run.results)} episodes{'' if run.complete else ', INCOMPLETE'}")
    sys.exit(0 if all(run.complete for run in runs) else 1)


@main.command()
@common.folder
@common.revision
def episodes(folder: str, revision: int | None) -> None:
    """Print each episode's verdict, one JSON object a line."""
    run = vp.open(folder, revision)
    click.echo("".join(json.dumps(episode) + "\n" for episode in run.episodes()), nl=False)
    sys.exit(0 if run.complete else 1)


@main.command()
@common.folder
@common.output_format
def attribute(folder: str, format: str) -> None:
    """Judge the stored traces again, keeping the earlier verdicts."""
    revision = vp.attribute(folder)
    click.echo(revision.report(format))
    sys.exit(0 if revision.complete else 1)
