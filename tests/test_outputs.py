"""No command destroys a file that it did not write, or an earlier one of its own when it fails."""

import os
import resource
import signal
from contextlib import contextmanager

import pytest
from PIL import Image
from support import cli, contents

import vlaprobe as vp
from vlaprobe.outputs import filling, replacing


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """Only the second has wrong choices, and so a figure of confusions."""
    options = {"split": "combination", "episodes": 3, "progress": False}
    return [vp.run(name, out=tmp_path_factory.mktemp("run"), **options) for name in ("oracle", "nb-joint")]


@contextmanager
def disk_full_after(size):
    handler, limits = signal.signal(signal.SIGXFSZ, signal.SIG_IGN), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)


@pytest.mark.parametrize("format", ["pdf", "svg", "png"])
def test_figures_replace_and_remove_only_their_own(runs, tmp_path, format):
    flawless, confused = map(vp.report, runs)
    assert len(confused.figures(format, tmp_path)) == 3
    assert sorted(flawless.figures(format, tmp_path)) == sorted(tmp_path.iterdir())

    (theirs := tmp_path / f"confusion.{format}").write_text("my own figure")
    assert len(flawless.figures(format, tmp_path)) == 2
    before = contents(tmp_path)
    with pytest.raises(vp.InputError, match=f"{theirs.name} would be overwritten"):
        confused.figures(format, tmp_path)
    assert contents(tmp_path) == before
    assert theirs.read_text() == "my own figure"


@pytest.mark.parametrize("name", ["index.html", "data/episodes-0.js", "data/video-0.jpg"])
def test_a_page_never_takes_the_place_of_another_file(runs, tmp_path, name):
    (tmp_path / "data").mkdir()
    (tmp_path / name).write_text("mine")
    with pytest.raises(vp.InputError, match=f"{name} would be overwritten"):
        vp.report(runs[0]).html(tmp_path)
    assert contents(tmp_path) == {name: b"mine"}


def test_a_new_page_removes_the_old_one_s_videos_and_no_others(runs, tmp_path):
    vp.report(runs[1]).html(tmp_path, videos=2)
    (tmp_path / "data/video-77.jpg").write_text("mine")
    vp.report(runs[0]).html(tmp_path, videos=0)
    assert sorted(contents(tmp_path)) == ["data/episodes-0.js", "data/video-77.jpg", "index.html"]


def test_a_page_that_was_cut_off_does_not_block_the_next(runs, tmp_path):
    whole = (page := vp.report(runs[0]).html(tmp_path, videos=0)).read_bytes()
    for length in (0, 4096):
        page.write_bytes(whole[:length])
        assert vp.report(runs[0]).html(tmp_path, videos=0).read_bytes() == whole


WRITERS = {
    "page": lambda run, out: vp.report(run).html(out, videos=0),
    "videos": lambda run, out: vp.report(run).html(out),
    "figures": lambda run, out: vp.report(run).figures("pdf", out),
    "gif": lambda run, out: vp.replay(run, "combination/0", out=out / "a.gif", width=128),
    "mp4": lambda run, out: vp.replay(run, "combination/0", out=out / "a.mp4", width=128),
    "mjcf": lambda run, out: vp.scene(mjcf=out / "a.xml"),
    "picture": lambda run, out: vp.scene(image=out / "a.png"),
}


@pytest.mark.parametrize("write", WRITERS.values(), ids=WRITERS)
def test_a_full_disk_leaves_the_earlier_files_whole(runs, tmp_path, write):
    write(runs[0], tmp_path)
    before = contents(tmp_path)
    with pytest.raises(vp.InputError, match="cannot write"), disk_full_after(2000):
        write(runs[1], tmp_path)
    assert contents(tmp_path) == before
    write(runs[1], tmp_path)


def test_a_full_disk_leaves_no_half_of_a_new_adapter(tmp_path):
    with pytest.raises(vp.InputError, match="cannot write"), disk_full_after(100):
        vp.new("half-written", tmp_path)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["check.png", "suite.png", "combination-0.gif"])
def test_a_default_name_overwrites_only_the_command_s_own_picture(runs, tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "sees.py").write_text("def act(obs):\n    return [0] * 7")
    command = {
        "check.png": ["check", "sees.py:act", "--batch=2", "--workers=1"],
        "suite.png": ["suite", "cubes", "--split=train", "--episodes=1"],
        "combination-0.gif": ["replay", runs[0].path, "combination/0", "--width=64"],
    }[name]
    Image.new("RGB", (4, 4)).save(name)
    refused = cli(*command)
    assert (refused.exit_code, Image.open(name).size) == (2, (4, 4))
    assert f"{name} would be overwritten" in refused.stderr
    (tmp_path / name).unlink()
    assert [cli(*command).exit_code for _ in range(2)] == [0, 0]
    assert Image.open(name).width >= 64


def test_probes_keep_off_another_program_s_results(tmp_path):
    (tmp_path / "probes").mkdir()
    (tmp_path / "probes/results.json").write_text("[1]")
    with pytest.raises(vp.InputError, match=r"results\.json would be overwritten"):
        vp.probe("oracle", out=tmp_path, episodes=1, progress=False)
    assert contents(tmp_path) == {"probes/results.json": b"[1]"}


def test_links_and_pipes_are_written_through(tmp_path):
    (real := tmp_path / "real.xml").touch(mode=0o600)
    (link := tmp_path / "link.xml").symlink_to(real)
    text = vp.scene(mjcf=link)
    assert (link.is_symlink(), real.read_text(), real.stat().st_mode & 0o777) == (True, text, 0o600)
    os.mkfifo(pipe := tmp_path / "pipe")
    with os.fdopen(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)) as reader:
        vp.scene(mjcf=pipe)
        assert reader.read() == text


def test_of_two_writers_if_absent_the_first_to_end_wins(tmp_path):
    with replacing(tmp_path / "a", if_absent=True) as slow:
        slow.write_text("slow")
        with replacing(tmp_path / "a", if_absent=True) as quick:
            quick.write_text("quick")
    assert contents(tmp_path) == {"a": b"quick"}


def test_a_synced_file_is_flushed_whole_before_it_appears(tmp_path, monkeypatch):
    seen = []
    monkeypatch.setattr(os, "fsync", lambda file: seen.append((file.read(), (tmp_path / "a").exists())))
    with replacing(tmp_path / "a", sync=True) as draft:
        draft.write_text("new")
    assert seen == [(b"new", False)] and contents(tmp_path) == {"a": b"new"}


@pytest.mark.parametrize("name", ["a", "z"])
def test_a_subfolder_in_use_is_only_merged_into_and_the_marker_comes_last(tmp_path, name):
    def fill(**options):
        with filling(tmp_path, last="marker", **options) as draft:
            (draft / "marker").touch()
            (draft / name).mkdir()
            (draft / name / "new").touch()

    (tmp_path / name).mkdir()
    (tmp_path / name / "old").touch()
    with pytest.raises(vp.InputError, match="cannot write"):
        fill()
    assert set(contents(tmp_path)) == {f"{name}/old"}
    fill(merge=True)
    assert set(contents(tmp_path)) == {f"{name}/old", f"{name}/new", "marker"}
