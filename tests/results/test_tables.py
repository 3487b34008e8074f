import csv
import io
import itertools
import json
import re
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from rich.cells import cell_len
from support import cli
from synthetic_runs import ERROR, IDLE, chooses, made_up_run

import vlaprobe as vp
from vlaprobe.results.tables.columns import count, make_table, ratio, value
from vlaprobe.results.tables.content import Table, interval, percent
from vlaprobe.results.tables.formats import render

AWKWARD = ["<script>alert(1)</script>", "a & b 50% x_y | z", "[red]_bold_[/red]", "=1+1", "-2", "@a", "+b"]
AWKWARD += [r"\input{x} $y$ #1 ~^ *z* `q`"]
LONG = "openvla:openvla/openvla-7b-finetuned-libero-spatial,dataset=bridge_orig,dtype=bfloat16,center_crop=1"


def mixed(episode):
    broken = ERROR | {"cause": "[ValueError] <b>50% & more</b> " * 9}
    planless = {"outcome": "planning", "cause": "no_plan"}
    return [chooses(episode), chooses(episode, "red_cube"), IDLE, broken, None, planless][
        episode.index % 7 % 6
    ]


@pytest.fixture(scope="module")
def awkward(tmp_path_factory):
    policies = dict.fromkeys(AWKWARD, chooses) | {LONG: mixed}
    return made_up_run(tmp_path_factory.mktemp("awkward"), policies)


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return made_up_run(tmp_path_factory.mktemp("plain"), {"mine": lambda e: chooses(e, "red_cube")})


def titles(text):
    return [table.splitlines()[0] for table in text.split("\n\n")]


def test_the_short_report_has_the_main_tables_and_details_adds_the_rest(plain):
    main = ["Outcomes", "Object grounding", "Destination grounding", "Control", "Causes"]
    assert titles(cli("report", plain.path).stdout) == [*main, "Held-out pairs", "Findings"]
    long = ["Objects named and chosen", "Destinations named and chosen", "By pair", "By word", "By template"]
    assert titles(cli("report", plain.path, "--details").stdout) == [
        *main,
        *long,
        "Bias toward places",
        "Findings",
    ]


def test_figures_stand_in_their_columns(plain):
    lines = [" ".join(line.split()) for line in plain.report().splitlines()]
    assert "train 108 36 33 25\u201343 25\u201345 72 0 0" in lines
    assert "train 36/108 33 25\u201343 25\u201345 0.00 33 50" in lines
    assert "red_cube left_zone 18/18 100 82\u2013100 82\u2013100 18/18 18/18" in lines
    assert "No episode is an error or missing." in lines


def test_errors_and_missing_episodes_get_columns_and_a_warning(awkward):
    result = cli("report", awkward.path, "--format", "md")
    assert result.exit_code == 1
    assert "| undetermined | error | missing |" in result.stdout
    assert "INCOMPLETE: 66 episodes" in result.stdout


def test_json_and_csv_have_one_record_for_each_policy_and_split(awkward):
    records = json.loads(awkward.report("json"))
    assert records == awkward.table()
    assert [record["policy"] for record in records[::3]] == [*AWKWARD, LONG]
    for details in (False, True):
        rows = list(csv.DictReader(io.StringIO(awkward.report("csv", details))))
        assert [row["policy"].removeprefix("'") for row in rows] == [record["policy"] for record in records]
        assert not any(cell.startswith(tuple("=+@")) or cell == "-2" for row in rows for cell in row.values())
        assert ("by_word" in rows[0]) == details


def test_the_terminal_shows_labels_as_typed_within_80_columns(awkward):
    for text in (cli("report", awkward.path, "--details").stdout, cli("compare", awkward.path).stdout):
        assert max(map(cell_len, text.splitlines())) <= 80
        assert all(label in text for label in AWKWARD)


def test_markdown_renders_labels_as_text(awkward):
    tokens = MarkdownIt("commonmark").enable("table").parse(awkward.report("md"))
    cells = [now for before, now in itertools.pairwise(tokens) if before.type == "td_open"]
    assert {part.type for cell in cells for part in cell.children} == {"text"}
    assert {"".join(part.content for part in cell.children) for cell in cells} >= set(AWKWARD)


@pytest.mark.peers
def test_latex_compiles_fits_its_pages_and_keeps_labels_as_text(awkward, tmp_path):
    body = awkward.report("latex", details=True) + "\n\n" + vp.compare(awkward).report("latex")
    (tmp_path / "t.tex").write_text(
        rf"\documentclass{{article}}\usepackage{{booktabs}}\begin{{document}}{body}\end{{document}}"
    )
    options = {"cwd": tmp_path, "capture_output": True, "text": True, "errors": "replace", "check": True}
    log = subprocess.run(
        ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "t.tex"], **options
    ).stdout
    assert not re.findall("Overfull.*|Float too large.*", log)
    text = subprocess.run(["pdftotext", "t.pdf", "-"], **options).stdout
    assert all(part in text for part in (AWKWARD[0], "a & b 50%", "| z", "[red]", "=1+1", r"\input{x}"))


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.text(max_size=200), st.text(max_size=200), st.lists(st.integers(0, 10**9), min_size=1, max_size=20))
def test_any_table_fits_the_terminal_and_loses_no_number(label, text, numbers):
    header = ["policy", "words", *["n"] * len(numbers)]
    shown = render([Table("Any", header, [[label, text, *map(str, numbers)]], [text])], [], "table")
    assert max(map(cell_len, shown.split("\n"))) <= 80
    assert not re.search(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", shown)
    assert set(map(str, numbers)) <= set(shown.split())


def test_columns_pair_each_heading_with_its_cell_and_its_episodes():
    whole = {"policy": "p", "split": "s", "n": 4, "success": 1, "rate": 0.25, "error": 0, "missing": 0}
    rows = [whole | {"where": {"template": "t"}}, whole | {"missing": 2}]
    won = count("won", "success", outcome="success")
    numbers = ["miss-\ning", value("won", "rate", percent), won, ratio("of", "success", "n")]
    table = make_table("T", rows, ["policy"], numbers, "A note.")
    assert table.header == ["policy", "miss-\ning", "won", "won", "of"]
    assert table.rows == [["p", "0", "25", "1", "1/4"], ["p", "2", "25", "1", "?"]]
    assert table.rows[0][3].where == {"policy": "p", "split": "s", "template": "t", "outcome": "success"}
    assert (table.text_columns, table.notes) == (1, ("A note.",))
    assert make_table("T", [], ["policy"], numbers).header == table.header


def test_rounding_never_claims_all_or_none():
    assert [percent(rate) for rate in (0, 0.001, 0.5, 0.999, 1, None)] == ["0", "<1", "50", ">99", "100", "-"]
    assert (interval(0.9997, 1), interval(0, 0.0003)) == ("99\u2013100", "0\u20131")


def test_a_report_imports_nothing_slow(plain):
    script = (
        "import sys, vlaprobe.cli as c; c.main(['report', sys.argv[1], '--details'], standalone_mode=False)"
    )
    script += "; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script, plain.path], text=True).split()
    assert not {"scipy", "mujoco", "numba", "torch", "matplotlib", "jinja2"} & set(modules)
