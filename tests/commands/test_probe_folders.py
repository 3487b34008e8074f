"""Probes are stored, resumed and revised beside a run, and printed by their command."""

import csv
import io
import json

import pytest
from probe_helpers import QUIET, Counts, figure, probe
from support import cli

import vlaprobe as vp
from vlaprobe.cli.evaluate import probe as probe_command
from vlaprobe.commands.probe import DEFAULT_EPISODES
from vlaprobe.evaluate.attribution import Verdict
from vlaprobe.evaluate.interventions import EXPERIMENTS


def test_errors_stay_in_sight(tmp_path):
    (tmp_path / "fussy.py").write_text(
        "import vlaprobe as vp\n"
        "class Fussy(vp.Parser):\n"
        "    def parse(self, text):\n"
        "        assert 'tray' not in text, 'no trays'\n"
        "        return vp.Goal('red_cube', 'left_zone')\n"
    )
    command = ["probe", f"{tmp_path}/fussy.py:Fussy", "--split", "train", "--episodes", 6, "--max-steps", 3]
    result = cli(*command, "--out", tmp_path)
    assert result.exit_code == 1
    assert "INCOMPLETE" in result.stdout
    assert "no trays" in result.stdout
    kept = vp.open_probes(tmp_path)
    assert not kept.complete
    assert figure(kept, "episodes", experiment="baseline")["error"] == 2
    assert figure(kept, "minimal_pairs", word="object")["pairs"] == 4
    assert cli(*command, "--out", tmp_path).exit_code == 1


def test_an_interrupted_probe_resumes_to_the_same_result(tmp_path):
    policy = Counts()
    policy.trouble = lambda text: policy.started == 10 and KeyboardInterrupt()
    with pytest.raises(KeyboardInterrupt):
        probe(policy, episodes=3, out=tmp_path, batch=1)
    assert vp.open_probes(tmp_path).missing == 14
    policy = Counts()
    resumed = probe(policy, episodes=3, out=tmp_path)
    assert policy.started == 14 + 10  # so few are all played again, to check the policy
    assert resumed.complete
    assert resumed.table() == probe(Counts(), episodes=3).table()
    assert json.loads((tmp_path / "probes/results.json").read_text()) == resumed.table()


def test_shards_add_up(tmp_path):
    assert probe("oracle", episodes=2, out=tmp_path, shard=(1, 2)).missing == 8
    assert (
        probe("oracle", episodes=2, out=tmp_path, shard=(0, 2)).table() == probe("oracle", episodes=2).table()
    )


def test_a_run_lends_its_episodes_and_is_left_as_it_was(tmp_path):
    def files():
        return {f: f.read_bytes() for f in tmp_path.rglob("*.*") if "probes" not in f.parts}

    run = vp.run(Counts(), out=tmp_path, split="train", episodes=2, seed=4, **QUIET)
    before, policy = files(), Counts()
    result = probe(policy, episodes=3, out=tmp_path, seed=4)
    assert policy.started == 3 * len(EXPERIMENTS) - 2 + 2  # the run's two only to check the policy
    assert result.episodes() == probe(Counts(), episodes=3, seed=4).episodes()
    assert vp.open(tmp_path / "probes/baseline").episodes()[:2] == run.episodes()
    assert files() == before


def test_a_run_with_other_settings_or_another_policy_is_refused(tmp_path):
    vp.run("oracle", out=tmp_path, split="train", episodes=1, **QUIET)
    with pytest.raises(vp.InputError, match="seed: was 0, is now 1"):
        probe("oracle", out=tmp_path, seed=1)
    with pytest.raises(vp.InputError, match="another policy labelled 'oracle'"):
        probe("keyword,label=oracle", out=tmp_path)
    with pytest.raises(vp.InputError, match="holds no probes"):
        vp.open_probes(tmp_path)


def test_a_run_that_comes_after_the_probes_must_be_theirs(tmp_path):
    options = {"out": tmp_path, "split": "train", "episodes": 1} | QUIET
    probe("oracle", **options)
    with pytest.raises(vp.InputError, match="seed: was 0, is now 1"):
        vp.run("keyword", seed=1, **options)
    with pytest.raises(vp.InputError, match="another policy labelled 'oracle'"):
        vp.run("keyword,label=oracle", **options)
    assert [path.name for path in tmp_path.iterdir()] == ["probes"]
    assert vp.run(["oracle", "keyword"], **options).complete


@pytest.mark.parametrize("with_run", [False, True])
def test_attribute_revises_probes_with_or_without_a_run(with_run, tmp_path, monkeypatch):
    right = probe("oracle", episodes=1)
    if with_run:
        vp.run("keyword", out=tmp_path, split="train", episodes=1, **QUIET)
    with monkeypatch.context() as earlier:
        earlier.setattr("vlaprobe.commands.session.judge", lambda trace: Verdict("undetermined", "idle"))
        assert probe("oracle", episodes=1, out=tmp_path).table() != right.table()
        vp.run("oracle", out=tmp_path / "kept/apart", split="train", episodes=1, **QUIET)

    result = cli("attribute", tmp_path)
    assert result.exit_code == 0
    assert "In the probes, 8 of 8 verdicts changed." in result.stdout
    assert ("0 of 1 verdicts changed." in result.stdout) == with_run
    assert vp.open_probes(tmp_path).episodes() == right.episodes()
    assert json.loads((tmp_path / "probes/results.json").read_text()) == right.table()
    assert vp.open(tmp_path / "kept/apart").revision == 0


def test_every_format_from_the_command_line(tmp_path):
    label = "=a_&<b>|" + "x" * 90
    command = ["probe", f"keyword,label={label}", "--episodes", 12, "--max-steps", 2, "--out", tmp_path]
    printed = {name: cli(*command, "--format", name) for name in ("table", "md", "latex", "csv", "json")}
    assert {result.exit_code for result in printed.values()} == {0}
    assert max(map(len, printed["table"].stdout.splitlines())) <= 80
    for name in "table", "md", "latex":
        assert "its choice responds" in " ".join(printed[name].stdout.split())
    assert r"\&\<b\>\|" in printed["md"].stdout
    records = json.loads(printed["json"].stdout)
    assert records == vp.open_probes(tmp_path).table()
    assert [row["policy"] for row in csv.DictReader(io.StringIO(printed["csv"].stdout))] == [
        f"'{label}"
    ] * len(records)


def test_the_help_gives_the_default_size():
    (option,) = (option for option in probe_command.params if option.name == "episodes")
    assert f"[default: {DEFAULT_EPISODES}]" in option.help


@pytest.mark.parametrize("options", [["--episodes", 0], ["--split", "nope"], ["--shard", "2/2"]])
def test_bad_options_are_refused(options):
    assert cli("probe", "oracle", *options).exit_code == 2
