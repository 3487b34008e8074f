import json
import re
import struct
from pathlib import Path

import mujoco
import numpy as np
import pytest
from PIL import Image
from scipy.spatial import ConvexHull
from support import cli

import vlaprobe as vp
from vlaprobe.core.env import positions
from vlaprobe.scenes.robots.registry import ROBOTS

MANUAL = (Path(__file__).parents[3] / "docs/suites.md").read_text(encoding="utf-8")
KITCHEN = re.search(r"```toml\n(.*?)```", MANUAL, re.DOTALL)[1]
CAN = 'shape = "cylinder", size = [0.035, 0.035, 0.06]'
# A house in millimetres, far from its origin: 30 long, 50 wide and 40 to the ridge.
HOUSE = 100 + np.array(
    [[x, y, z] for x in (0, 30) for y in (0, 50) for z in (0, 30)] + [[15, 0, 40], [15, 50, 40]], float
)


def kitchen(folder, *edits):
    text = KITCHEN
    for old, new in zip(edits[::2], edits[1::2], strict=True):
        assert old in text
        text = text.replace(old, new)
    (file := folder / "kitchen.toml").write_text(text)
    return file


def save_mesh(file, points):
    hull = ConvexHull(points)
    faces = [
        face if np.cross(*(points[face[1:]] - points[face[0]])) @ plane[:3] > 0 else face[::-1]
        for face, plane in zip(hull.simplices, hull.equations, strict=True)
    ]
    if file.suffix == ".obj":
        lines = [f"v {x} {y} {z}" for x, y, z in points] + [f"f {a + 1} {b + 1} {c + 1}" for a, b, c in faces]
        file.write_text("\n".join(lines))
    else:
        triangles = b"".join(struct.pack("<12fH", 0, 0, 0, *points[face].ravel(), 0) for face in faces)
        file.write_bytes(bytes(80) + struct.pack("<I", len(faces)) + triangles)


@pytest.mark.parametrize("robot", ROBOTS)
def test_the_manuals_suite_passes_its_audit(tmp_path, robot):
    sheet = tmp_path / "sheet.png"
    result = cli(
        "suite", kitchen(tmp_path), "--robot", robot, "--episodes", 12, "--image", sheet, "--format", "json"
    )
    assert result.exit_code == 0
    assert [(row["split"], row["differs_in"], row["instructions"]) for row in json.loads(result.stdout)] == [
        ("train", [], 6),
        ("paraphrase", ["wording"], 3),
        ("combination", ["pairs"], 2),
        ("fruit", ["objects"], 2),
    ]
    assert np.asarray(Image.open(sheet)).std() > 20


@pytest.mark.parametrize(
    ("name", "points", "up"),
    [
        ("house.obj", HOUSE, "z"),
        ("house.STL", HOUSE, "z"),
        ("house.obj", HOUSE[:, [0, 2, 1]] * [1, 1, -1], "y"),
    ],
)
def test_a_mesh_is_scaled_grasped_and_kept_with_the_run(tmp_path, name, points, up):
    save_mesh(tmp_path / name, points)
    file = kitchen(tmp_path, CAN, f'mesh = "{name}", size = 0.05, up = "{up}"')
    vertices, _ = vp.load_suite(file).scene.objects["can"].triangles()
    np.testing.assert_allclose(
        np.unique(vertices.round(5), axis=0), np.unique((HOUSE - [115, 125, 120]) / 1000, axis=0), atol=1e-5
    )
    assert mujoco.MjModel.from_xml_string(vp.scene(file)).nmesh == 1
    vp.run(
        "oracle,state_intent=false",
        file,
        out=tmp_path / "run",
        split="combination",
        episodes=6,
        progress=False,
    )

    (tmp_path / name).unlink()
    run = vp.open(tmp_path / "run")
    assert {(one["outcome"], one["chosen_object"]) for one in run.episodes()} == {("success", "can")}
    trace, cameras = run.trace("combination/0"), run.cameras("combination")
    geoms = cameras.segment("main", (60, 80), positions(trace.joints, trace.object_poses))
    assert (geoms[0] == cameras.model.geom("can").id).any()


@pytest.mark.parametrize("heading", ["o roof", "g roof", "g", "usemtl tiles"])
def test_every_part_of_an_obj_file_is_read(tmp_path, heading):
    save_mesh(tmp_path / "house.obj", HOUSE)
    file = kitchen(tmp_path, CAN, 'mesh = "house.obj", size = 0.05')
    whole = vp.load_suite(file).scene.objects["can"].triangles()
    lines = (tmp_path / "house.obj").read_text().splitlines()
    (tmp_path / "house.obj").write_text("\n".join(["o walls", *lines[:-5], heading, *lines[-5:]]))
    np.testing.assert_equal(vp.load_suite(file).scene.objects["can"].triangles(), whole)


@pytest.mark.parametrize(
    "edit",
    [
        lambda text: text + "\nv 9e6 0 0",
        lambda text: text + "\nv 900 0 0\nl 1 -1",
        lambda text: (
            "v 900 0 0\n" + re.sub(r"(?<= )\d+(?= |$)", lambda n: str(int(n[0]) + 1), text, flags=re.M)
        ),
        lambda text: re.sub(r"(?<= )\d+(?= |$)", lambda n: str(int(n[0]) - len(HOUSE) - 1), text, flags=re.M),
        lambda text: "\ufeff" + text,
        lambda text: "\ufeffo house\n" + text,
        lambda text: text.replace("\n", "\r"),
        lambda text: text.replace("\nf ", " # a comment\r\nf \\\r\n"),
    ],
)
def test_unused_vertices_and_the_spelling_of_an_obj_file_change_nothing(tmp_path, edit):
    save_mesh(mesh := tmp_path / "house.obj", HOUSE.astype(float))
    file = kitchen(tmp_path, CAN, 'mesh = "house.obj", size = 0.05')
    plain = vp.load_suite(file).scene.objects["can"]
    mesh.write_bytes(edit(mesh.read_text()).encode())
    edited = vp.load_suite(file).scene.objects["can"]
    assert edited == plain
    assert edited.extents == pytest.approx(np.ptp(HOUSE, axis=0) / 1000)


@pytest.mark.parametrize(
    ("line", "message"),
    [("v 0,5 1,5 2,5", "line 1 of"), ("v 1 2", "line 1 of"), ("f 1 2 99", "not among its")],
)
def test_a_mistyped_obj_file_is_refused(tmp_path, line, message):
    save_mesh(mesh := tmp_path / "house.obj", HOUSE)
    mesh.write_text(f"{line}\n{mesh.read_text()}")
    with pytest.raises(vp.InputError, match=message):
        vp.load_suite(kitchen(tmp_path, CAN, 'mesh = "house.obj", size = 0.05'))


def test_vowel_signs_and_emoji_tell_instructions_apart_and_punctuation_does_not(tmp_path):
    rows = ["किला,red_cube", "केला,blue_cube", "🟥,red_cube", "🟦,blue_cube", "«Ça»,red_cube", "ça!,blue_cube"]
    (file := tmp_path / "a.csv").write_text(
        "instruction,object,destination\n" + "".join(f"{row},tray\n" for row in rows), encoding="utf-8"
    )
    assert [one["text"] for one in vp.suite(file, episodes=1).problems] == [
        "'ça!' means both red_cube to tray and blue_cube to tray"
    ]


def test_a_changed_mesh_does_not_resume_a_run(tmp_path):
    file = kitchen(tmp_path, CAN, 'mesh = "house.obj", size = 0.05')
    save_mesh(tmp_path / "house.obj", HOUSE)
    vp.run("oracle", file, out=tmp_path / "run", episodes=1, progress=False)
    save_mesh(tmp_path / "house.obj", HOUSE[:8])
    with pytest.raises(vp.InputError, match=r"can\.mesh\.vertices"):
        vp.run("oracle", file, out=tmp_path / "run", episodes=1, progress=False)


def test_an_object_that_is_wide_along_y_starts_in_the_hand_by_its_narrow_side(tmp_path):
    file = kitchen(tmp_path, "[0.06, 0.035, 0.02]", "[0.03, 0.08, 0.02]", "spacing = 0.09", "spacing = 0.11")
    probes = vp.probe("oracle", file, split="train", episodes=3, progress=False)
    assert [one["outcome"] for one in probes.episodes() if one["experiment"] == "held"] == ["success"] * 3


@pytest.mark.parametrize(
    ("old", "new", "kind", "message"),
    [
        (
            'train = { templates = "plain"',
            'train = { pairs = "all", templates = "plain"',
            "leak",
            "pair can to mat",
        ),
        ('synonym = "tin"', 'synonym = "red can"', "leak", "'red can' is held out for can"),
        (
            "reworded = [",
            'reworded = ["Put the {object} in the {destination}.", ',
            "leak",
            "a training template",
        ),
        ('"move the {object}', '"move the lime {object}', "leak", "'lime' is held out for lime"),
        (
            "[scene.destinations]",
            '[scene.clutter]\nx = { shape = "ball", size = 0.04, colour = [0.3, 0.7, 0.1] }\n'
            "[scene.destinations]",
            "leak",
            "lime is in training's scene, as x",
        ),
        (
            'targets = ["lime"]',
            "scene.layout = { x = [0.25, 0.33], y = [-0.09, 0.09], spacing = 0.09, yaw_degrees = 0 }",
            "leak",
            "may start where training's do",
        ),
        ('names = ["sponge"]', 'names = ["sponge", "Can"]', "ambiguous", "'can' names both can and sponge"),
        ('"move the {object} to', '"move it to', "ambiguous", "'move it to the box' means both"),
        (
            CAN + ", colour = [0.8, 0.1, 0.1]",
            "size = [0.06, 0.035, 0.02], colour = [0.9, 0.8, 0.1]",
            "ambiguous",
            "look the same",
        ),
        (
            '[splits]\ntrain = { templates = "plain" }',
            '[study]\ntemplates = "plain"\npairs = "all"\n[splits]',
            "leak",
            "pair can to mat",
        ),
        (
            "x = [0.2, 0.31]\ny = [-0.09, 0.09]\nspacing = 0.09",
            "x = [0.24, 0.26]\ny = [-0.01, 0.01]\nspacing = 0.01",
            "collision",
            "4 of 4 episodes, first in 0: can and sponge",
        ),
        ("[0.42, 0.0]", "[0.35, 0.0]", "collision", "box and "),
        ("[0.3, 0.19]", "[0.4, 0.1]", "ambiguous", "box and mat overlap"),
        ("[0.3, 0.19]", "[0.25, 0.05]", "ambiguous", "an object starts in mat"),
        ("[0.3, 0.19]", "[0.2, -0.22]", "hidden", "mat is not wholly in the main camera's view"),
        (
            "[0.42, 0.0], size = [0.1, 0.13], wall_height = 0.02",
            "[0.13, -0.07], size = [0.01, 0.2], wall_height = 0.25",
            "hidden",
            "more than half of sponge",
        ),
        (
            "[0.035, 0.035, 0.06]",
            "[0.08, 0.08, 0.03]",
            "unreachable",
            "can is 80 mm wide, and the widowx opens to 74",
        ),
        ("[0.42, 0.0]", "[0.6, 0.1]", "unreachable", r"box at \(0.6, 0.1\) is beyond"),
        (
            "size = [0.1, 0.13], wall_height = 0.02",
            "size = [0.01, 0.01], wall_height = 0.06",
            "unreachable",
            "the oracle fails",
        ),
    ],
)
def test_the_audit_finds_a_planted_problem(tmp_path, old, new, kind, message):
    problems = vp.suite(kitchen(tmp_path, old, new), episodes=4).problems
    assert any(one["kind"] == kind and re.search(message, one["text"]) for one in problems), problems


def test_a_problem_is_printed_and_exits_with_1(tmp_path):
    result = cli(
        "suite",
        kitchen(tmp_path, "[0.3, 0.19]", "[0.4, 0.1]"),
        "--episodes",
        1,
        "--image",
        tmp_path / "a.png",
    )
    assert result.exit_code == 1
    assert result.stdout.count("box and mat overlap") == 1


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"cylinder"', '"cone"', "'box', 'ball' or 'cylinder'"),
        ("[0.035, 0.035, 0.06]", "[0.035, 0.04, 0.06]", r"\[diameter, diameter, height\]"),
        ("[0.035, 0.035, 0.06]", "35", "sizes are in metres"),
        (CAN, 'mesh = "absent.obj", size = 0.05', "absent.obj is not an OBJ or STL file"),
        (CAN, 'mesh = "broken.obj", size = 0.05', "can.mesh: .*vertices"),
        (', synonym = "tin"', "", "needs a synonym for 'can'"),
        ('lime = { names = ["lime"] }', "", r"split 'fruit': \[words\] has no entry for 'lime'"),
        ('targets = ["lime"]', 'targets = ["can"]', "unknown target 'can'; valid: lime, sponge"),
        (
            'targets = ["lime"]',
            'relations = [{ kind = "leftmost", words = "left one" }]',
            'one of kind "not"',
        ),
        (
            'targets = ["lime"]',
            'instructions = [{ text = "a", object = "lime", destination = "box" }]',
            "either templates or",
        ),
        (
            'train = { templates = "plain"',
            'train = { scene.robot = "panda", templates = "plain"',
            "other splits may change",
        ),
        ("size = 0.04", "size = 0.0001", "each side from 0.001"),
        ("move the {object}", "move the {object:d}", "write the slot as {object}"),
        ("move the {object}", "move the {object!r}", "write the slot as {object}"),
        ("move the {object}", "move { the {object}", "template 'move { the"),
        ('["sponge"]', '[" "]', "words.sponge.names.0: it is blank"),
        ('synonym = "tin"', 'synonym = "tin", keywords = [""]', "keywords.0: it is blank"),
        ("x = [0.2, 0.31]", "x = [0.31, 0.2]", r"\[least, greatest\]"),
        ("spacing = 0.09", "spacing = 0.9", "cannot place 2 objects"),
        ("sponge", "hand", "'hand' is the name of a part"),
        ("sponge", "mat", "Cannot overwrite|more than one of"),
    ],
)
def test_a_bad_suite_is_refused_before_anything_is_written(tmp_path, old, new, message):
    (tmp_path / "broken.obj").write_text("no mesh")
    with pytest.raises(vp.InputError, match=message):
        vp.run("oracle", kitchen(tmp_path, old, new), out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_name_that_only_starts_with_a_tilde_is_a_file_here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_mesh(tmp_path / "~$house.obj", HOUSE)
    kitchen(tmp_path, CAN, 'mesh = "~$house.obj", size = 0.05').rename("~$kitchen.toml")
    run = vp.run("oracle", "~$kitchen.toml", out="run", split="train", episodes=1, progress=False)
    assert vp.replay(run, "train/0", out="~$draft.png", width=64).is_file()
    assert vp.report(run).html("~$draft", videos=0).is_file()
