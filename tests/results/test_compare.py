import json

import numpy as np
import pytest
from scipy import stats
from support import cli
from synthetic_runs import CUBES, IDLE, chooses, made_up_run

import vlaprobe as vp
from vlaprobe.results.analysis import significance
from vlaprobe.results.analysis.cells import Cell
from vlaprobe.results.analysis.contrasts import policy_differences, split_gaps
from vlaprobe.results.statistics import holm

TRAIN = CUBES.templates["train"]


def fails_on(templates):
    return lambda episode: IDLE if episode.instruction.template in templates else chooses(episode)


def test_many_episodes_of_few_templates_support_no_claim(tmp_path):
    run = made_up_run(tmp_path, {"a": chooses, "b": fails_on(TRAIN[:3])}, {"train": 1080})
    (row,) = vp.compare(run).table()
    assert (row["only_first"], row["only_second"], row["templates_won"]) == (180, 0, 3)
    assert (row["episode_p"], row["template_p"]) == pytest.approx((2 / 2**180, 2 / 2**3), rel=1e-9, abs=0)
    assert (row["evidence"], row["better"]) == ("these_instructions", None)


def test_many_templates_do_whichever_policy_is_first(tmp_path):
    run = made_up_run(tmp_path, {"a": chooses, "b": fails_on(TRAIN[:9])}, {"train": 108})
    for order, difference in (("ab", 0.5), ("ba", -0.5)):
        (row,) = vp.compare(run, policies=list(order)).table()
        assert (row["difference"], row["template_p"], row["better"]) == (difference, 2 / 2**9, "a")


def test_gaps_are_paired_where_splits_share_templates(tmp_path):
    def judge(episode):
        forgets = episode.split == "combination" and episode.instruction.template in TRAIN[:8]
        return IDLE if forgets or "synonym" in episode.instruction.template else chooses(episode)

    wording, pairs, _ = vp.compare(made_up_run(tmp_path, {"p": judge})).gaps
    assert (pairs["second"], pairs["paired"], pairs["template_p"]) == ("combination", True, 2 / 2**8)
    assert (wording["second"], wording["paired"], wording["better"]) == ("paraphrase", False, "train")
    # All six failing templates fall among the twelve; only a sample of the arrangements is tried.
    assert wording["template_p"] == pytest.approx(stats.hypergeom.pmf(6, 30, 6, 12), rel=0.3)


def test_each_table_is_one_family_and_results_repeat(tmp_path):
    rng = np.random.default_rng(0)
    policies = {f"p{n}": lambda e, n=n: chooses(e, carried_out=rng.random() < n / 4) for n in (1, 2, 3)}
    result = vp.compare(made_up_run(tmp_path, policies))
    for family in (result.differences, result.gaps):
        assert len(family) == 9
        for p in ("episode_p", "template_p"):
            assert [row[f"{p}_holm"] for row in family] == holm([row[p] for row in family])
    printed = cli("compare", tmp_path, "--format", "json")
    assert (printed.exit_code, json.loads(printed.stdout)) == (0, result.table())


def test_grounding_tells_apart_policies_that_never_succeed(tmp_path):
    policies = {
        "listens": lambda e: chooses(e, place=None, carried_out=False),
        "deaf": lambda e: chooses(e, "red_cube", None, carried_out=False),
    }
    run = made_up_run(tmp_path, policies, {"train": 108})
    found = {m: vp.compare(run, measure=m).table()[0] for m in ("success", "object", "destination")}
    assert [row["evidence"] for row in found.values()] == ["none", "templates", "untested"]
    assert found["object"]["better"] == "listens"
    assert "destination grounding" in vp.compare(run, measure="destination").report()


def test_episodes_that_one_folder_lacks_count_against_it(tmp_path):
    old = made_up_run(tmp_path / "old", {"p": fails_on(TRAIN)}, {"train": 48})
    new = made_up_run(tmp_path / "new", {"p": chooses}, {"train": 54, "combination": 6})
    train, combination = vp.compare(old.path, new.path, policies="p").differences
    assert (train["first_n"], train["unresolved"], train["better"]) == (54, 6, f"p in {new.path}")
    assert (combination["evidence"], combination["unresolved"]) == ("incomplete", 6)


def test_refusals_name_their_cause(tmp_path):
    one = made_up_run(tmp_path / "one", {"a": chooses}, {"train": 6}).path
    other = made_up_run(tmp_path / "other", {"b": chooses}, {"train": 6}, seed=1).path
    third = made_up_run(tmp_path / "third", {"c": chooses}, {"train": 6}).path
    for arguments, cause in [
        ([one, other], "seed: was 0, is now 1"),
        ([one], "nothing to compare"),
        ([one, one], "named twice"),
        ([tmp_path], "not a run folder"),
        ([one, third, "--policy", "z"], "valid: a, c"),
        ([one, third, "--measure", "z"], "valid: success, object"),
    ]:
        result = cli("compare", *arguments)
        assert (result.exit_code, result.stdout) == (2, "")
        assert cause in result.stderr


def drawn_cell(rng, rates, episodes):
    numbers = np.repeat(np.arange(len(rates)), episodes)
    outcomes = np.where(rng.random(len(numbers)) < rates[numbers], "success", "control")
    return Cell({"outcome": outcomes, "template_number": numbers})


@pytest.mark.parametrize("runs", [200, pytest.param(4000, marks=pytest.mark.peers)])
@pytest.mark.parametrize("shape", [(2, 2), (0.4, 0.1)], ids=["graded", "nearly all or none"])
@pytest.mark.parametrize("contrast", ["policies", "shared templates", "other templates"])
def test_false_claims_when_templates_differ_and_the_sides_do_not(monkeypatch, contrast, shape, runs):
    monkeypatch.setattr(significance, "_PERMUTATIONS", 999)
    rng, rows = np.random.default_rng(0), []
    counts = {"policies": (12, 12), "shared templates": (18, 18), "other templates": (18, 12)}[contrast]
    for _ in range(runs):
        first, second = (drawn_cell(rng, rng.beta(*shape, count), 84) for count in counts)
        if contrast == "policies":
            rows += policy_differences({"a": {"paraphrase": first}, "b": {"paraphrase": second}}, "success")
        else:
            other = "combination" if contrast == "shared templates" else "paraphrase"
            rows += split_gaps({"a": {"train": first, other: second}}, CUBES, "success")
    claims = sum(row["better"] is not None for row in rows)
    by_episodes = sum(row["episode_p"] <= 0.05 for row in rows)
    print(f"{contrast}, {shape}: {claims / runs:.3f} by templates, {by_episodes / runs:.3f} by episodes")
    assert claims <= stats.binom.ppf(0.995, runs, 0.05)
    assert by_episodes > 0.4 * runs


def test_better_means_on_a_typical_template_and_not_on_average(monkeypatch):
    monkeypatch.setattr(significance, "_PERMUTATIONS", 999)
    rng, named = np.random.default_rng(0), []
    for _ in range(400):
        rates = {"brittle": (rng.random(12) < 0.9).astype(float), "even": np.full(12, 0.9)}
        cells = {label: {"paraphrase": drawn_cell(rng, rates[label], 84)} for label in rates}
        named.append(policy_differences(cells, "success")[0]["better"])
    print(f"brittle is named in {named.count('brittle') / len(named):.3f}")
    assert set(named) == {"brittle", None}
    # That is, in the suites that hold none of its failing templates.
    assert named.count("brittle") / len(named) == pytest.approx(0.9**12, abs=0.06)
