"""What the scene can tell about any situation: the next skill of an expert, and a true caption.

Neither uses what a lid has always hidden, so both can be learnt from pictures.
"""

from vlaprobe.scenes.symbolic_state import HAND, TABLE, TaskProgress
from vlaprobe.scenes.tabletop.skills import DONE, Skill, Skills, spoken


def next_skill(skills: Skills, now: TaskProgress) -> Skill:
    """It searches the boxes in the scene's order, and takes whichever due object it sees first."""
    if now.held:
        return _put(skills, now, now.held)
    if strays := [name for name in now.strays if not now.covered(now.places[name])]:
        return Skill("take", strays[0])
    for thing, destination in now.due:
        if not now.covered(place := now.places[thing]):
            # A full hand opens nothing, and opening the destination may mean shutting the object in.
            first_open = now.covered(destination) and place not in now.lids
            return _open(skills, now, destination) if first_open else Skill("take", thing)
    if now.due:
        return _open(skills, now, _box_to_search(now))
    if strays := [name for name in now.strays if now.places[name] in now.searched]:
        return _open(skills, now, now.places[strays[0]])
    return Skill("close", now.unshut[0]) if now.unshut else DONE


def _put(skills: Skills, now: TaskProgress, held: str) -> Skill:
    """Where it is due, or else wherever it does no harm."""
    places = [step.destination for step in now.due if step.object == held]
    uncovered = [place for place in skills.scene.destinations if place not in now.lids]
    if held in now.task.objects:
        places += [*uncovered, TABLE]
    else:
        places += [place for place in [*now.lids, TABLE, *uncovered] if place not in now.task.destinations]
    puts = (Skill("put", place) for place in [*places, *now.lids, *uncovered])
    return next((skill for skill in puts if not skills.obstacle(skill, now)), DONE)


def _box_to_search(now: TaskProgress) -> str:
    """One in which a due object was seen, or else the next. Nobody asks for a thing to be put where it is."""
    seen = [now.places[step.object] for step in now.due if now.places[step.object] in now.searched]
    unseen = [box for box in now.lids if box not in now.searched]
    return [*seen, *sorted(unseen, key=lambda box: box in now.task.destinations)][0]


def _open(skills: Skills, now: TaskProgress, box: str) -> Skill:
    other = skills.in_the_way(box, now)
    return Skill("close", other) if other else Skill("open", box)


def caption(skills: Skills, now: TaskProgress) -> str:
    """What one picture shows: the lids, the hand, and each object in view."""
    parts = [f"the {spoken(box)} is {state}" for box, state in now.lids.items() if state != "shut"]
    if now.lids and not parts:
        parts = ["the boxes are closed"]
    for place in [HAND, *skills.scene.destinations, TABLE]:
        names = [f"the {spoken(name)}" for name in now.contents(place)]
        if names and not now.covered(place):
            parts.append(f"{' and '.join(names)} {'are' if names[1:] else 'is'} {skills.where(place)}")
        elif place == HAND:
            parts.append("the hand is empty")
    return ", ".join(parts)
