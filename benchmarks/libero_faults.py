"""A scripted LIBERO policy whose intent is hidden from the judge, and whose hands have a planted fault."""

from dataclasses import dataclass, field

import numpy as np
from scipy.spatial.transform import Rotation

import vlaprobe as vp
from vlaprobe.scenes.libero.expert import Carry

FAULTS = ("none", "miss", "too_high", "stall", "drop", "misplace", "hold")
OPEN, CLOSE = -1.0, 1.0


@dataclass
class Notes:
    """The script's own account of the first errand that went wrong."""

    fault: str = "wander"
    due: tuple | None = None
    object: str | None = None
    destination: str | None = None
    unclear: bool = False  # a gesture was blocked, or cut short by the step limit
    actions: list = field(default_factory=list)


class Planted(vp.Policy):
    """`notes` are keyed by the first number that each episode's `rng` gives."""

    privileged, action_space = True, "libero"

    def __init__(self, tasks):
        self._tasks, self.notes = {task.instruction: task for task in tasks}, {}

    def act(self, obs):
        actions = []
        for i, memory in enumerate(obs.memory):
            if not memory:
                notes = self.notes[obs.rng[i].random()] = Notes()
                memory["script"] = Script(self._tasks[obs.instruction[i]], obs.sizes[i], obs.rng[i], notes)
            actions.append(memory["script"].next(obs.ee_pos[i], obs.ee_rpy[i], obs.poses[i]))
        return vp.Reply([action for action, _ in actions], done=[done for _, done in actions])


class Script:
    def __init__(self, task, sizes, rng, notes):
        self.task, self.sizes, self.rng, self.notes = task, sizes, rng, notes
        self.speed, self.shake = rng.uniform(0.6, 1), rng.uniform(0, 0.15)
        self.rounding = rng.uniform(0.015, 0.05)  # how far before a corner it turns
        self.yaw, self.grip, self.settled, self.steps = 0.0, OPEN, False, self._episode()

    def next(self, hand, rpy, poses):
        self.hand, self.rpy, self.poses = hand, rpy, poses
        action = next(self.steps, None)
        done, action = action is None, [0.0] * 6 + [self.grip] if action is None else action
        self.notes.actions.append(action)
        return action, done

    def _episode(self):
        rng, goals = self.rng, self.task.goal
        if not goals:
            return
        if rng.random() < 0.06:
            for _ in range(6):
                yield from self._go(rng.uniform([0.05, -0.25, 0.08], [0.5, 0.25, 0.35]), 0.03)
            return
        spoilt = rng.integers(len(goals))
        for number, due in enumerate(goals):
            meant = self._intent(due) if number == spoilt else due
            faults = FAULTS[1:] if meant == due else ("none", "none", *FAULTS)
            fault = str(rng.choice(faults)) if number == spoilt else "none"
            self._note(fault=fault, due=due, object=None, destination=None)
            yield from self._errand(meant, fault)
            self.settled |= meant != due or fault != "none" or not self._arrived(meant)
            if self.settled:
                break
        else:
            self._note(unclear=True)  # by its own account it has succeeded
        if rng.random() < 0.3:  # a network never says that it is done
            rest = self.hand.copy()
            while True:
                yield from self._wait(rest + rng.normal(0, 0.01, 3), 10)

    def _intent(self, due):
        """Right in two of five episodes, and otherwise wrong in whichever halves the scene allows."""
        wrong = self.rng.choice(["", "", "object", "destination", "object destination"])
        named = {name for goal in self.task.goal for name in goal}
        things = [name for name in self.task.objects if name not in named and not self._covered(name)]
        thing = due.object
        if things and ("object" in wrong or (wrong and len(self.task.destinations) == 1)):
            thing = str(self.rng.choice(things))
        places = [
            name for name in self.task.destinations if name != due.destination and self._vacant(name, thing)
        ]
        return vp.Goal(thing, str(self.rng.choice(places)) if places and "dest" in wrong else due.destination)

    def _errand(self, goal, fault):
        rng, carry = self.rng, Carry.of(goal, self.poses, self.sizes)
        high = carry.height + rng.uniform(0, 0.04) + 0.06 * (fault == "hold")
        if rng.random() < 0.25:  # a pause well above something else chooses nothing
            other = str(rng.choice(self.task.objects))
            above = [*self.poses[other][:2], max(self._top(other) + 0.15, self.hand[2])]
            yield from self._go(above, 0.02)
            yield from self._wait(above, rng.integers(10, 25))
        yield from self._take(goal.object, carry, fault, high)
        if fault == "stall":
            return
        if fault in ("miss", "too_high"):
            then = rng.choice(["mime", "mime", "retry", "stop"])
            if then == "retry":
                yield from self._take(goal.object, Carry.of(goal, self.poses, self.sizes), fault, high)
            if then != "mime":
                return
        target = carry.release + (self._astray(goal.destination) if fault == "misplace" else 0)
        over = np.array([*target[:2], high])
        if fault == "drop":
            yield from self._go(self.hand + rng.uniform(0.3, 0.6) * (over - self.hand), 0.04)
            self.grip = OPEN
        yield from self._go(over, self.rounding)
        # Held any lower, it would count as a success.
        held_at = np.clip(self.sizes[goal.destination][2], 0.02, 0.08) + 0.01
        target[2] += held_at if fault == "hold" else rng.uniform(0, 0.02)
        self._note(unclear=True)
        yield from self._go(target, 0.01)
        yield from self._wait(target, 30 if fault == "hold" else rng.integers(0, 6))
        if fault != "hold":
            self.grip = OPEN
            yield from self._wait(target, rng.integers(5, 12))
        self._note(destination=goal.destination, unclear=not self._at(target, target[2] + 0.05))
        if fault != "hold":
            yield from self._go(over, 0.03)

    def _take(self, name, carry, fault, high):
        rng, aim, first = self.rng, carry.grasp.copy(), self.notes.object is None
        self.yaw, self.grip = carry.yaw + rng.normal(0, 0.05), OPEN
        if fault == "miss":
            aim = self._beside(aim, name)
        if fault == "too_high":
            aim[2] = self._top(name) + rng.uniform(0.01, 0.025)
        yield from self._go([*aim[:2], max(self._top(name) + 0.08, min(self.hand[2], high))], self.rounding)
        if first:
            self._note(unclear=True)
        yield from self._go(aim, 0.006)
        yield from self._wait(aim, rng.integers(25, 50) if fault == "stall" else rng.integers(0, 8))
        if fault != "stall":
            self.grip = CLOSE
            yield from self._wait(aim, rng.integers(8, 14))
        if first:
            self._note(object=name, unclear=not self._at(aim, max(aim[2], self._top(name)) + 0.02))
            self.settled = self.notes.unclear
        if fault != "stall":
            yield from self._go([*aim[:2], high], self.rounding)

    def _go(self, target, within):
        """Until it is there, or has been blocked for half a second."""
        distances = [np.inf] * 10
        while within < (distance := np.linalg.norm(target - self.hand)) < distances[-10] - 0.003:
            distances.append(distance)
            yield self._toward(target)

    def _wait(self, target, steps):
        for _ in range(steps):
            yield self._toward(target)

    def _toward(self, target):
        motion = 1.5 * (target - self.hand) / 0.05
        motion = motion / max(1, np.linalg.norm(motion) / self.speed) + self.rng.normal(0, self.shake, 3)
        yaw = self.rpy[2] + np.clip(self.yaw - self.rpy[2], -0.5, 0.5)  # never the way round behind
        wanted, now = Rotation.from_euler("xyz", [[0, 0, yaw], self.rpy])
        turn = np.clip(2 * (wanted * now.inv()).as_rotvec(), -0.6, 0.6)
        return [*np.clip(motion, -1, 1).tolist(), *turn.tolist(), self.grip]

    def _note(self, **facts):
        if not self.settled:
            vars(self.notes).update(facts)

    def _at(self, target, below):
        return np.linalg.norm((target - self.hand)[:2]) < 0.03 and self.hand[2] < below

    def _beside(self, aim, name):
        """25 to 40 mm off, on a side where the hand is still nearer to this object than to any other."""
        others = [other for other in self.task.objects if other != name and not self._covered(other)]
        for _ in range(20):
            point = aim + self._sideways(self.rng.uniform(0.025, 0.04))
            if all(self._gap(point, name) + 0.02 < self._gap(point, other) for other in others):
                break
        return point

    def _astray(self, name):
        """10 to 30 mm beyond where the goal counts, on the side with most room."""
        half = 0.03 if name in self.task.objects else max(self.sizes[name][:2]) / 2
        options = [self._sideways(half + self.rng.uniform(0.01, 0.03)) for _ in range(4)]
        others = [other for other in self.task.destinations if other != name]
        here = self.poses[name][:3]
        return max(options, key=lambda way: min((self._gap(here + way, one) for one in others), default=0))

    def _sideways(self, length):
        angle = self.rng.uniform(0, 2 * np.pi)
        return length * np.array([np.cos(angle), np.sin(angle), 0])

    def _gap(self, point, name):
        return np.linalg.norm(point[:2] - self.poses[name][:2]) - min(self.sizes[name][:2]) / 2

    def _top(self, name):
        return self.poses[name][2] + self.sizes[name][2] / 2

    def _covered(self, name):
        above = (pose for pose in map(self.poses.get, self.task.objects) if pose[2] > self.poses[name][2])
        return any(self._gap(pose, name) < 0 for pose in above)

    def _vacant(self, name, thing):
        """Neither where the object is, nor one with another destination in it or around it."""
        others = [one for one in (*self.task.objects, *self.task.destinations) if one != name]
        gaps = (min(self._gap(self.poses[one], name), self._gap(self.poses[name], one)) for one in others)
        return name != thing and min(gaps) > 0

    def _arrived(self, goal):
        half = 0.03 if goal.destination in self.task.objects else min(self.sizes[goal.destination][:2]) / 2
        return np.abs(self.poses[goal.object][:2] - self.poses[goal.destination][:2]).max() < half
