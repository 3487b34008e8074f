"""The client of vla-eval's model servers, which keep one episode's state for each connection."""

import time
from collections.abc import Mapping
from importlib.metadata import version
from typing import Any, Unpack

import numpy as np
from pydantic import BaseModel

from vlaprobe.adapters.policy import Observation
from vlaprobe.adapters.presets import GRIPS, Conventions, PresetName, require_preset
from vlaprobe.adapters.remote.client import Client, ClientOptions
from vlaprobe.adapters.remote.codecs import VLA_EVAL
from vlaprobe.adapters.remote.pool import Request
from vlaprobe.adapters.remote.websocket import WebSocket
from vlaprobe.arrays import Floats
from vlaprobe.errors import InputError
from vlaprobe.records import reading

PROTOCOL_VERSION = 1
_HELLO = {"harness_version": f"vlaprobe {version('vlaprobe')}", "protocol_version": PROTOCOL_VERSION}
_DESCRIPTION = ("model_server", "observation_params", "action_spec", "observation_spec")
# What the harness's own SimplerEnv and LIBERO benchmarks send. Its servers resize for themselves.
_AS_THE_HARNESS: dict[PresetName, Conventions] = {
    "bridge": {"size": "480x640", "state": "simpler"},
    "droid": {},
    "libero": {"size": "256"},
}
_GRIPS = {
    "binary_close_positive": "-1:1",
    "binary_close_negative": "1:-1",
    "continuous_01": "1:0",
    "binary_close_01": "0:1",
}
_POSITIONS = {"bridge": "delta_xyz", "libero": "delta_xyz", "absolute": "absolute_xyz"}
_SHARES_HISTORY = ("LeRobotModelServer",)  # with use_select_action, one queue serves all its connections


class _Part(BaseModel):
    format: str = ""


class _Hello(BaseModel):
    """The parts of a server's greeting that are acted on."""

    observation_params: dict[str, object] | None = None
    action_spec: dict[str, _Part] | None = None


class _Connection(WebSocket):
    stateful = True
    _sequence = 0
    _queries = 0  # in this episode

    async def open(self) -> None:
        await super().open()
        await self._tell("hello", _HELLO)
        hello = await self._hear("hello")
        if (theirs := hello.get("protocol_version")) != PROTOCOL_VERSION:
            raise ValueError(f"it speaks version {theirs} of the protocol, not {PROTOCOL_VERSION}")
        self.greeting = {key: hello[key] for key in _DESCRIPTION if key in hello}

    async def ask(self, request: Request) -> object:
        if not self._queries:
            await self._tell("episode_start", {"task": request["task"]})
        self._queries += 1
        await self._tell("observation", request["observation"])
        payload = await self._hear("action")
        if (actions := payload.get("actions", payload.get("action"))) is None:
            raise ValueError(f"the reply has no actions, only {list(payload)}")
        return actions

    async def end_episode(self) -> None:
        queries, self._queries = self._queries, 0
        await self._tell("episode_end", {"metrics": {}, "steps": queries})

    async def _tell(self, kind: str, payload: Mapping[str, object]) -> None:
        self._sequence += 1
        envelope = {"type": kind, "payload": payload, "seq": self._sequence, "timestamp": time.time()}
        await self.send(VLA_EVAL.pack(envelope))

    async def _hear(self, kind: str) -> dict[str, Any]:
        message = VLA_EVAL.unpack(await self.receive())
        if not isinstance(payload := message.get("payload"), dict):
            raise ValueError("the message is not in vla-eval's envelope; is the server openpi's?")
        if message.get("type") == "error":
            raise ValueError(payload.get("error"))
        if (heard := (message.get("type"), message.get("seq"))) != (kind, self._sequence):
            raise ValueError(f"expected {kind} number {self._sequence}, not {heard[0]} number {heard[1]}")
        return payload


class VlaEvalPolicy(Client):
    """`image_key` and `wrist_key` name the cameras. `task_suite` is for servers with settings by suite."""

    connection = _Connection

    def __init__(
        self,
        url: str,
        *,
        image_key: str | None = None,
        wrist_key: str = "wrist",
        task_suite: str | None = None,
        one_at_a_time: bool | None = None,
        **options: Unpack[ClientOptions],
    ) -> None:
        conventions = self.connect(url, options)
        self._hello = hello = self.pool.greeting
        with reading(f"{self.address} sent an invalid hello"):
            declared = _Hello.model_validate(hello)
        preset = require_preset(conventions, f"the server at {self.address}")
        # Servers use whatever cameras arrive, so a wrist view goes only to those that ask for one.
        wants_wrist = (declared.observation_params or {}).get("send_wrist_image")
        cameras = Conventions(cameras="main+wrist" if wants_wrist else "main")
        self.adopt(preset, _AS_THE_HARNESS[preset], cameras, conventions)
        formats = {name: part.format for name, part in (declared.action_spec or {}).items()}
        self._check_action_spec(formats, grip_given="grip" in conventions)
        main_key = image_key or ("agentview" if preset == "libero" else "primary")
        self._image_keys = {"main": main_key, "wrist": wrist_key}
        self._task = {} if task_suite is None else {"suite": task_suite}
        shares_history = hello.get("model_server") in _SHARES_HISTORY
        self.one_at_a_time = shares_history if one_at_a_time is None else one_at_a_time

    def _check_action_spec(self, formats: Mapping[str, str], *, grip_given: bool) -> None:
        position = formats.get("position")
        if position in _POSITIONS.values() and position != _POSITIONS.get(self.action_space):
            raise InputError(
                f"{self.address} answers with {position} positions, which {self.action_space} actions "
                "are not; choose another preset= or action_space="
            )
        # A small turn reads the same as a rotation vector or as Euler angles. A whole orientation does not.
        if self.action_space == "absolute" and formats.get("rotation", "euler_xyz") != "euler_xyz":
            raise InputError(
                f"{self.address} answers with {formats['rotation']} rotations, and absolute actions "
                "have roll, pitch and yaw"
            )
        # Some servers declare LIBERO's grip whatever they send, so a mismatch is for the user to settle.
        declared, usual = _GRIPS.get(formats.get("gripper", "")), GRIPS[self.action_space]
        if declared not in (None, usual) and not grip_given:
            raise InputError(
                f"{self.address} declares its gripper as {formats['gripper']}, unlike {self.action_space} "
                f"actions. Give its values as OPEN:CLOSED: grip={declared} if that is true, or grip={usual}"
            )

    def provenance(self) -> Mapping[str, object]:
        return {**super().provenance(), "server": self._hello}

    def act(self, obs: Observation) -> Floats:
        states, requests = self.states(obs), []
        for i, instruction in enumerate(obs.instruction):
            images = {self._image_keys[camera]: obs.images[camera][i] for camera in self.cameras}
            observation: dict[str, object] = {"images": images, "task_description": instruction}
            if states is not None:  # its benchmarks send the first name, and its types recommend the second
                observation |= {"states": states[i], "state": states[i]}
            requests.append({"task": {"name": instruction} | self._task, "observation": observation})
        return np.array(self.pool.ask(requests, obs.memory, self.read_actions))
