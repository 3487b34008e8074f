"""Defines a planner's skills: how each is written, and when it can be executed."""

import re

from vlaprobe.core.trace import Skill
from vlaprobe.scenes.symbolic_state import DONE, HAND, TABLE, TaskProgress
from vlaprobe.scenes.tabletop.scene import Scene

_PHRASES = {
    "open": "open (?P<target>.+)",
    "close": "(?:close|shut) (?P<target>.+)",
    "take": "(?:take|pick up) (?P<target>.+)",
    "put": "(?:put|place) it (?:in|on|into|onto) (?P<target>.+)",
    "done": "done(?P<target>)",
}


def spoken(name: str) -> str:
    """Return the words by which skills and captions call an entity: `red_cube` is the red cube."""
    return name.replace("_", " ")


def _plain(text: str) -> str:
    return " ".join(word for word in re.findall(r"[^\W_]+", text.casefold()) if word != "the")


class Skills:
    """The skills of one scene, and the rules for when each is possible."""

    def __init__(self, scene: Scene) -> None:
        self.scene, self._boxes = scene, scene.boxes
        self._names = {_plain(name): name for name in ["", TABLE, *scene.movables, *scene.destinations]}
        every = [
            *(Skill("open", box) for box in self._boxes),
            *(Skill("close", box) for box in self._boxes),
            *(Skill("take", name) for name in scene.movables),
            *(Skill("put", place) for place in [*scene.destinations, TABLE]),
            DONE,
        ]
        self.texts = {skill: self._text(skill) for skill in every}

    def parse(self, text: str) -> Skill | None:
        """Return the skill that a text names, if any. Case, punctuation and `the` do not count."""
        for verb, phrase in _PHRASES.items():
            if (found := re.fullmatch(phrase, _plain(text))) and found["target"] in self._names:
                skill = Skill(verb, self._names[found["target"]])
                return skill if skill in self.texts else None
        return None

    def obstacle(self, skill: Skill, now: TaskProgress) -> str | None:
        """Return why a skill is impossible now, if it is."""
        verb, target = skill
        if verb == "done":
            return None
        if verb == "put":
            return self._put_obstacle(target, now)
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
        """Return another box whose lid has slid to where this one's would."""
        return next(
            (
                other
                for other, place in self._boxes.items()
                if other != box and now.lids[other] != "shut" and place.shares_lid_room(self._boxes[box])
            ),
            None,
        )

    def where(self, place: str) -> str:
        """Return a place with its preposition, as in "on the table"."""
        walled = place == HAND or (place != TABLE and self.scene.destinations[place].wall_height > 0)
        return f"{'in' if walled else 'on'} the {spoken(place)}"

    def _put_obstacle(self, place: str, now: TaskProgress) -> str | None:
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
