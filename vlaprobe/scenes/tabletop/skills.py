"""The steps of a plan: how each is written, and when it can be carried out."""

import re
from typing import Literal, NamedTuple

from vlaprobe.scenes.symbolic_state import HAND, TABLE, TaskProgress
from vlaprobe.scenes.tabletop.scene import Scene

Verb = Literal["open", "close", "take", "put", "done"]
_PHRASES: dict[Verb, str] = {
    "open": "open (?P<target>.+)",
    "close": "(?:close|shut) (?P<target>.+)",
    "take": "(?:take|pick up) (?P<target>.+)",
    "put": "(?:put|place) it (?:in|on|into|onto) (?P<target>.+)",
    "done": "done(?P<target>)",
}


class Skill(NamedTuple):
    verb: Verb
    target: str = ""  # a box, an object, or where to put what is held


DONE = Skill("done")


class Attempt(NamedTuple):
    """What a planner asked for, as a trace records it."""

    text: str
    frame: int  # at which it began
    skill: Skill | None  # None if the text is no skill
    obstacle: str | None  # why nothing was done


def spoken(name: str) -> str:
    """Skills and captions call things by their keys in the scene: `red_cube` is the red cube."""
    return name.replace("_", " ")


def _plain(text: str) -> str:
    return " ".join(word for word in re.findall(r"[^\W_]+", text.casefold()) if word != "the")


class Skills:
    """Those of one scene."""

    def __init__(self, scene: Scene) -> None:
        self.scene, self._boxes = scene, scene.boxes
        self._names = {_plain(name): name for name in ["", TABLE, *scene.things, *scene.destinations]}
        every = [
            *(Skill("open", box) for box in self._boxes),
            *(Skill("close", box) for box in self._boxes),
            *(Skill("take", name) for name in scene.things),
            *(Skill("put", place) for place in [*scene.destinations, TABLE]),
            DONE,
        ]
        self.texts = {skill: self._text(skill) for skill in every}

    def parse(self, text: str) -> Skill | None:
        """Case, punctuation and `the` do not count."""
        for verb, phrase in _PHRASES.items():
            if (found := re.fullmatch(phrase, _plain(text))) and found["target"] in self._names:
                skill = Skill(verb, self._names[found["target"]])
                return skill if skill in self.texts else None
        return None

    def obstacle(self, skill: Skill, now: TaskProgress) -> str | None:
        """Why it is impossible, if it is."""
        verb, target = skill
        if verb == "done":
            return None
        if verb == "put":
            return self._against_putting(target, now)
        if now.held:
            return f"the hand holds {now.held}"
        if verb == "take":
            return f"{target} is not in view" if now.covered(now.places[target]) else None
        if now.lids[target] == ("open" if verb == "open" else "shut"):
            return f"{target} is {now.lids[target]} already"
        if verb == "open" and (other := self.in_the_way(target, now)):
            return f"the lid of {other} is in the way"
        return None

    def in_the_way(self, box: str, now: TaskProgress) -> str | None:
        """Another box whose lid has slid to where this one's would."""
        return next(
            (
                other
                for other, place in self._boxes.items()
                if other != box and now.lids[other] != "shut" and place.shares_lid_room(self._boxes[box])
            ),
            None,
        )

    def where(self, place: str) -> str:
        """As in "on the table"."""
        walled = place == HAND or (place != TABLE and self.scene.destinations[place].wall_height > 0)
        return f"{'in' if walled else 'on'} the {spoken(place)}"

    def _against_putting(self, place: str, now: TaskProgress) -> str | None:
        if not now.held:
            return "the hand is empty"
        if now.covered(place):
            return f"{place} is not open"
        holds = self.scene.table_holds if place == TABLE else self.scene.destinations[place].holds
        return f"{place} is full" if len(now.contents(place)) >= holds else None

    def _text(self, skill: Skill) -> str:
        if skill.verb == "put":
            return f"put it {self.where(skill.target)}"
        return f"{skill.verb} the {spoken(skill.target)}" if skill.target else skill.verb
