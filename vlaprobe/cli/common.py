"""What the commands share: options, and how a refusal is shown."""

import sys
from contextlib import AbstractContextManager, redirect_stdout
from typing import Any

import click

from vlaprobe.errors import InputError, UnknownNameError
from vlaprobe.evaluate.tables import FORMATS


class Refusal(click.ClickException):
    exit_code = 2


class Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except InputError as error:
            raise Refusal(str(error)) from error
        except click.NoSuchOption as error:
            options = (error.ctx or ctx).command.params
            valid = [name for option in options for name in option.opts if name.startswith("--")]
            raise Refusal(str(UnknownNameError("option", error.option_name, valid))) from error


def results_only() -> AbstractContextManager[Any]:
    """Sends what policies print to standard error, so that standard output can be piped."""
    return redirect_stdout(sys.stderr)


policies = click.argument("policies", metavar="POLICY...", nargs=-1, required=True)
folder = click.argument("folder", metavar="DIR")
suite = click.option("--suite", default="cubes", metavar="NAME|FILE", show_default=True, help="The tasks.")
split = click.option(
    "--split", multiple=True, metavar="NAME", help="A split to take; repeatable.  [default: all]"
)
robot = click.option(
    "--robot", metavar="NAME", help="widowx or panda.  [default: the policies', or else the suite's]"
)
renderer = click.option(
    "--renderer", metavar="NAME", help="builtin, or MuJoCo's opengl.  [default: the suite's, or builtin]"
)
meshes = click.option("--meshes", is_flag=True, default=None, help="Draw the robot with its maker's meshes.")
seed = click.option("--seed", default=0, show_default=True, help="Picks the layouts.")
draw = click.option("--draw", default=0, show_default=True, help="Picks the wording of the instructions.")
max_steps = click.option(
    "--max-steps", type=int, help="Control steps in an episode.  [default: 30 s of them]"
)
batch = click.option("--batch", type=int, help="Most episodes in one call of a policy.  [default: what fits]")
workers = click.option("--workers", type=int, help="Cores to use in all.  [default: all]")
revision = click.option(
    "--revision", type=int, help="Which verdicts: 0 as run, 1 after one `attribute`...  [default: the latest]"
)
output_format = click.option("--format", type=click.Choice(FORMATS), default="table", show_default=True)
