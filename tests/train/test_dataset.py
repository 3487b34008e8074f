"""`vlaprobe demos`, without LeRobot. test_dataset_lerobot.py has LeRobot's own opinion."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis.extra.numpy import arrays
from support import CUBES, Acts, cli, contents, stay

pytest.importorskip("av")

import av

import vlaprobe as vp
from vlaprobe.train.dataset import statistics, writer
from vlaprobe.train.dataset.manifest import read_dataset
from vlaprobe.train.demonstrations import Viewer, demonstrate

CAMERAS = {"main": (96, 128), "wrist": (64, 64)}
SMALL = {"episodes": 1, "cameras": {"main": (16, 16)}, "workers": 1, "progress": False}


def write(folder, workers):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(writer, "EPISODES_A_FILE", 2)
        patch.setattr(writer, "_FILES_A_CHUNK", 2)
        return vp.demos(out=folder, episodes=5, seed=3, cameras=CAMERAS, workers=workers, progress=False)


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return write(tmp_path_factory.mktemp("demos"), workers=2)


@pytest.fixture(scope="module")
def shown():
    return demonstrate(CUBES, 5, seed=3, workers=1, progress=False)


def test_it_is_read_back_exactly(dataset, shown):
    read = read_dataset(dataset).demonstrations
    assert read.benchmark.suite.model_dump_json() == shown.benchmark.suite.model_dump_json()
    for field in ("lengths", "actions", "disturbances", "hand", "opening", "joints", "object_poses"):
        np.testing.assert_array_equal(getattr(read, field), getattr(shown, field), strict=True)
    for ours, original in zip(read.episodes, shown.episodes, strict=True):
        np.testing.assert_equal(vars(ours), vars(original))


def test_each_episode_finds_its_own_frames_in_the_videos(dataset, shown):
    info, viewer = (
        json.loads((dataset / "meta/info.json").read_text()),
        Viewer(shown, Acts(stay, cameras=CAMERAS)),
    )
    episodes = pq.read_table(dataset / "meta/episodes/chunk-000/file-000.parquet").to_pylist()
    assert len(episodes) == 5
    for episode in episodes:
        drawn = viewer.observe(np.arange(episode["dataset_from_index"], episode["dataset_to_index"])).images
        for camera, frames in drawn.items():
            key = f"observation.images.{camera}"
            place = {name: episode[f"videos/{key}/{name}"] for name in ("chunk_index", "file_index")}
            start, end = (episode[f"videos/{key}/{side}_timestamp"] - 0.01 for side in ("from", "to"))
            with av.open(str(dataset / info["video_path"].format(video_key=key, **place))) as video:
                decoded = [
                    f.to_ndarray(format="rgb24") for f in video.decode(video=0) if start < f.time < end
                ]
            error = np.abs(np.array(decoded, int) - frames).mean()
            assert error < 4
            assert error < np.abs(np.array(decoded[1:], int) - frames[:-1]).mean()


def test_the_files_do_not_depend_on_the_cores(dataset, tmp_path):
    assert contents(write(tmp_path, workers=1)) == contents(dataset)


def test_another_splits_scene_is_kept(tmp_path):
    axes = vp.load_suite("axes")
    split = next(name for name in axes.splits if axes.scene_of(name).light != axes.scene.light)
    read = read_dataset(vp.demos(axes, split=split, out=tmp_path, **SMALL))
    assert (
        read.demonstrations.benchmark.suite.scene_of(read.demonstrations.episodes[0].split).light
        == axes.scene_of(split).light
    )


def test_a_dataset_of_format_1_opens():
    read = read_dataset(Path(__file__).parents[1] / "data/format-1-demos")
    assert (read.demonstrations.benchmark.suite.name, read.identity) == ("cubes", "f1cb77c50ea07f98")
    seen = Viewer(read.demonstrations, Acts(stay, cameras={"main": (16, 16)})).observe(np.arange(2))
    assert seen.instruction == ["put the red block in the tray"] * 2


@settings(derandomize=True, max_examples=25, deadline=None)
@given(arrays(np.uint8, (7, 1, 1, 3)))
def test_counted_levels_give_the_pixels_own_statistics(frames):
    summary, pixels = statistics.summarise_levels(statistics.count_levels(frames), 7), frames[:, 0, 0] / 255
    for name, figure in {
        "min": np.min,
        "max": np.max,
        "mean": np.mean,
        "std": np.std,
        "q50": np.median,
    }.items():
        np.testing.assert_allclose(np.ravel(summary[name]), figure(pixels, axis=0), atol=1e-12)


def test_the_command_needs_no_torch_and_prints_the_folder(tmp_path):
    code = "import sys; sys.modules.update(torch=None, lerobot=None); from vlaprobe.cli import main; main()"
    options = ["--out", tmp_path / "new", "--episodes=1", "--noise=0", "--camera=wrist=16x32", "--workers=1"]
    done = subprocess.run([sys.executable, "-c", code, "demos", *options], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, f"{tmp_path / 'new'}\n")
    features = json.loads((tmp_path / "new/meta/info.json").read_text())["features"]
    videos = {key: one["shape"] for key, one in features.items() if one["dtype"] == "video"}
    assert videos == {"observation.images.wrist": [16, 32, 3]}
    assert abs(read_dataset(tmp_path / "new").demonstrations.disturbances).max() < 1e-6


@pytest.mark.parametrize(
    ("option", "cause"),
    [
        ("--split=paraphrase", "held out"),
        ("--split=combination", "held out"),
        ("--split=nope", "unknown split"),
        ("--suite=pantry", "one object and one destination"),
        ("--episodes=0", "episodes"),
        ("--noise=nan", "noise"),
        ("--noise=-1", "noise"),
        ("--camera=top=64", "valid: main, wrist"),
        ("--camera=main=63", "multiple of 2"),
        ("--camera=64", "NAME=SIDE"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(option, cause, tmp_path):
    result = cli("demos", "--out", tmp_path / "new", option)
    assert result.exit_code == 2 and cause in result.stderr
    assert not (tmp_path / "new").exists()


def test_nothing_is_overwritten(dataset, tmp_path):
    (tmp_path / "notes").write_text("mine")
    for out in (dataset, tmp_path, tmp_path / "notes"):
        before = contents(dataset), contents(tmp_path)
        with pytest.raises(vp.InputError, match=r"already holds files|Not a directory"):
            vp.demos(out=out, **SMALL)
        assert (contents(dataset), contents(tmp_path)) == before


def test_an_interruption_leaves_nothing_and_a_kill_does_not_block_the_folder(tmp_path, monkeypatch):
    def interrupt(_frames):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(writer, "count_levels", interrupt)
        result = cli("demos", "--out", tmp_path, "--episodes=1", "--camera=main=16")
    assert result.exit_code == 1 and "No dataset was written" in result.stderr
    assert not list(tmp_path.iterdir())
    (tmp_path / ".unfinished-abc/videos").mkdir(parents=True)
    vp.demos(out=tmp_path, **SMALL)
    assert {one.name for one in tmp_path.iterdir()} == {"data", "meta", "videos"}


@pytest.mark.parametrize(
    ("file", "damage", "cause"),
    [
        ("meta/vlaprobe.json", Path.unlink, "not a dataset from `vlaprobe demos`"),
        ("meta/vlaprobe.json", lambda file: file.write_text('{"format": 2}'), "a newer vlaprobe"),
        ("meta/vlaprobe.json", lambda file: file.write_text("[1"), "Invalid JSON"),
        ("data", shutil.rmtree, "there are none"),
        ("data/chunk-000/file-001.parquet", Path.unlink, "not those that"),
        ("data/chunk-000/file-001.parquet", lambda file: file.write_bytes(b"cut"), "cannot read the frames"),
    ],
)
def test_a_foreign_or_damaged_dataset_is_refused(dataset, tmp_path, file, damage, cause):
    damage((copy := shutil.copytree(dataset, tmp_path / "copy")) / file)
    result = cli("train", "reference", "--demos", copy, "--out", tmp_path / "new")
    assert result.exit_code == 2 and cause in result.stderr
