"""Defines the commands that roll out policies, or measure the judge."""

import sys
from contextlib import redirect_stdout
from typing import Any

import click

import vlaprobe as vp
from vlaprobe.cli import common
from vlaprobe.cli.common import main


@main.command()
@common.policies
@click.option("--out", required=True, metavar="DIR", help="The run folder; the same command resumes it.")
@common.suite
@common.split
@click.option("--episodes", type=int, help="Episodes in each split.  [default: one for each instruction]")
@common.rollout_options
@common.output_format
def run(policies: tuple[str, ...], format: str, **options: Any) -> None:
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
        sys.exit(1)


@main.command()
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
def check(policy: str, format: str, **options: Any) -> None:
    """Try a policy for a few seconds before a long run."""
    with redirect_stdout(sys.stderr):
        result = vp.check(policy, **options)
    click.echo(result.report(format))
    sys.exit(1 if result.error else 0)


@main.command()
@common.policies
@common.suite
@common.split
@common.draw
@click.option("--draws", default=1, help="Also show the spread over this many wordings.")
@click.option("--execute", type=int, metavar="N", help="Also carry out N instructions of each split.")
@common.output_format
def parse(policies: tuple[str, ...], format: str, **options: Any) -> None:
    """Score the language stage alone."""
    with redirect_stdout(sys.stderr):
        result = vp.parse(policies, **options)
    click.echo(result.report(format))


@main.command()
@common.policies
@click.option("--out", metavar="DIR", help="Keep everything in DIR/probes; the same command resumes it.")
@common.suite
@common.split
@click.option("--episodes", type=int, help="Episodes to vary in each split.  [default: 54]")
@common.rollout_options
@common.output_format
def probe(policies: tuple[str, ...], format: str, **options: Any) -> None:
    """Confirm why a policy fails, by changing one thing at a time."""
    with common.resumable(options["out"]):
        result = vp.probe(policies, **options)
    click.echo(result.report(format))
    if result.new_errors:
        ((message, _),) = result.errors.most_common(1)
        click.echo(f"{result.new_errors} episodes were errors. The commonest: {message}", err=True)
        sys.exit(1)


@main.command()
@click.option("--family", multiple=True, metavar="NAME", help="A fault family; repeatable.  [default: all]")
@click.option("--set", metavar="NAME", help="Only the tuning or the held_out families.  [default: both]")
@click.option("--episodes", type=int, help="Episodes in each family.  [default: 300]")
@common.seed
@common.workers
@common.output_format
def calibrate(format: str, **options: Any) -> None:
    """Measure how often verdicts are wrong, on scripted faults."""
    result = vp.calibrate(**{name: value for name, value in options.items() if value is not None})
    click.echo(result.report(format))
    sys.exit(1 if result.errors else 0)
