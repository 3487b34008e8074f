"""Commands that put policies to work."""

from typing import Any

import click

import vlaprobe as vp
from vlaprobe.cli import common


@click.command()
@common.policies
@click.option("--out", required=True, metavar="DIR", help="The run folder; the same command resumes it.")
@common.suite
@common.split
@click.option("--episodes", type=int, help="Episodes in each split.  [default: one for each instruction]")
@common.rollout_options
@common.output_format
@click.pass_context
def run(context: click.Context, /, policies: tuple[str, ...], format: str, **options: Any) -> None:
    """Evaluate policies, and print why they failed."""
    with common.resumable(options["out"]):
        result = vp.run(policies, **options)
    click.echo(result.summary() if format == "table" else result.report(format))
    if result.new_errors and (first := result.first_error()):
        click.echo(
            f"{result.new_errors} episodes were errors; the same command tries them again, and `vlaprobe "
            f"episodes` has their tracebacks. In {first['policy']}'s {first['split']}/{first['index']}: "
            f"{first['cause']}",
            err=True,
        )
        context.exit(1)


@click.command()
@click.argument("policy")
@common.suite
@common.robot
@common.renderer
@common.meshes
@common.any_mujoco
@common.image("check.png", "its view")
@common.batch
@common.workers
@common.output_format
@click.pass_context
def check(context: click.Context, /, policy: str, format: str, **options: Any) -> None:
    """Try a policy for a few seconds before a long run."""
    with common.results_only():
        result = vp.check(policy, **options)
    click.echo(result.report(format))
    context.exit(1 if result.error else 0)


@click.command()
@common.policies
@common.suite
@common.split
@common.draw
@click.option("--draws", default=1, help="Also show the spread over this many wordings.")
@click.option("--execute", type=int, metavar="N", help="Also carry out N instructions of each split.")
@common.output_format
def parse(policies: tuple[str, ...], format: str, **options: Any) -> None:
    """Score the language stage alone."""
    with common.results_only():
        result = vp.parse(policies, **options)
    click.echo(result.report(format))
