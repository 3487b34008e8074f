"""The command line: argument parsing and printing, nothing else."""

import click

from vlaprobe.cli import adapters, browse, evaluate, train
from vlaprobe.cli.calibrate import calibrate
from vlaprobe.cli.common import Commands
from vlaprobe.cli.compare import compare
from vlaprobe.cli.merge import merge
from vlaprobe.cli.probe import probe
from vlaprobe.cli.report import replay, report
from vlaprobe.cli.suite import suite


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="vlaprobe")
def main() -> None:
    """Tells why a vision-language-action policy failed: grounding or control.

    A POLICY is NAME[:SOURCE][,key=value...]; `vlaprobe list` has the names.

    Exit status: 0 if every episode has a result, 1 if some are missing or errors, 2 if the input was refused.
    """


for command in (
    evaluate.run,
    evaluate.check,
    evaluate.parse,
    probe,
    report,
    replay,
    compare,
    merge,
    browse.episodes,
    browse.attribute,
    calibrate,
    train.demos,
    train.train,
    suite,
    browse.scene,
    browse.list_names,
    adapters.new,
    adapters.serve,
):
    main.add_command(command)
