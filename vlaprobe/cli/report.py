"""Commands that turn stored episodes into tables, pages and pictures."""

from typing import Any

import click

import vlaprobe as vp
from vlaprobe.cli import common
from vlaprobe.results.tables.formats import FIGURE_FORMATS, FORMATS

_ONLY_FOR = {"details": FORMATS, "out": ("html", *FIGURE_FORMATS), "videos": ("html",), "paths": ("html",)}


@click.command()
@click.argument("folders", metavar="DIR...", nargs=-1, required=True)
@common.revision
@common.split
@click.option(
    "--format", type=click.Choice([*FORMATS, "html", *FIGURE_FORMATS]), default="table", show_default=True
)
@click.option("--details", is_flag=True, default=None, help="Add confusion matrices, breakdowns and biases.")
@click.option("--out", metavar="DIR", help="Where a page or figures go.  [default: the first DIR/report]")
@click.option("--videos", type=int, help="Videos for each cause, in each policy and split.  [default: 1]")
@click.option("--paths", type=int, help="Episodes that get a top view and a timeline.  [default: 5000]")
@click.pass_context
def report(
    context: click.Context,
    /,
    folders: tuple[str, ...],
    revision: int | None,
    split: tuple[str, ...],
    format: str,
    **options: Any,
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
    context.exit(0 if result.complete else 1)


@click.command()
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
    """Draw an EPISODE, such as train/0, again."""
    if file := vp.replay(folder, episode, **options):
        click.echo(file)
