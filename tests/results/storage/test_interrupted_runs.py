"""Runs that are killed, interrupted, out of disk or in each other's way."""

import os
import random
import resource
import shutil
import signal
import time
from pathlib import Path

import pytest
from processes import contents, rows_stored, start, wait_until
from support import Acts, cli, stay

import vlaprobe as vp
from vlaprobe.evaluate.settings import PolicyRecord, Settings
from vlaprobe.results.storage.conflicts import join
from vlaprobe.results.storage.folder import RunFolder

NOISY = "oracle,noise_mm=20"
SAMPLE = Path(__file__).parents[2] / "data/format-1"
KILLS = int(os.environ.get("VLAPROBE_KILLS", "2"))
STALLS = """
import pathlib, time
import vlaprobe as vp

class Stalls(vp.Policy):
    calls = 0

    def act(self, obs):
        self.calls += 1
        if self.calls > 4 and pathlib.Path("stall").exists():
            pathlib.Path("stalled").touch()
            time.sleep(600)
        return vp.Reply([[0] * 7] * len(obs), done=[True] * len(obs))
"""


def run(policies, out, **options):
    return vp.run(policies, out=out, **{"episodes": 4, "progress": False} | options)


def test_kills_at_random_moments_lose_nothing_and_double_nothing(tmp_path):
    """Parts are saved fifty times as often as usual, so that many kills strike while one is being written."""
    (tmp_path / "eager.py").write_text(
        "import pathlib\n"
        "from vlaprobe.adapters.scripted import ScriptedPolicy\n"
        "from vlaprobe.results.storage import saver\n"
        "saver._SAVE_EVERY_SECONDS = 0.04\n"
        "pathlib.Path('loaded').touch()\n"
    )
    policy, count = "eager.py:ScriptedPolicy,noise_mm=20,label=noisy", 25 * KILLS
    command = ["run", policy, "--out", "killed", "--episodes", count, "--batch", 4]
    rng, stored = random.Random(0), [0]
    for _ in range(KILLS):
        (tmp_path / "loaded").unlink(missing_ok=True)
        with start(*command, cwd=tmp_path) as process:
            wait_until((tmp_path / "loaded").exists)
            time.sleep(rng.uniform(0, 1))
            process.kill()
        stored.append(rows_stored(tmp_path / "killed"))
    print(f"episodes stored after each kill, of {3 * count}:", stored)
    assert stored == sorted(stored)
    with start(*command, cwd=tmp_path) as process:
        process.communicate()
    assert process.returncode == 0
    run(f"{NOISY},label=noisy", tmp_path / "whole", episodes=count)
    assert contents(tmp_path / "killed") == contents(tmp_path / "whole")
    assert rows_stored(tmp_path / "killed") == 3 * count


@pytest.mark.parametrize(("stop", "workers"), [(signal.SIGTERM, 2), (signal.SIGINT, 1), (signal.SIGKILL, 2)])
def test_what_is_finished_is_kept_while_a_call_is_stuck(tmp_path, monkeypatch, stop, workers):
    monkeypatch.chdir(tmp_path)
    Path("stalls.py").write_text(STALLS)
    Path("stall").touch()
    command = ["run", "stalls.py:Stalls", "--out", "out", "--episodes", 4, "--batch", 1, "--workers", workers]
    # A job that a shell put in the background ignores Ctrl-C.
    with start(*command, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)) as process:
        try:
            wait_until(Path("stalled").exists)
            if stop == signal.SIGKILL:
                wait_until(lambda: rows_stored(Path("out")) == 4)
        finally:
            process.send_signal(stop)
        _, message = process.communicate()
    if stop != signal.SIGKILL:
        assert process.returncode == 1
        assert "saved in out; the same command goes on" in message
        assert "Traceback" not in message
    assert rows_stored(Path("out")) == 4
    assert cli("report", "out").exit_code == 1
    Path("stall").unlink()
    assert cli(*command).exit_code == 0
    assert rows_stored(Path("out")) == 12


def test_a_disk_that_takes_no_more_is_named_and_the_rest_stays_readable(tmp_path):
    run("oracle", tmp_path, episodes=1)
    command = ["run", "oracle", "--out", tmp_path, "--episodes", 10]
    with start(
        *command, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (9000, 9000))
    ) as process:
        _, message = process.communicate()
    assert process.returncode == 1
    assert f"cannot write {tmp_path}/episodes/" in message
    assert "Traceback" not in message
    assert len(vp.open(tmp_path).episodes()) == 3
    assert not list(tmp_path.rglob("*.tmp"))
    assert cli(*command).exit_code == 0


def test_two_processes_on_one_folder_count_each_episode_once(tmp_path):
    processes = [start("run", NOISY, "--out", tmp_path / "both", "--episodes", 8) for _ in range(2)]
    for process in processes:
        process.communicate()
        assert process.returncode == 0
    run(NOISY, tmp_path / "one", episodes=8)
    assert contents(tmp_path / "both") == contents(tmp_path / "one")


@pytest.mark.parametrize("what", ["settings", "policy"])
def test_a_rival_that_was_admitted_at_the_same_moment_stops_the_loser(tmp_path, what):
    def act(obs):
        folder = RunFolder(tmp_path)
        if what == "settings":
            folder.create(Settings.of(vp.load_benchmark("cubes"), 1, 0, 1))
        else:
            rival = PolicyRecord(
                label="Acts", privileged=True, identity={"class": "Rival"}, vlaprobe="0", joined=0
            )
            join(folder, folder.settings, {"Acts": rival}, with_results=())
        return stay(obs)

    with pytest.raises(vp.RunStoppedError, match="another process"):
        run(Acts(act), tmp_path, max_steps=1, workers=1)
    assert not vp.open(tmp_path).episodes()


@pytest.mark.parametrize(("policy", "seed"), [("oracle", 1), ("keyword,label=oracle", 0)])
def test_a_part_of_other_settings_or_another_policy_is_never_counted(tmp_path, caplog, policy, seed):
    run("oracle", tmp_path / "own", shard=(0, 2))
    run(policy, tmp_path / "other", shard=(1, 2), seed=seed)
    shutil.copytree(tmp_path / "other/episodes", tmp_path / "own/episodes", dirs_exist_ok=True)
    assert len(vp.open(tmp_path / "own").episodes()) == 6
    assert "other settings, or by another policy" in caplog.text
    refusal = cli("merge", tmp_path / "own", tmp_path / "other", "--out", tmp_path / "merged")
    assert refusal.exit_code == 2
    assert ("seed: was 1, is now 0" if seed else "KeywordParser") in refusal.stderr
    assert not (tmp_path / "merged").exists()


def test_three_shards_merge_into_the_episodes_of_one_run(tmp_path):
    run([NOISY, "keyword"], tmp_path / "whole", episodes=5)
    shards = [tmp_path / str(shard) for shard in range(3)]
    for shard, folder in enumerate(shards):
        run([NOISY, "keyword"], folder, episodes=5, shard=(shard, 3))
    assert cli("merge", *shards[:2], "--out", tmp_path / "merged").exit_code == 1
    assert cli("merge", *shards, "--out", tmp_path / "merged").exit_code == 0
    assert contents(tmp_path / "merged") == contents(tmp_path / "whole")
    assert vp.open(tmp_path / "merged").table() == vp.open(tmp_path / "whole").table()
    assert rows_stored(tmp_path / "merged") == 30


def test_probes_merge_too(tmp_path):
    options = {"episodes": 2, "split": "train", "max_steps": 2, "progress": False}
    for shard in range(2):
        vp.probe("oracle", out=tmp_path / str(shard), shard=(shard, 2), **options)
    vp.merge(tmp_path / "0", tmp_path / "1", out=tmp_path / "merged")
    assert vp.open_probes(tmp_path / "merged").episodes() == vp.probe("oracle", **options).episodes()


def test_a_folder_that_was_killed_before_it_had_a_plan_is_not_complete(tmp_path):
    RunFolder(tmp_path).create(Settings.of(vp.load_benchmark("cubes"), 0, 0, None))
    assert cli("report", tmp_path).exit_code == 1


def test_the_stored_sample_of_format_1_opens_whole(tmp_path, caplog):
    """Never write the sample again: a new format gets a sample of its own beside it."""
    folder = shutil.copytree(SAMPLE, tmp_path / "sample")
    first, revised = vp.open(folder, revision=0), vp.open(folder)
    assert [(one["policy"], one["episode"], one["outcome"]) for one in revised.episodes()] == [
        ("oracle", "train/0", "success"),
        ("oracle", "train/1", "success"),
        ("wild", "train/0", "undetermined"),
        ("wild", "train/1", "error"),
    ]
    assert [one["outcome"] for one in first.episodes()][2] == "grounding"
    assert (revised.revision, revised.plan, revised.complete) == (1, {"train": 2}, False)
    assert [row["clipped_steps"] for row in revised.table()] == [0, 32]
    assert revised.trace("train/1", "wild").error.startswith("RuntimeError: broken\nTraceback")
    for episode, trace in revised.traces():
        assert trace.object_poses.shape == (len(trace.actions) + 1, 3, 7)
        assert trace.success == (episode["outcome"] == "success")
    assert "INCOMPLETE: 1 episodes" in revised.report(details=True)
    assert len(vp.attribute(folder).run.episodes()) == 4
    assert not caplog.text


OWN = """
import vlaprobe as vp

def function(obs, weights=None, path=None, log=None):
    return [0] * 7

class Class(vp.Policy):
    def __init__(self, weights=None, path=None, log=None):
        pass

    def act(self, obs):
        return [[0] * 7] * len(obs)
"""


@pytest.mark.parametrize(
    ("policy", "changed"),
    [
        ("Class,weights=w.npy", "w.npy"),
        ("Class,path=w.pt", "w.pt"),
        ("Class,weights=.", "w.pt"),
        ("function,weights=w.npy", "w.npy"),
        ("Class", "own.py"),
    ],
)
def test_a_checkpoint_or_source_that_changed_in_place_is_refused_but_a_log_is_not(
    tmp_path, monkeypatch, policy, changed
):
    monkeypatch.chdir(tmp_path)
    for name in ("own.py", "w.npy", "w.pt", "log.txt"):
        Path(name).write_text(OWN)
    command = ["run", f"own.py:{policy},log=log.txt", "--out", "out", "--episodes", 1, "--max-steps", 1]
    assert cli(*command).exit_code == 0
    Path("log.txt").write_text("more")
    assert cli(*command).exit_code == 0
    Path(changed).write_text(OWN + "# changed")
    refusal = cli(*command)
    assert refusal.exit_code == 2
    assert ("source: was" if changed == "own.py" else f"weights.{changed}: was") in refusal.stderr
