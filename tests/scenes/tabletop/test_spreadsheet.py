import csv
import io
import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support import Acts, cli, stay

import vlaprobe as vp

CLEAN = """instruction,object,destination,split
Put the red cube in the tray,red_cube,tray,plain
"Blue one, left zone; please",blue_cube,left_zone,terse
move the green block to the right zone,green_cube,right_zone,plain
"""


def load(tmp_path, content):
    file = tmp_path / "tasks.csv"
    file.write_bytes(content if isinstance(content, bytes) else content.encode())
    return vp.load_suite(file)


def saved(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(rows)
    return text.getvalue()


ROWS = list(csv.reader(io.StringIO(CLEAN)))


def test_rows_become_splits_in_the_files_order(tmp_path):
    said = load(tmp_path, CLEAN).instructions()
    assert {split: [(one.text, *one.goal) for one in listed] for split, listed in said.items()} == {
        "plain": [tuple(ROWS[1][:3]), tuple(ROWS[3][:3])],
        "terse": [tuple(ROWS[2][:3])],
    }


@pytest.mark.parametrize(
    "content",
    [
        saved(ROWS, delimiter=";"),
        saved(ROWS, delimiter="\t"),
        saved(ROWS, quoting=csv.QUOTE_ALL),
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "\n,,,\n\n"),
        CLEAN.replace("instruction,object", "Instruction , OBJECT"),
        CLEAN.replace("red_cube", " Red Cube ")
        .replace("left_zone", "LEFT-ZONE")
        .replace("zone,plain", "zone,Plain "),
        saved([["id", *row[::-1], "a note"] for row in ROWS]),
        "Tasks: an instruction, an object and a destination each\n\n" + CLEAN,
        CLEAN.replace("zone,plain", "zone,plain.").replace("red_cube", "\uff52ed\xa0cube"),
        "sep=;\n" + saved(ROWS, delimiter=";"),
        saved([*ROWS[:2], ROWS[0], *ROWS[2:]]),
        saved([ROWS[0], *([*row, "", ""] for row in ROWS[1:])]),
    ],
)
def test_a_file_as_spreadsheets_save_it_is_the_clean_suite(tmp_path, content):
    assert load(tmp_path, content) == load(tmp_path, CLEAN)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (
            CLEAN.replace("green_cube", "lime"),
            "line 4: unknown object 'lime'; valid: red_cube, green_cube, blue_cube",
        ),
        ("Title\n\n" + CLEAN.replace(",tray,", ",bin,"), "line 4: unknown destination 'bin'; valid: tray"),
        (CLEAN.replace('"', ""), "line 3: there are 5 cells, .* put it in double quotes"),
        (CLEAN.replace('please"', "please"), "line 3: .*quotation marks"),
        (CLEAN.replace("Put the red cube in the tray", " "), "line 2: the instruction is empty"),
        (CLEAN.replace(",terse", ""), "line 3: the split is empty"),
        (CLEAN.replace(",object,", ",target,"), "line 1 has no column 'object'"),
        (CLEAN.replace("split", "Object"), "line 1: there are two columns named 'object'"),
        (CLEAN.replace("terse", "a/b"), "without '/'"),
        (CLEAN.splitlines()[0], "no instructions below the header"),
        ("", "there is no header"),
        pytest.param("object" + "x" * 200_000, "there is no header", id="one huge line"),
        (CLEAN.encode("utf-16"), "CSV UTF-8"),
        (
            "instruction,object,destination\r\na,red_cube,tray\r\nÉ,red_cube,tray".encode("cp1252"),
            "line 3 is",
        ),
    ],
)
def test_an_unclear_file_is_refused_with_the_line_and_the_cause(tmp_path, content, message):
    with pytest.raises(vp.InputError, match=f"tasks.csv: .*{message}"):
        load(tmp_path, content)


@settings(
    derandomize=True,
    max_examples=60,
    deadline=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(
    st.text(st.characters(codec="utf-8", exclude_characters="\r"), min_size=1).filter(str.strip),
    st.sampled_from(",;\t"),
)
def test_any_text_is_kept(tmp_path, text, delimiter):
    suite = load(tmp_path, saved([ROWS[0][:3], [text, "red_cube", "tray"]], delimiter=delimiter))
    assert [one.text for one in suite.instructions()["test"]] == [text]


def test_instructions_reach_the_policy_and_the_results_exactly_as_typed(tmp_path):
    texts, heard = ["  PUT  the {object} in 100% ", 'say "rouge" — 红色', "NA", "007", "=1+1\n[bold]"], []
    suite = load(tmp_path, saved([ROWS[0][:3], *([text, "red_cube", "tray"] for text in texts)]))
    policy = Acts(lambda obs: heard.extend(obs.instruction) or stay(obs))
    vp.run(policy, suite, out=tmp_path / "run", max_steps=1, workers=1, progress=False)
    assert heard == texts
    assert [
        json.loads(line)["instruction"] for line in cli("episodes", tmp_path / "run").stdout.splitlines()
    ] == texts
    assert "[bold]" in cli("report", tmp_path / "run", "--details").stdout


def test_baselines_study_the_files_train_rows_or_else_those_of_cubes(tmp_path):
    assert load(tmp_path, CLEAN).training() == vp.load_suite("cubes").training()
    own = load(tmp_path, CLEAN.replace("plain", "Train"))
    assert [one.text for one in own.training().instructions] == [ROWS[1][0], ROWS[3][0]]


def test_every_command_takes_a_spreadsheet(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    load(tmp_path, CLEAN)
    result = cli("run", "keyword", "nb-factored", "--suite", "tasks.csv", "--out", "run", "--format", "json")
    assert [row["success"] for row in json.loads(result.stdout)] == [2, 1, 2, 1]
    for arguments in ("parse keyword --suite", "probe keyword --episodes 2 --suite", "suite --episodes 2"):
        assert cli(*arguments.split(), "tasks.csv").exit_code == 0
    assert cli("compare", "run").exit_code == 0


def test_the_audit_finds_repeated_contradictory_and_mislabelled_rows(tmp_path):
    rows = [
        ["Put the red cube in the tray.", "red_cube", "tray", "train"],
        ["put the red cube in the tray", "red_cube", "tray", "test"],
        ["tidy up", "red_cube", "tray", "test"],
        ["Tidy up!", "blue_cube", "tray", "test"],
        ["green block to the left zone", "green_cube", "right_zone", "test"],
        ["not the red one, to the tray", "green_cube", "tray", "test"],
    ]
    assert [
        one["text"] for one in vp.suite(load(tmp_path, saved([ROWS[0], *rows])), episodes=2).problems
    ] == [
        "'put the red cube in the tray' is a training instruction",
        "'green block to the left zone' names left_zone, and is labelled right_zone",
        "'Tidy up!' means both red_cube to tray and blue_cube to tray",
    ]
