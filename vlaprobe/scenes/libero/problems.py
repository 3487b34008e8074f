"""Reads a LIBERO problem's goal, and what else a policy could have chosen in its scene."""

import re
import zlib
from collections.abc import Mapping, Sequence
from typing import Any

from vlaprobe.core.task import PLACEMENTS, Goal
from vlaprobe.scenes.task_suite import TaskSpec

Condition = tuple[str, ...]
_DISHES = re.compile("plate|bowl$|ramekin|frypan")  # kinds of object that others are put on
_DOORS = re.compile("cabinet|microwave")  # kinds of fixture that must be open to take an object
_INSTRUCTION = re.compile("(pick|put|place|open|close|turn|push|stack)( [a-z]+)+")
# LIBERO's own 29 tasks whose name and text differ, as the checksums that `prompt` takes of the two.
# Their names are right, and are what published evaluations send.
_KNOWN_REWORDINGS = """
    1d70a95b 1d8d376e 2402e6ef 2c5747cd 2eb5b341 32a04b9f 37faab0e 4649db65 46f7aa82 5658b790
    57bf7583 6aaed30b 7122bc7b 7192576f 725e68cb 74e62600 75ca0a86 76745618 8a611b76 95c1a9a4
    c642dd4e cbd72771 cc08de78 dc8b5e40 e60133cb eb18edd8 f350b351 f579eab5 fe8925e6
"""


class BddlProblem:
    """A parsed BDDL file. Names are LIBERO's own, so look-alikes differ: akita_black_bowl_1 and _2."""

    def __init__(self, name: str, parsed: Mapping[str, Any]) -> None:
        self.name = name
        self.movable, self.fixed = (
            {one: kind for kind, names in parsed[key].items() for one in names}
            for key in ("objects", "fixtures")
        )
        self.owners: dict[str, str] = {region: entry["target"] for region, entry in parsed["regions"].items()}
        self.start: list[Condition] = list(map(tuple, parsed["initial_state"]))
        self.conditions: list[Condition] = list(map(tuple, parsed["goal_state"]))
        self._from_name = re.sub(r"^[A-Z_]+SCENE\d+_", "", name).replace("_", " ")
        self._from_file = " ".join(parsed.get("language_instruction", ())) or self._from_name

    @property
    def prompt(self) -> str:
        """The instruction: the file's name in LIBERO's own tasks, as published, or else the text in it."""
        checksum = zlib.crc32(f"{self._from_name}|{self._from_file}".encode())
        return self._from_name if f"{checksum:08x}" in _KNOWN_REWORDINGS else self._from_file

    @property
    def misleading_name(self) -> str | None:
        """The file's name, if it reads as another instruction, as where LIBERO-PRO has changed the goal."""
        differs = self._from_name != self.prompt and _INSTRUCTION.fullmatch(self._from_name)
        return self._from_name if differs else None

    @property
    def to_keep(self) -> list[Condition]:
        """The conditions that are no placement and hold from the start, such as a stove that is on."""
        return [one for one in self.conditions if one[0] not in PLACEMENTS and one in self.start]

    def task(self, instruction: str | None = None, conditions: Sequence[Condition] | None = None) -> TaskSpec:
        """Return the problem as a task, perhaps with another instruction or other conditions."""
        conditions = conditions or self.conditions
        wanted = [one for one in conditions if one not in self.to_keep]
        goal = tuple(Goal(*one[1:]) for one in wanted) if all(map(self._is_placement, wanted)) else ()
        targets, named = [one.object for one in goal], [one.destination for one in goal]
        dishes = [name for name in self.movable if self.is_dish(name) and name not in targets]
        regions = [region for region in self.owners if self._is_receptacle(region)]
        return TaskSpec(
            instruction=self.prompt if instruction is None else instruction,
            template=self.prompt,
            goal=goal,
            objects=tuple(name for name in self.movable if name in targets or not self.is_container(name)),
            destinations=tuple(dict.fromkeys([*dishes, *regions, *named])),
            source=self.name,
            conditions=tuple(conditions),
        )

    def is_container(self, name: str) -> bool:
        """Return whether it is a basket or a tray: free to move, but there to be filled."""
        return any(owner == name and "contain" in region for region, owner in self.owners.items())

    def is_dish(self, name: str) -> bool:
        """Return whether other objects are put on it."""
        return bool(_DISHES.search(self.movable.get(name, "")))

    def _is_placement(self, condition: Condition) -> bool:
        """Return whether a condition only asks for a move. A shut drawer would need opening too."""
        return condition[0] in PLACEMENTS and condition[1] in self.movable and not self._is_shut(condition[2])

    def _is_receptacle(self, region: str) -> bool:
        """Return whether a region can take an object. Those of the table or floor only mark starts."""
        kind = (self.movable | self.fixed).get(self.owners[region], "table")
        return not re.search("table$|floor$", kind) and not self._is_shut(region)

    def _is_shut(self, place: str) -> bool:
        owner = self.owners.get(place, place)
        inside = _DOORS.search(self.fixed.get(owner, "")) and place.endswith("_region")
        return bool(inside) and not {("open", place), ("open", owner)} & set(self.start)
