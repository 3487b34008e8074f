"""The command that puts run folders together."""

import click

import vlaprobe as vp


@click.command()
@click.argument("folders", metavar="DIR...", nargs=-1, required=True)
@click.option("--out", required=True, metavar="DIR", help="A new folder, or one to add to.")
@click.pass_context
def merge(context: click.Context, folders: tuple[str, ...], out: str) -> None:
    """Copy shards that ran apart into one folder."""
    runs = [vp.open(folder) for folder in vp.merge(*folders, out=out)]
    for run in runs:
        click.echo(f"{run.path}: {len(run.results)} episodes{'' if run.complete else ', INCOMPLETE'}")
    context.exit(0 if all(run.complete for run in runs) else 1)
