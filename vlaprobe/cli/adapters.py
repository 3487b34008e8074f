"""Defines the commands for those who write or host an adapter."""

from typing import Any

import click

import vlaprobe as vp
from vlaprobe.cli import common
from vlaprobe.cli.common import main


@main.command()
@click.argument("name")
def new(name: str) -> None:
    """Write a working adapter and its test into the folder NAME."""
    policy = vp.new(name)
    click.echo(
        f"Wrote {name}. Put your model in its `act`, then:\n"
        f"  pip install pytest && pytest {name}\n"
        f"  vlaprobe run {policy} --out runs/{name}\n"
        f"After `pip install -e ./{name}`, the policy's name is just {name}."
    )


@main.command()
@click.argument("policy")
@click.option("--host", default="127.0.0.1", show_default=True, help="0.0.0.0 admits other machines.")
@click.option("--port", default=8000, show_default=True, help="0 takes a free one.")
@click.option("--key-env", metavar="NAME", help="Clients must show the key in this environment variable.")
@common.suite
@common.draw
@common.batch
def serve(policy: str, **options: Any) -> None:
    """Serve a policy over openpi's protocol, until interrupted."""
    vp.serve(policy, **options)
