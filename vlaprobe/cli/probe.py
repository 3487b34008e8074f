"""The command that runs the probes."""

from typing import Any

import click

import vlaprobe as vp
from vlaprobe.cli import common


@click.command()
@common.policies
@click.option("--out", metavar="DIR", help="Keep everything in DIR/probes; the same command resumes it.")
@common.suite
@common.split
@click.option("--episodes", type=int, help="Episodes to vary in each split.  [default: 54]")
@common.rollout_options
@common.output_format
@click.pass_context
def probe(context: click.Context, /, policies: tuple[str, ...], format: str, **options: Any) -> None:
    """Confirm why a policy fails, by changing one thing at a time."""
    with common.resumable(options["out"]):
        result = vp.probe(policies, **options)
    click.echo(result.report(format))
    if result.new_errors:
        ((message, _),) = result.errors.most_common(1)
        click.echo(f"{result.new_errors} episodes were errors. The commonest: {message}", err=True)
        context.exit(1)
