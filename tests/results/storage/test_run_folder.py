import dataclasses
import json
import shutil

import numpy as np
import pyarrow.parquet as pq
import pytest
from support import Acts, stay, traces_of

import vlaprobe as vp
from vlaprobe.evaluate.attribution import Verdict, judge
from vlaprobe.results.run import open_all

NOISY = "oracle,noise_mm=20"


def run(policies, out, **options):
    return vp.run(policies, out=out, **{"episodes": 4, "progress": False} | options)


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_stored_trace_is_the_one_that_was_judged(tmp_path):
    result = run([NOISY, "keyword", Acts(lambda obs: None)], tmp_path, episodes=6)
    for index, played in enumerate(traces_of(NOISY)):
        stored = result.trace(f"train/{index}", NOISY)
        for field in dataclasses.fields(played):
            np.testing.assert_array_equal(getattr(stored, field.name), getattr(played, field.name))
    pairs = list(result.traces())
    assert len(pairs) == 54
    for episode, trace in pairs:
        assert vars(judge(trace)).items() <= episode.items()


def test_parts_open_as_one_parquet_dataset(tmp_path):
    run(["oracle", "keyword"], tmp_path)
    assert pq.read_table(tmp_path / "episodes").num_rows == 24


def test_the_same_command_plays_nothing_again(tmp_path):
    first = run(NOISY, tmp_path).episodes()
    before = files(tmp_path)
    assert run(NOISY, tmp_path).episodes() == first
    assert files(tmp_path) == before


def test_extending_joining_and_sharding_give_the_episodes_of_one_run(tmp_path):
    whole = run([NOISY, "keyword"], tmp_path / "whole", episodes=5)
    run(NOISY, tmp_path / "pieces", episodes=2, split="paraphrase")
    run(NOISY, tmp_path / "pieces", episodes=5)
    for shard in (2, 0):
        partial = run("keyword", tmp_path / "pieces", episodes=5, shard=(shard, 3))
    assert not partial.complete
    assert sum(row["missing"] for row in partial.table()) == 5
    pieces = run("keyword", tmp_path / "pieces", episodes=5, shard=(1, 3))
    assert pieces.complete
    assert pieces.episodes() == whole.episodes()


class Flaky(vp.Policy):
    failure = None

    def act(self, obs):
        if self.failure and any("blue" in text for text in obs.instruction):
            raise self.failure
        return vp.Reply(stay(obs), done=[True] * len(obs))


@pytest.mark.parametrize("workers", [1, 2])
def test_an_interrupt_keeps_what_was_finished(tmp_path, workers):
    policy = Flaky()
    policy.failure = KeyboardInterrupt()
    with pytest.raises(KeyboardInterrupt):
        run(policy, tmp_path, episodes=12, split="train", batch=1, workers=workers)
    assert 3 <= len(vp.open(tmp_path).episodes()) <= 4


def test_errors_are_counted_apart_and_tried_again(tmp_path):
    policy = Flaky()
    policy.failure = ConnectionError("server gone")
    broken = run(policy, tmp_path, episodes=6, split="train")
    (row,) = broken.table()
    assert (row["n"], row["error"], row["undetermined"], broken.new_errors, broken.complete) == (
        6,
        2,
        4,
        2,
        False,
    )
    assert "ConnectionError: server gone" in broken.report()
    policy.failure = None
    (row,) = run(policy, tmp_path, episodes=6, split="train").table()
    assert (row["n"], row["error"], row["undetermined"]) == (6, 0, 6)


def test_a_policy_that_only_ever_broke_can_be_mended_under_its_label(tmp_path):
    assert not run(Acts(lambda obs: None), tmp_path, max_steps=2).complete
    assert run(Acts(stay), tmp_path, max_steps=2).complete


@pytest.mark.parametrize(
    ("policy", "options", "difference"),
    [
        ("keyword", {"seed": 1}, "seed: was 0, is now 1"),
        ("keyword", {"draw": 2}, "draw: was 0, is now 2"),
        ("keyword", {"max_steps": 9}, "max_steps: was None, is now 9"),
        ("oracle,noise_mm=1,label=oracle", {}, "arguments.noise_mm: was 0.0, is now 1.0"),
        ("keyword,label=oracle", {}, "KeywordParser"),
    ],
)
def test_other_settings_are_refused_with_the_difference_and_change_nothing(
    tmp_path, policy, options, difference
):
    run("oracle", tmp_path, episodes=1)
    before = files(tmp_path)
    with pytest.raises(vp.InputError, match=difference):
        run(["nb-joint", policy], tmp_path, **options)
    assert files(tmp_path) == before


def test_a_part_copied_twice_counts_once(tmp_path):
    before = run("oracle", tmp_path).table()
    part = next(tmp_path.glob("episodes/*"))
    shutil.copy(part, part.with_stem("copy"))
    assert vp.open(tmp_path).table() == before


def flip_a_bit(whole):
    middle = len(whole) // 2  # among the traces, which tables do not read
    return whole[:middle] + bytes([whole[middle] ^ 1]) + whole[middle + 1 :]


@pytest.mark.parametrize("damage", [lambda whole: whole[:-100], lambda whole: b"", flip_a_bit])
def test_a_damaged_part_is_named_counts_as_missing_and_is_played_again(tmp_path, caplog, damage):
    whole = run(["oracle", "keyword"], tmp_path).episodes()
    part = min(tmp_path.glob("episodes/*"))
    part.write_bytes(damage(part.read_bytes()))
    damaged = vp.open(tmp_path)
    assert f"{part} is left out, as it is damaged" in caplog.text
    assert [row["missing"] for row in damaged.table()] == [4, 4, 4, 0, 0, 0]
    assert not damaged.complete
    assert run(["oracle", "keyword"], tmp_path).episodes() == whole


def test_an_error_that_is_not_valid_unicode_is_stored(tmp_path):
    def act(obs):
        raise OSError("cannot open caf\udce9.pt")

    assert run(Acts(act), tmp_path, episodes=1).first_error()["cause"] == r"OSError: cannot open caf\udce9.pt"


def test_a_later_format_is_refused(tmp_path):
    run("oracle", tmp_path, episodes=1)
    (tmp_path / "run.json").write_text(json.dumps({"format": 99}))
    with pytest.raises(vp.InputError, match="newer vlaprobe"):
        vp.open(tmp_path)


def test_verdicts_of_an_earlier_release_never_stand_beside_today_s(tmp_path, monkeypatch):
    right = run(NOISY, tmp_path / "right").episodes()
    with monkeypatch.context() as earlier:
        earlier.setattr("vlaprobe.commands.session.rules_in_force", lambda: "")
        earlier.setattr("vlaprobe.commands.session.judge", lambda trace: Verdict("undetermined", "idle"))
        old = run(NOISY, tmp_path / "old").episodes()
        run(NOISY, tmp_path / "half", episodes=2)
    assert vp.open(tmp_path / "old").episodes() == old != right
    assert [one.episodes() for one in open_all([tmp_path / "old", tmp_path / "right"])] == [right, right]
    read, today = vp.open(tmp_path / "old"), vp.open(tmp_path / "right")
    before = read.table(), read.episodes()
    again, _ = open_all([read, today])
    assert (again.table(), again.episodes()) == (today.table(), right)
    assert (read.table(), read.episodes()) == before
    assert run(NOISY, tmp_path / "half").episodes() == right
    assert vp.open(tmp_path / "half", revision=0).episodes()[0]["cause"] == "idle"
    vp.merge(tmp_path / "half", out=tmp_path / "merged")
    assert vp.open(tmp_path / "merged").episodes() == right

    assert len(vp.attribute(tmp_path / "half").changes) == 6
    monkeypatch.setattr("vlaprobe.results.run.judge", None)  # a revised folder is read as it is
    assert vp.open(tmp_path / "half").episodes() == right


def test_attribute_judges_again_without_simulating_and_keeps_the_earlier_verdicts(tmp_path, monkeypatch):
    right = run(NOISY, tmp_path / "right").episodes()
    with monkeypatch.context() as older_rules:
        older_rules.setattr(
            "vlaprobe.commands.session.judge",
            lambda trace: judge(dataclasses.replace(trace, intent=vp.NO_PARSE)),
        )
        old = run(NOISY, tmp_path / "old").episodes()
    before = files(tmp_path / "old")
    monkeypatch.setattr("mujoco.batch.Batch", None)

    revision = vp.attribute(tmp_path / "old")
    assert len(revision.changes) == 12
    assert revision.run.episodes() == right != old
    assert vp.open(tmp_path / "old", revision=0).episodes() == old
    assert vp.report(revision.run, revision=0).runs[0].episodes() == old
    assert before.items() < files(tmp_path / "old").items()
    assert str(vp.attribute(tmp_path / "old")) == "0 of 12 verdicts changed."
    with pytest.raises(vp.InputError, match=r"valid: 0, 1$"):
        vp.open(tmp_path / "old", revision=2)
