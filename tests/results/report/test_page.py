import itertools
import json
import re
import sys
from dataclasses import replace
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image, ImageColor
from report_run import MARKUP, awkward_run
from support import cli
from synthetic_runs import chooses, made_up_run

import vlaprobe as vp
from vlaprobe.core.env import positions
from vlaprobe.evaluate.attribution.timeline import read_timeline
from vlaprobe.evaluate.trace import finite_prefix
from vlaprobe.results.palette import LOOKS
from vlaprobe.results.report.episode_view import top_view

# Machado, Oliveira and Fernandes (2009), at full severity, for linear RGB.
VISIONS = {
    "normal": np.eye(3),
    "protanopia": [[0.152, 1.053, -0.205], [0.115, 0.786, 0.099], [-0.004, -0.048, 1.052]],
    "deuteranopia": [[0.367, 0.861, -0.228], [0.280, 0.673, 0.047], [-0.012, 0.043, 0.969]],
    "tritanopia": [[1.256, -0.077, -0.179], [-0.078, 0.931, 0.148], [0.005, 0.691, 0.304]],
}


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.texts.append(data.strip())


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return awkward_run(tmp_path_factory.mktemp("run"))


@pytest.fixture(scope="module")
def page(run):
    result = cli("report", run.path, "--format", "html")
    assert (result.exit_code, result.stdout) == (1, f"{run.path / 'report' / 'index.html'}\n")
    return run.path / "report" / "index.html"


def episodes_of(page):
    """Each episode as the page's script would have it."""
    index = json.loads(re.search('id="index">(.*?)</script>', page.read_text("utf-8"))[1])
    details = json.loads((page.parent / "data" / "episodes-0.js").read_text().split(",", 1)[1][:-2])
    return [
        {name: column["values"][column["codes"][n]] for name, column in index["columns"].items()} | details[n]
        for n in range(index["count"])
    ]


def test_the_page_keeps_text_as_text_and_refers_to_nothing_outside(page):
    parsed = Page(page.read_text("utf-8"))
    assert MARKUP in parsed.texts
    assert [tag for tag, _ in parsed.tags].count("script") == 2
    addresses = [value for _, given in parsed.tags for key, value in given.items() if key in ("src", "href")]
    assert all(address.startswith(("#", "data:")) for address in addresses)


def test_the_page_has_every_episode_with_its_verdict_and_a_video_of_every_cause(run, page):
    shown = {(e["policy"], e["split"], e["index"]): e for e in episodes_of(page)}
    assert len(shown) == 3 * 3 * 18
    for episode in run.episodes():
        found = shown.pop((episode["policy"], episode["split"], episode["index"]))
        assert found["instruction"] == episode["instruction"]
        assert all(found[key] == episode[key] for key in ("outcome", "cause", "evidence"))
        assert len(found["story"]["hand"]) > episode["steps"]
    assert {episode["outcome"] for episode in shown.values()} == {"missing"}

    filmed = [episode for episode in episodes_of(page) if "video" in episode]
    kinds = [{(e["policy"], e["split"], e["cause"]) for e in some} for some in (filmed, run.episodes())]
    assert kinds[0] == kinds[1]
    assert len(filmed) == len(list(page.parent.glob("data/video-*.jpg"))) == len(kinds[0])


def test_a_sample_of_paths_has_every_cause(run, tmp_path):
    drawn = [e for e in episodes_of(vp.report(run).html(tmp_path, videos=0, paths=30)) if "story" in e]
    assert len(drawn) == 30
    assert {episode["cause"] for episode in drawn} == {episode["cause"] for episode in run.episodes()}


def test_the_page_shows_probes_and_comparisons(tmp_path):
    options = {"out": tmp_path, "split": "train", "episodes": 18, "workers": 1, "progress": False}
    vp.run(["oracle", "oracle,noise_mm=60,label=clumsy"], **options)
    findings = vp.probe("oracle", **options).findings
    texts = Page(vp.report(tmp_path).html(videos=0).read_text("utf-8")).texts
    assert findings
    assert {finding.text for finding in findings} <= set(texts)
    reworded = vp.open(tmp_path / "probes" / "object_word")
    assert reworded.table()[0]["object_right"] == 18
    assert (
        episodes_of(vp.report(reworded).html(videos=0))[0]["instruction"]
        == reworded.episodes()[0]["instruction"]
    )
    assert any(text.startswith("On train, oracle (100%) does better than clumsy") for text in texts)


def test_every_split_is_drawn_in_its_own_scene_and_missing_episodes_keep_their_words(tmp_path):
    options = {"split": ["clutter", "relation", "embodiment"], "episodes": 2, "workers": 1, "progress": False}
    whole, half = (
        episodes_of(
            vp.report(vp.run("oracle", "axes", out=tmp_path / str(n), shard=(0, n), **options)).html()
        )
        for n in (1, 2)
    )
    assert {episode["split"] for episode in whole if "video" in episode} == set(options["split"])
    assert len({len(episode["story"]["objects"]) for episode in whole}) > 1
    assert [episode["outcome"] for episode in half] == ["success", "missing"] * 3
    assert [episode["instruction"] for episode in half] == [episode["instruction"] for episode in whole]


def test_the_timeline_shows_the_commitments_that_the_verdict_rests_on(run):
    for episode, trace in run.traces():
        commits = {
            e.text.removeprefix("commits to "): e.kind
            for e in read_timeline(trace).events
            if "commits" in e.text
        }
        if episode["basis"] == "motion":
            assert set(commits) == {episode["chosen_object"], episode["chosen_destination"]} - {None}
        assert ("wrong" in commits.values()) == (episode["outcome"] == "grounding")


def test_frames_that_are_not_finite_are_left_out(run):
    trace = run.trace("train/0", "nb-joint")
    poses = trace.object_poses.copy()
    poses[5:] = np.nan
    assert len(top_view(finite_prefix(replace(trace, object_poses=poses)), {})["hand"]) == 5


def test_folders_with_other_settings_stand_apart(tmp_path):
    first, second, other = (
        made_up_run(tmp_path / name, {label: chooses}, {"train": 6, "paraphrase": 6}, seed=seed)
        for name, label, seed in (("a", "mine", 0), ("b", "mine", 0), ("c", "theirs", 1))
    )
    assert "NOT COMPARABLE" not in cli("report", first.path, second.path).stdout
    together = vp.report(first, second, other)
    names = [f"mine in {first.path}", f"mine in {second.path}", f"theirs in {other.path}"]
    assert [(row["policy"], row["n"]) for row in together.table()[::2]] == [(name, 6) for name in names]
    assert "NOT COMPARABLE" in together.report("md")
    texts = Page(together.html(videos=0, paths=0).read_text("utf-8")).texts
    assert {text for text in texts if " vs " in text} == {f"{names[0]} vs {names[1]}"}


def test_figures_keep_text_as_text(run, tmp_path):
    files = cli("report", run.path, "--format", "svg", "--out", tmp_path).stdout.split()
    assert files == [str(tmp_path / f"{name}.svg") for name in ("outcomes", "grounding", "confusion")]
    assert MARKUP in ElementTree.parse(files[0]).getroot().itertext()
    assert all(file.read_bytes().startswith(b"%PDF") for file in vp.report(run).figures("pdf", tmp_path))


@pytest.mark.parametrize("vision", VISIONS)
def test_outcomes_differ_in_colour_for_every_reader(vision):
    rgb = np.array([ImageColor.getrgb(look.fill) for look in LOOKS.values()]) / 255
    linear = np.where(rgb > 0.04045, ((rgb + 0.055) / 1.055) ** 2.4, rgb / 12.92)
    to_xyz = np.array([[0.4124, 0.3576, 0.1805], [0.2126, 0.7152, 0.0722], [0.0193, 0.1192, 0.9505]])
    x, y, z = np.cbrt(to_xyz @ np.clip(VISIONS[vision] @ linear.T, 0, 1) / to_xyz.sum(axis=1, keepdims=True))
    lab = np.column_stack([116 * y, 500 * (x - y), 200 * (y - z)])
    assert min(np.linalg.norm(a - b) for a, b in itertools.combinations(lab, 2)) > 15


def test_a_run_converts_to_pandas_and_shows_in_a_notebook(run):
    pytest.importorskip("pandas")
    counts = run.to_pandas().query("outcome == 'success'").groupby("policy").size()
    assert counts["shaky"] == run.to_pandas("table").query("policy == 'shaky'")["success"].sum() > 0
    shown = Page(run._repr_html_())
    assert {MARKUP, run.table()[0]["findings"][0]["text"]} <= set(shown.texts)
    assert not {"script", "button"} & {tag for tag, _ in shown.tags}


def test_a_gif_shows_the_stored_frames_at_their_own_speed(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert cli("replay", run.path, "train/1", "--policy", "shaky", "--width", 160).stdout == "train-1.gif\n"
    trace, durations = run.trace("train/1", "shaky"), []
    with Image.open("train-1.gif") as gif:
        for frame in range(gif.n_frames):
            gif.seek(frame)
            durations.append(gif.info["duration"])
        last = np.asarray(gif.convert("RGB"), float)
    assert sum(durations) == 200 * (len(trace.hand) - 1) + 1000
    ends = run.cameras("train").draw("main", (120, 160), positions(trace.joints, trace.object_poses)[[0, -1]])
    assert np.abs(last - ends[1]).mean() < 2 < np.abs(last - ends[0]).mean()


def test_an_mp4_has_every_frame_and_a_strip_has_six(run, tmp_path):
    av = pytest.importorskip("av")
    options = {"policy": "shaky", "width": 160, "camera": "wrist"}
    with av.open(str(vp.replay(run, "train/1", out=tmp_path / "a.mp4", **options))) as video:
        assert video.streams.video[0].average_rate == 5
        assert len(list(video.decode())) == len(run.trace("train/1", "shaky").hand)
    with Image.open(vp.replay(run, "train/1", out=tmp_path / "a.PNG", **options)) as strip:
        assert strip.size == (6 * 160, 120)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("replay RUN train/0", "holds several policies"),
        ("replay RUN train/99 --policy shaky", "no episode 'train/99'"),
        ("replay RUN train/0 --policy shaky --out a.avi", "valid: .gif, .mp4"),
        ("replay RUN train/0 --policy shaky --out a.mp4", 'pip install ".[video]"'),
        ("replay RUN train/0 --policy shaky --out none/a.gif", "cannot write"),
        ("replay RUN train/0 --policy shaky --camera top", "valid: main, wrist"),
        ("replay RUN train/0 --policy shaky --width 101", "multiple of 8"),
        ("replay RUN train/0 --policy shaky --viewer --out a.gif", "not both"),
        ("report RUN --out here", "--out is for --format html"),
        ("report RUN --format html --videos -1", "0 or more"),
        ("report RUN RUN", "named twice"),
    ],
)
def test_refusals_name_their_cause(run, tmp_path, monkeypatch, command, message):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "av", None)
    monkeypatch.delitem(sys.modules, "vlaprobe.h264", raising=False)
    result = cli(*(run.path if word == "RUN" else word for word in command.split()))
    assert result.exit_code == 2
    assert message in result.output
    assert not list(tmp_path.iterdir())


def test_a_page_replaces_an_earlier_report_and_no_other_page(run, tmp_path):
    for _ in range(2):
        page = vp.report(run).html(tmp_path, videos=0, paths=0)
    page.write_text("my home page")
    with pytest.raises(vp.InputError, match=r"index\.html would be overwritten"):
        vp.report(run).html(tmp_path)
    assert page.read_text() == "my home page"


def test_some_splits_of_a_run_give_the_figures_of_a_run_of_those_alone(tmp_path):
    held_out, options = ["paraphrase", "combination"], {"episodes": 6, "workers": 1, "progress": False}
    whole = vp.run("nb-joint", out=tmp_path / "whole", **options)
    alone = vp.run("nb-joint", out=tmp_path / "alone", split=held_out, **options)
    other = vp.run("keyword", out=tmp_path / "other", split=held_out, **options)
    assert vp.report(whole, split=held_out).table() == alone.table()
    assert len(whole.table()) == 3

    chosen = [f"--split={split}" for split in held_out]
    assert "NOT COMPARABLE" in cli("report", whole.path, other.path).stdout
    assert "NOT COMPARABLE" not in cli("report", whole.path, other.path, *chosen).stdout
    assert cli("compare", whole.path, other.path).exit_code == 1
    compared = cli("compare", whole.path, other.path, *chosen)
    assert (compared.exit_code, compared.stdout.strip()) == (0, str(vp.compare(alone, other)))
    page = vp.report(whole, split="combination").html(videos=0).read_text()
    assert "combination" in page
    assert "paraphrase" not in page

    with pytest.raises(vp.InputError, match="unknown split 'test'"):
        vp.report(whole, split="test")
    with pytest.raises(vp.InputError, match="other has no split train"):
        vp.compare(whole, other, split="train")


def test_what_goes_into_a_paper_marks_privileged_policies(run, tmp_path):
    outcomes, grounding, _ = vp.report(run).figures("svg", out=tmp_path)
    for figure in (outcomes, grounding):
        assert figure.read_text().count("(privileged)") == 2
        assert "shaky (privileged)" in figure.read_text()
    assert "truth: nb-joint; shaky." in vp.compare(run).report("md")
    (control,) = [line for line in run.report("latex").splitlines() if line.startswith(r"\caption{Control")]
    assert "Privileged" in control


def test_latex_headings_are_whole_words_where_they_fit(tmp_path):
    latex = vp.run("keyword", out=tmp_path, episodes=1, progress=False).report("latex")
    assert "& undetermined" in latex
    assert "temp{-}" not in latex
