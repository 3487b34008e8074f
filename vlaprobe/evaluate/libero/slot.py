"""One worker, and the episode that it is playing."""

from collections import deque
from typing import Any

import numpy as np
from PIL import Image

from vlaprobe.commands.recording.takes import Take, roll_pitch_yaw
from vlaprobe.core.actions import GRIP_OPENS_ABOVE
from vlaprobe.core.arrays import Floats, Pixels
from vlaprobe.core.episode import EpisodeSpec
from vlaprobe.core.policy import Policy
from vlaprobe.scenes.libero import CONTROL_HZ
from vlaprobe.scenes.libero.benchmark import Catalogue, folder_of
from vlaprobe.scenes.robots import panda
from vlaprobe.scenes.sensors import Frame
from vlaprobe.scenes.subprocess_env import Process

_DRAWN_SIDE = 256  # as in the published evaluations, which resize afterwards
_LEAD = np.array([0.1] * 3 + [1.0] * 3)  # how far a target may be ahead of a blocked hand


class Slot:
    """`start`, `step` and `pictures` raise `WorkerError` if LIBERO breaks."""

    def __init__(self, process: Process, catalogue: Catalogue, policy: Policy) -> None:
        self._process, self._catalogue, self._policy = process, catalogue, policy

    def start(self, episode: EpisodeSpec) -> None:
        catalogue = self._catalogue
        task = catalogue.suite.task(episode.split, episode.index)
        objects, source = len(task.objects), str(task.source)
        # If the scene cannot be built, this is all that the error's trace holds.
        blank = Frame(0, np.zeros(3), np.eye(3), 1, np.zeros((objects, 7)), np.zeros((objects, 2), bool))
        self.take = Take(task, np.ones((objects, 3)), np.zeros((len(task.destinations), 6)), [blank])

        self._process.call("build", folder_of(catalogue.suite.name), source, bool(self._policy.cameras))
        trial, to_keep = catalogue.trial(episode.split, episode.index), catalogue.problems[source].to_keep
        report = self._process.call("start", task.model_dump(), to_keep, trial, episode.seed % 2**32)
        self.take = Take(task, np.array(report["sizes"]), np.reshape(report["regions"], (-1, 6)), [])
        self.origin = np.array([report["base"][0] + panda.SETBACK, report["base"][1], 0])
        self.senses: deque[dict[str, Any]] = deque(maxlen=self._policy.frame_window)
        self._closed = False
        self.take.frames.append(self._sense(report))
        self._target = self._hand

    def step(self, action: Floats) -> tuple[bool, bool]:
        """Returns LIBERO's success flag, and whether the action was clipped."""
        if self._policy.frame_window > 1:
            self.pictures()  # a later window will want them
        if self._policy.action_space == "libero":
            self._closed = bool(action[-1] > 0) if action[-1] else self._closed
            clipped = np.abs(action[:-1]).max() > 1
            report = self._process.call("step", action.tolist())
        else:
            self._closed = bool(action[-1] <= GRIP_OPENS_ABOVE)
            clipped = self._aim(action[:-1])
            steps = round(CONTROL_HZ / self._policy.control_hz)
            report = self._process.call("reach", self._target.tolist(), 1 if self._closed else -1, steps)
        self.take.add(self._sense(report), self._closed)
        self.take.attributable = report["kept"]
        return report["success"], bool(clipped)

    def pictures(self) -> None:
        """Give the latest senses their pictures."""
        if "images" not in (now := self.senses[-1]):
            now["images"] = {
                camera: self._draw(camera, *size) for camera, size in self._policy.cameras.items()
            }

    def _aim(self, motion: Floats) -> bool:
        if self._policy.action_space == "bridge":
            wanted = self._target + motion
        else:
            wanted = motion + np.append(self.origin, np.zeros(3))
        ahead = wanted - self._hand
        ahead[3:] = (ahead[3:] + np.pi) % (2 * np.pi) - np.pi
        if self._policy.action_space == "absolute":
            self._target = self._hand + ahead
            return False
        self._target = self._hand + np.clip(ahead, -_LEAD, _LEAD)
        return bool((np.abs(ahead) > _LEAD).any())

    def _sense(self, report: dict[str, Any]) -> Frame:
        frame = Frame._make(np.array(part) if isinstance(part, list) else part for part in report["frame"])
        self._hand = np.append(frame.hand, roll_pitch_yaw(frame.hand_axes))
        self.senses.append(
            {
                "ee_pos": frame.hand - self.origin,
                "ee_rpy": self._hand[3:],
                "gripper": float(frame.opening),
                "joints": report["joints"],
                "libero_state": report["state"],
            }
        )
        return frame

    def _draw(self, camera: str, height: int, width: int) -> Pixels:
        side = max(_DRAWN_SIDE, height, width)
        picture = Image.frombytes("RGB", (side, side), self._process.call("draw", camera, side))
        frame = np.array(picture.resize((width, height), Image.Resampling.BILINEAR))
        return self._policy.prepare_frame(camera, frame)
