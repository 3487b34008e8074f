"""No rate and no claim rests on leaving errors or missing episodes out."""

import random

import pytest
from support import cli
from synthetic_runs import ERROR, IDLE, chooses, made_up_run

import vlaprobe as vp
from vlaprobe.results.analysis.error_kinds import error_kinds

MEASURES = ("success", "object", "destination", "carried_out")


def succeeds(share, seed, otherwise=IDLE):
    return lambda e: (
        chooses(e) if random.Random(f"{seed} {e.split} {e.index}").random() < share else otherwise
    )


@pytest.mark.parametrize("lost", [None, ERROR], ids=["killed early", "raises"])
def test_a_policy_whose_failures_have_no_result_does_not_win(tmp_path, lost):
    run = made_up_run(tmp_path, {"a": succeeds(0.5, 0, lost), "b": succeeds(0.5, 1)}, {"train": 108})
    row = run.table()[0]
    assert [row[f"{measure}_rate"] for measure in MEASURES] == [None] * 4
    assert (row["object_score"], row["bias"]) == (None, [])
    assert all(row[f"{measure}_low"] < 0.5 and row[f"{measure}_high"] == 1 for measure in MEASURES)
    assert [finding["kind"] for finding in row["findings"]] == ["errors" if lost else "missing"]
    for measure in MEASURES:
        (test,) = vp.compare(run, measure=measure).table()
        assert (test["better"], test["first_rate"], test["evidence"]) == (None, None, "incomplete")
    assert cli("compare", tmp_path).exit_code == 1
    for text in (run.summary(), run.report(details=True)):
        assert text.startswith("INCOMPLETE")
        assert f"{row['success']}/{row['success']}" not in text
    page = vp.report(run).html(videos=0, paths=0).read_text()
    assert "does better" not in page
    assert "no episode failed" not in page


def test_a_difference_that_holds_however_they_end_is_still_named(tmp_path):
    policies = {"a": lambda e: ERROR if e.index < 3 else chooses(e), "b": succeeds(0.2, 0)}
    run = made_up_run(tmp_path, policies, {"train": 108})
    assert vp.compare(run).table()[0]["better"] == "a"
    claim = "a does better than b (%d%%), however the episodes without a result would end."
    assert (
        claim % round(100 * run.table()[1]["success_rate"])
        in vp.report(run).html(videos=0, paths=0).read_text()
    )


@pytest.mark.parametrize("seed", range(6))
def test_whatever_a_partial_run_claims_the_finished_run_claims_too(tmp_path, seed):
    rng = random.Random(seed)
    dropped = {"outcome": "control", "cause": "dropped"}
    whole = {"a": succeeds(rng.random(), seed), "b": succeeds(rng.random(), -seed - 1, dropped)}
    share = rng.choice([0.03, 0.1, 0.6])

    def without_some_failures(judge):
        return lambda e: None if judge(e)["outcome"] != "success" and rng.random() < share else judge(e)

    plan = {"train": 108, "combination": 54}
    finished = made_up_run(tmp_path / "finished", whole, plan)
    partial = made_up_run(tmp_path / "partial", {k: without_some_failures(v) for k, v in whole.items()}, plan)
    for early, late in zip(vp.compare(partial).table(), vp.compare(finished).table(), strict=True):
        assert early["better"] in (None, late["better"])
    for early, late in zip(partial.table(), finished.table(), strict=True):
        assert early["success_low"] <= late["success_low"] <= late["success_high"] <= early["success_high"]
        kinds = {one["kind"] for one in early["findings"]} - {"missing", "no_leading_cause", "outcome"}
        assert kinds <= {one["kind"] for one in late["findings"]}


def test_a_cause_does_not_lead_while_the_errors_could_outnumber_it(tmp_path):
    run = made_up_run(tmp_path, {"a": lambda e: IDLE if e.index < 30 else ERROR}, {"train": 108})
    assert [one["kind"] for one in run.table()[0]["findings"]] == ["errors", "no_leading_cause"]


def test_missed_grasps_do_not_vouch_for_a_destination_that_was_never_shown(tmp_path):
    run = made_up_run(
        tmp_path,
        {"a": lambda e: chooses(e, place=None, carried_out=False) | {"cause": "missed_grasp"}},
        {"train": 36},
    )
    assert [one["text"] for one in run.table()[0]["findings"]] == [
        "On train, all 36 failures are missed grasps.",
        "It showed no destination in 36 of its 36 control failures, so those do not tell whether it knew "
        "where to go.",
    ]


@pytest.mark.parametrize(
    "varying",
    [
        lambda e: f"RuntimeError: tried to allocate {e.index}.5 MiB at 0x{e.index:x}f",
        lambda e: f"RuntimeError: cannot read {e.instruction.text}",
        lambda e: f"KeyError: '{'x' * e.index}'",
        lambda e: f"OSError: no file /tmp/{'y' * e.index}/frame.png",
    ],
)
def test_the_commonest_error_is_found_by_kind(tmp_path, varying):
    def judge(episode):
        return ERROR if episode.index < 13 else {"outcome": "error", "cause": varying(episode)}

    run = made_up_run(tmp_path, {"a": judge}, {"train": 45})
    (row,) = run.table()
    assert [kind["n"] for kind in row["error_kinds"]] == [32, 13]
    assert "32 of them" in row["findings"][0]["text"]
    assert "out of memory" not in run.report()


def test_other_exceptions_and_other_words_are_other_kinds():
    messages = ["KeyError: 'a'", "ValueError: 'a'", "ValueError: too big", "ValueError: too small"]
    assert len(error_kinds(messages, [])) == 4


class Fussy(vp.Parser):
    """Takes the named cube where the tray is named, and otherwise raises."""

    def parse(self, text):
        assert "tray" in text or not text.count(" "), "no tray"
        return vp.Goal(next((f"{c}_cube" for c in ("red", "green") if c in text), "blue_cube"), "tray")


def test_a_probe_makes_no_claim_from_the_pairs_that_happened_to_finish():
    probes = vp.probe(Fussy(), split="train", episodes=54, max_steps=1, progress=False)
    (pairs,) = (r for r in probes.table() if r["measure"] == "minimal_pairs" and r["word"] == "object")
    assert pairs["followed"] == pairs["shown"] >= 12
    assert (pairs["follow_rate"], pairs["follow_rate_low"] < 0.4, probes.findings) == (None, True, [])


def test_probe_findings_name_their_splits_and_follow_the_split_option(tmp_path):
    options = {"out": tmp_path, "episodes": 18, "max_steps": 1, "progress": False}
    vp.run("keyword", **options)
    measured_on = {finding.splits for finding in vp.probe("keyword", **options).findings}
    assert measured_on == {("train",), ("train", "paraphrase", "combination")}
    page = vp.report(tmp_path, split="combination").html(videos=0, paths=0).read_text()
    assert "On combination, its choice responds" in page
    assert "On train" not in page
    one_split = vp.probe("keyword", split="combination", **options)
    assert {finding.splits for finding in one_split.findings} == {("combination",)}
    assert {row["split"] for row in one_split.episodes()} == {"combination"}
