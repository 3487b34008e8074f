"""The client of vla-eval's model servers, which keep one episode's state for each connection."""

import time
from collections.abc import Mapping
from importlib.metadata import version
from typing import Any, Unpack, cast

import numpy as np

from vlaprobe.adapters.presets import Conventions, PresetName, require_preset
from vlaprobe.adapters.remote.client import Client, ClientOptions
from vlaprobe.adapters.remote.codecs import VLA_EVAL
from vlaprobe.adapters.remote.pool import Request
from vlaprobe.adapters.remote.vla_eval_hello import Hello
from vlaprobe.adapters.remote.websocket import WebSocket
from vlaprobe.core.arrays import Floats
from vlaprobe.core.policy import Observation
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
_SHARES_HISTORY = ("LeRobotModelServer",)  # with use_select_action, one queue serves all its connections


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
    """Runs a model behind a vla-eval server, and refuses one whose declarations it cannot follow.

    `image_key` and `wrist_key` name the cameras. `task_suite` is for servers with settings by suite.
    `ignore_params` lists unknown `observation_params` to accept, joined by `+`.
    """

    connection = _Connection

    def __init__(
        self,
        url: str,
        *,
        image_key: str | None = None,
        wrist_key: str = "wrist",
        task_suite: str | None = None,
        one_at_a_time: bool | None = None,
        ignore_params: str | None = None,
        **options: Unpack[ClientOptions],
    ) -> None:
        conventions = self.connect(url, options)
        self._hello = hello = self.pool.greeting
        with reading(f"{self.address} sent an invalid hello"):
            declared = Hello.model_validate(hello)
        preset = require_preset(conventions, f"the server at {self.address}")
        # Run folders record the default of `wrist_key`, so it cannot become None to show that it is unset.
        given = {option for option in ("image_key", "wrist_key") if self._arguments[1].get(option)}
        with reading(f"the server at {self.address} cannot be used as it is"):
            # Servers use whatever cameras arrive, so a wrist view goes only to those that ask for one.
            wanted = declared.cameras(wrist_key_given="wrist_key" in given)
            cameras = cast(Conventions, {"cameras": "+".join(wanted)})
            self.adopt(preset, _AS_THE_HARNESS[preset], cameras, conventions)
            declared.check_params(
                preset, self.action_space, ignore_params.split("+") if ignore_params else []
            )
            declared.check_actions(self.action_space, conventions)
            declared.check_observations(self.conventions["state"], conventions)
        main_key = image_key or wanted.get("main") or ("agentview" if preset == "libero" else "primary")
        if "wrist_key" not in given:
            wrist_key = wanted.get("wrist") or wrist_key
        self.check_keys({"image_key": main_key, "wrist_key": wrist_key}, given)
        self._image_keys = {"main": main_key, "wrist": wrist_key}
        self._task = {} if task_suite is None else {"suite": task_suite}
        shares_history = hello.get("model_server") in _SHARES_HISTORY
        self.one_at_a_time = shares_history if one_at_a_time is None else one_at_a_time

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
