"""Defines the root command, how it shows bad input, and the options that commands share."""

import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

import click

from vlaprobe.core.errors import InputError, RunStoppedError, UnknownNameError
from vlaprobe.results.tables.formats import FORMATS


class _BadInput(click.ClickException):
    exit_code = 2


class _Group(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except InputError as error:
            raise _BadInput(str(error)) from error
        except click.NoSuchOption as error:
            options = (error.ctx or ctx).command.params
            valid = [name for option in options for name in option.opts if name.startswith("--")]
            raise _BadInput(str(UnknownNameError("option", error.option_name, valid))) from error


@click.group(cls=_Group, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="vlaprobe")
def main() -> None:
    """Tells why a vision-language-action policy failed: grounding or control.

    A POLICY is NAME[:SOURCE][,key=value...]; `vlaprobe list` has the names.

    Exit status: 0 if every episode has a result, 1 if some are missing or errors, 2 if the input was refused.
    """


@contextmanager
def resumable(
    out: str | None, saved: str = "Finished episodes are", unsaved: str = "Without --out, nothing is kept."
) -> Iterator[None]:
    """Treat a scheduler's SIGTERM like Ctrl-C within the block, and on a stop say how to resume."""
    advice = f"{saved} saved in {out}; the same command goes on from there."
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with redirect_stdout(sys.stderr):  # what policies print must not spoil piped results
            yield
    except KeyboardInterrupt:
        raise click.ClickException(f"interrupted. {advice if out else unsaved}") from None
    except RunStoppedError as error:
        raise click.ClickException(
            f"{error}\nWhat was saved is whole; once that is put right, the same command goes on from there."
        ) from error
    finally:
        signal.signal(signal.SIGTERM, before)


def _shard(_context: click.Context, _option: click.Parameter, text: str) -> tuple[int, int]:
    try:
        index, count = map(int, text.split("/"))
    except ValueError:
        raise click.BadParameter(f"write I/N, as in 0/4, not {text!r}") from None
    return index, count


def image(default: str, what: str) -> Callable[..., Any]:
    """Return an `--image` option whose default name never overwrites an image of the user's own."""

    def check(_context: click.Context, _option: click.Parameter, given: str | None) -> str:
        from vlaprobe.outputs import refuse_to_overwrite  # pydantic would slow `--help` down

        if given is None:
            refuse_to_overwrite(Path(default), "--image")
        return default if given is None else given

    return click.option(
        "--image", metavar="FILE", callback=check, help=f"Where to save {what}.  [default: {default}]"
    )


policies = click.argument("policies", metavar="POLICY...", nargs=-1, required=True)
folder = click.argument("folder", metavar="DIR")
folders = click.argument("folders", metavar="DIR...", nargs=-1, required=True)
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
meshes = click.option(
    "--meshes", is_flag=True, default=None, help="Render the robot with its maker's meshes."
)
seed = click.option("--seed", default=0, show_default=True, help="Picks the layouts.")
draw = click.option("--draw", default=0, show_default=True, help="Picks the wording of the instructions.")
max_steps = click.option(
    "--max-steps", type=int, help="Control steps in an episode.  [default: the suite's time limit]"
)
batch = click.option("--batch", type=int, help="Most episodes in one call of a policy.  [default: what fits]")
workers = click.option("--workers", type=int, help="Cores to use in all.  [default: all]")
revision = click.option(
    "--revision", type=int, help="Which verdicts: 0 as run, 1 after one `attribute`...  [default: the latest]"
)
output_format = click.option("--format", type=click.Choice(FORMATS), default="table", show_default=True)
_shard_option = click.option(
    "--shard", default="0/1", metavar="I/N", callback=_shard, help="Run the I-th of N shares, from 0."
)
_gpus = click.option("--gpus", type=int, metavar="N", help="A copy of the policy on each of N GPUs here.")
_ray = click.option("--ray", metavar="ADDRESS", help="Run on a Ray cluster, with a copy on each GPU.")
_timeout = click.option(
    "--timeout", type=float, metavar="SECONDS", help="For one call of a policy.  [default: an hour or more]"
)
_assume_same_policy = click.option(
    "--assume-same-policy",
    is_flag=True,
    help="Reuse stored episodes without checking that the policy repeats them, as a noisy one cannot.",
)
any_mujoco = click.option(
    "--any-mujoco", is_flag=True, help="Run LIBERO on a MuJoCo later than 3.3.2, which changes its scenes."
)


def rollout_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add the options that `run` and `probe` share."""
    what = [max_steps, seed, draw, robot, renderer, meshes, any_mujoco]
    how = [batch, workers, _shard_option, _gpus, _ray, _timeout, _assume_same_policy]
    for option in reversed(what + how):
        command = option(command)
    return command
