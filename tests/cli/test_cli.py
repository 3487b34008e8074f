import json
import pickle
import subprocess
import sys
from pathlib import Path

import mujoco
import numpy as np
import pytest
from PIL import Image
from support import cli, traces_of

import vlaprobe as vp

EXAMPLE = Path(__file__).parents[2] / "examples" / "colour_picker.py"
BASELINES = ("keyword", "nb-joint", "nb-factored")
COUNTS = ("success", "grounding", "planning", "control", "undetermined", "error", "missing")


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    out = tmp_path_factory.mktemp("demo")
    return out, cli("run", *BASELINES, "--out", out)


def test_the_demo_s_successes_are_its_correct_parses_and_its_failures_are_grounding(demo):
    out, printed = demo
    assert printed.exit_code == 0
    assert printed.stdout.split("\n\n")[1] == cli("report", out).stdout.split("\n\n")[0]
    assert max(map(len, printed.stdout.splitlines())) <= 80
    assert "234/234" in printed.stderr
    rows = json.loads(cli("report", out, "--format", "json").stdout)
    parses = json.loads(cli("parse", *BASELINES, "--format", "json").stdout)
    assert len(rows) == 9
    for row, parsed in zip(rows, parses, strict=True):
        assert [row[key] for key in ("policy", "split", "n")] == [
            parsed[key] for key in ("policy", "split", "n")
        ]
        assert (row["success"], row["grounding"]) == (parsed["correct"], row["n"] - parsed["correct"])
        assert sum(row[key] for key in COUNTS) == row["n"]
    assert (rows[1]["success_low"], rows[1]["success_high"]) == pytest.approx((0.3875, 0.6125), abs=1e-4)


def test_episodes_prints_one_object_a_line(demo):
    lines = [json.loads(line) for line in cli("episodes", demo[0]).stdout.splitlines()]
    assert len(lines) == 702
    assert lines[0].pop("steps") > 10
    assert {
        "policy": "keyword",
        "split": "train",
        "episode": "train/0",
        "instruction": "put the red block in the tray",
        "object": "red_cube",
        "destination": "tray",
        "outcome": "success",
        "cause": None,
        "chosen_object": "red_cube",
        "chosen_destination": "tray",
        "basis": "stated",
    }.items() <= lines[0].items()


def test_the_pixel_example_succeeds_without_privilege(tmp_path):
    result = cli(
        "run", f"{EXAMPLE}:ColourPicker", "--split", "combination", "--out", tmp_path, "--format", "json"
    )
    (row,) = json.loads(result.stdout)
    assert (row["success"], row["n"], row["privileged"]) == (54, 54, False)


def test_errors_exit_1_and_what_a_policy_prints_stays_off_standard_output(tmp_path):
    file = tmp_path / "loud.py"
    file.write_text(
        "import vlaprobe as vp\nclass Loud(vp.Policy):\n def act(self, obs): print('hello'); 1 / 0"
    )
    result = cli("run", f"{file}:Loud", "--episodes", 1, "--out", tmp_path / "run", "--format", "json")
    assert result.exit_code == 1
    assert [(row["error"], row["success_high"]) for row in json.loads(result.stdout)] == [(1, 1)] * 3
    assert "ZeroDivisionError" in result.stderr
    assert cli("report", tmp_path / "run").exit_code == 1


def test_the_exported_scene_is_the_first_episode_with_the_arm_first(tmp_path):
    assert cli("scene", "--mjcf", tmp_path / "a.xml", "--image", tmp_path / "a.png").exit_code == 0
    model = mujoco.MjModel.from_xml_string((tmp_path / "a.xml").read_text())
    arm = ["waist", "shoulder", "elbow", "forearm_roll", "wrist_angle", "wrist_rotate"]
    assert [model.joint(i).name for i in range(6)] == [model.actuator(i).name for i in range(6)] == arm
    (first,) = traces_of("oracle", 1)
    np.testing.assert_allclose(model.qpos0[8:], first.object_poses[0].ravel(), atol=1e-5)
    np.testing.assert_allclose(model.key("start").qpos[:8], first.joints[0], atol=1e-5)
    assert Image.open(tmp_path / "a.png").size == (1280, 480)


def test_a_file_to_write_may_be_named_from_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    assert cli("scene", "--mjcf=~/a.xml").exit_code == 0
    assert (tmp_path / "a.xml").is_file()


def test_list_names_policies_and_splits():
    printed = cli("list").stdout
    assert all(name in printed for name in (*BASELINES, "oracle", "paraphrase (72)"))
    assert max(map(len, printed.splitlines())) <= 80


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("run orcale", "valid: oracle, keyword"),
        ("run oracle oracle", "own label="),
        ("run oracle --split tset", "valid: train, paraphrase, combination"),
        ("run oracle --suite cubs", "valid: cubes"),
        ("run oracle --suite absent.toml", "No such file"),
        ("run oracle --epsiodes 3", "valid: --out, --suite, --split, --episodes"),
        ("run oracle --episodes 0", "episodes: Input should be greater than or equal to 1"),
        ("run oracle --episodes 99999999999", "less than or equal to 10000000"),
        ("run oracle --seed -1", "seed"),
        ("run oracle --batch 0", "batch"),
        ("run oracle --shard 2/2", "counts from 0"),
        ("run oracle --shard 2", "write I/N"),
        (f"parse {EXAMPLE}:ColourPicker", "no separate language stage"),
        ("parse keyword --format yaml", "'table', 'md', 'csv', 'latex', 'json'"),
        ("parse keyword --execute 0", "execute: Input should be greater than or equal to 1"),
        ("report .", "not a run folder"),
        ("attribute .", "not a run folder"),
        ("scene --mjcf absent/scene.xml", "cannot write"),
    ],
)
def test_bad_input_exits_2_with_its_cause_and_writes_nothing(tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    result = cli(*arguments.split(), *(["--out", "run"] if arguments.startswith("run") else []))
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr
    assert not list(tmp_path.iterdir())


def test_a_refusal_can_come_back_from_another_process():
    with pytest.raises(vp.InputError) as refusal:
        vp.load_suite("cubs")
    returned = pickle.loads(pickle.dumps(refusal.value))
    assert (type(returned), str(returned)) == (refusal.type, str(refusal.value))


def test_a_scripted_run_imports_nothing_heavy(tmp_path):
    program = (
        "import sys, vlaprobe as vp; print(vp.run('keyword', out=sys.argv[1], episodes=1));"
        "assert not {'torch', 'numba', 'scipy.stats'} & sys.modules.keys()"
    )
    assert subprocess.run([sys.executable, "-c", program, tmp_path], capture_output=True).returncode == 0


def test_a_key_that_a_policy_s_error_repeats_is_neither_printed_nor_stored(tmp_path):
    file = tmp_path / "leak.py"
    file.write_text("def policy(obs, api_key): raise RuntimeError(f'401 for {api_key}')")
    result = cli("run", f"{file}:policy,api_key=hunter22", "--episodes", 1, "--out", tmp_path / "run")
    for printed in (result.output, str(vp.open(tmp_path / "run").episodes())):
        assert "401 for ***" in printed
        assert "hunter22" not in printed


@pytest.mark.parametrize("command", [("run", "oracle", "--out", "run"), ("scene", "--mjcf", "scene.xml")])
def test_an_older_mujoco_is_refused_before_anything_is_written(tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "mujoco.batch", None)
    result = cli(*command)
    assert result.exit_code == 2
    assert "pip install -U mujoco" in result.stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("function", "arguments", "count"),
    [
        ("check", ["oracle"], "batch"),
        ("parse", ["keyword"], "draws"),
        ("suite", ["cubes"], "episodes"),
        ("calibrate", [], "episodes"),
    ],
)
@pytest.mark.parametrize("value", [1e1, "10"])
def test_a_count_that_is_no_int_is_refused_by_name(function, arguments, count, value):
    with pytest.raises(vp.InputError, match=f"{count}: should be an int, not {value!r}"):
        getattr(vp, function)(*arguments, **{count: value})
