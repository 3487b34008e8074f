"""Words a row of metrics as findings. A claim is made only where a 95% interval supports it."""

from collections import Counter
from collections.abc import Iterator, Sequence

from vlaprobe.core.task import TRAINING_SPLIT
from vlaprobe.results.analysis.cells import ROLES
from vlaprobe.results.formatting import Row, due_key, percent, shortened
from vlaprobe.results.statistics import wilson

FAILURES = ("grounding", "planning", "control", "undetermined")
METHOD = (
    "A cause is named where its 95% interval holds most failures, and a fall where two intervals are apart. "
    "Both speak of these instructions, not of new templates."
)
_GOOD_CONTROL = 0.8
_FEWEST_CHOICES = 6  # below this, Wilson's bound would too often call a good chooser blind
_CAUSES = {
    "wrong_object": "get only the object wrong",
    "wrong_destination": "get only the destination wrong",
    "wrong_both": "get both the object and the destination wrong",
    "no_parse": "are instructions in which it found no goal",
    "unparsable_step": "write a step that is no skill",
    "impossible_step": "ask for a step that is impossible just then",
    "loop": "go round in a loop",
    "missing_step": "leave out a step",
    "missed_grasp": "are missed grasps",
    "missed_lid": "fail to slide a lid",
    "dropped": "drop the right object on the way",
    "misplaced": "put the right object down badly",
    "not_released": "never let go of the right object",
    "timeout": "run out of time",
    "idle": "never move the hand",
    "ambiguous": "move without showing a choice",
    "unattributable": "are of tasks, such as a knob or a drawer, whose failures cannot be attributed",
}
_OUTCOMES = {
    "grounding": "are of grounding: it did not choose the named goal",
    "planning": "are of planning: its plan could not reach the goal",
    "control": "are of control: the choices that it showed were right",
    "undetermined": "show no choice",
}


def with_findings(rows: Sequence[Row]) -> list[Row]:
    """Return the rows with `findings`. The first names the split, and the others read on from it."""
    trained = {row["policy"]: row for row in rows if row["split"] == TRAINING_SPLIT}
    return [row | {"findings": list(_findings(row, trained.get(row["policy"], row)))} for row in rows]


def _findings(row: Row, trained: Row) -> Iterator[Row]:
    unresolved = list(_unresolved(row))
    yield from unresolved
    if lead := _leading_cause(row, "Of the rest" if unresolved else f"On {row['split']}"):
        yield lead
        if lead["where"].get("outcome") == "control" and row["control_without_destination"]:
            text = (
                f"It showed no destination in {row['control_without_destination']} of its {row['control']} "
                "control failures, so those do not tell whether it knew where to go."
            )
            yield _finding("no_destination", text, outcome="control", destination_choice="none")
    if row["success_high"] < trained["success_low"] and row["success_rate"] is not None:
        was = trained["success_rate"]
        before = f"at least {percent(trained['success'] / trained['n'])}" if was is None else percent(was)
        text = f"Success falls to {percent(row['success_rate'])}%, from {before}% on {TRAINING_SPLIT}."
        yield _finding("falls", text)
    yield from _chance_level_choices(row)
    if row["wrong_goals_chosen"] and row["carried_out_low"] > _GOOD_CONTROL:
        count = f"{row['carried_out']} of {row['goals_chosen']}"
        yield _finding("good_hands", f"It carried out the goal it chose in {count}.", carried_out=True)


def _unresolved(row: Row) -> Iterator[Row]:
    """Yield findings of errors and missing episodes, on which every other number depends."""
    opening = f"On {row['split']}, "
    if row["error"]:
        commonest = row["error_kinds"][0]
        example = shortened(commonest["messages"][0]).rstrip(".")
        text = (
            f"{opening}{row['error']} of {row['n']} episodes are errors, not failures, so its rates are "
            f"unknown. The commonest kind, {commonest['n']} of them, is: {example}."
        )
        yield _finding("errors", text, outcome="error")
    if row["missing"]:
        text = f"{opening}{row['missing']} of {row['n']} episodes are missing, so its rates are unknown."
        yield _finding(
            "missing", f"{row['missing']} more are missing." if row["error"] else text, outcome="missing"
        )


def _finding(kind: str, text: str, **where: object) -> Row:
    """Return a finding. `where` picks out the episodes that show it, within its policy and split."""
    return {"kind": kind, "text": text, "where": where}


def _leading_cause(row: Row, opening: str) -> Row | None:
    """Name a cause only if it would lead with every error and missing episode a failure of another kind."""
    failures, unresolved = sum(row[outcome] for outcome in FAILURES), row["error"] + row["missing"]
    if not failures and unresolved:
        return None
    if not failures:
        text = f"{opening}, no episode failed: {row['success']} of {row['n']} succeeded."
        return _finding("no_failure", text, outcome="success")
    for kind, count, phrase, where in _explanations(row):
        if wilson(count, failures + unresolved)[0] > 0.5:
            share = f"all {count}" if count == failures else f"{count} of {failures}"
            return _finding(kind, f"{opening}, {share} failures {phrase}.", **where)
    counts = ", ".join(f"{row[outcome]} {outcome}" for outcome in FAILURES if row[outcome])
    text = f"{opening}, no cause is shown to lead among {failures} failure{'s' * (failures > 1)}: {counts}."
    return _finding("no_leading_cause", text, outcome=list(FAILURES))


def _explanations(row: Row) -> Iterator[tuple[str, int, str, Row]]:
    """Yield kinds of failure with their counts, the most specific first."""
    attractors: Counter[tuple[str, str]] = Counter()
    for entry in row["mix_ups"]:
        role, named, chosen = entry["role"], entry["named"], entry["chosen"]
        attractors[role, chosen] += entry["n"]
        where = {"outcome": "grounding", due_key(row, role): named, f"chosen_{role}": chosen}
        yield "mix_up", entry["n"], f"are {named} read as {chosen}", where
    for (role, chosen), count in attractors.most_common():
        where = {"outcome": "grounding", f"{role}_choice": "wrong", f"chosen_{role}": chosen}
        yield "lure", count, f"go for {chosen} when another {role} is named", where
    for outcome in FAILURES:
        for cause, count in row["causes"].get(outcome, {}).items():
            yield "cause", count, _CAUSES.get(cause, f"are {cause}"), {"outcome": outcome, "cause": cause}
    for outcome in FAILURES:
        yield "outcome", row[outcome], _OUTCOMES[outcome], {"outcome": outcome}


def _chance_level_choices(row: Row) -> Iterator[Row]:
    """Yield findings for choices whose accuracy is less than halfway from chance to always right."""
    for role in ROLES:
        chance = row[f"{role}_chance"]
        if chance == 1 or row[f"{role}_shown"] < _FEWEST_CHOICES or row[f"{role}_high"] >= (1 + chance) / 2:
            continue
        text = f"It chose the named {role} in only {row[f'{role}_right']} of {row[f'{role}_shown']}"
        text += f", where chance is {percent(chance)}%"
        if role == "object" and row["control"]:
            text += ", so its control failures may hide lucky choices"
        yield _finding("blind", f"{text}.", **{f"{role}_choice": "wrong"})
        for bias in row["bias"]:
            if bias["role"] != role or not bias["shown"]:
                continue
            if bias["low"] > (1 + max(bias["chance"], bias["named"] / bias["shown"])) / 2:
                count = f"{bias['taken']} of {bias['shown']}"
                yield _finding("bias", f"It went for the {bias['toward']} {role} in {count}.")
