"""The client of vla-eval's model servers, which keep one episode's state for each connection."""

import time
from collections.abc import Mapping
from importlib.metadata import version
from typing import Any, Unpack

import numpy as np

from vlaprobe.adapters.embodiments import Conventions
from vlaprobe.adapters.presets import require_preset
from vlaprobe.adapters.remote.client import ClientOptions, RemotePolicy
from vlaprobe.adapters.remote.codecs import VLA_EVAL
from vlaprobe.adapters.remote.pool import Payload
from vlaprobe.adapters.remote.vla_eval_hello import Hello
from vlaprobe.adapters.remote.websocket import WebSocketConnection
from vlaprobe.core.arrays import Floats
from vlaprobe.core.policy import Observation
from vlaprobe.records import reading

PROTOCOL_VERSION = 1
_HELLO = {"harness_version": f"vlaprobe {version('vlaprobe')}", "protocol_version": PROTOCOL_VERSION}
_METADATA_FIELDS = ("model_server", "observation_params", "action_spec", "observation_spec")
_SHARES_HISTORY = ("LeRobotModelServer",)  # with use_select_action, one queue serves all its connections


class _Connection(WebSocketConnection):
    stateful = True
    _sequence = 0
    _queries = 0  # in this episode

    async def open(self) -> None:
        await super().open()
        await self._send_message("hello", _HELLO)
        hello = await self._receive_message("hello")
        if (theirs := hello.get("protocol_version")) != PROTOCOL_VERSION:
            raise ValueError(f"it speaks version {theirs} of the protocol, not {PROTOCOL_VERSION}")
        self.metadata = {key: hello[key] for key in _METADATA_FIELDS if key in hello}

    async def infer(self, request: Payload) -> object:
        if not self._queries:
            await self._send_message("episode_start", {"task": request["task"]})
        self._queries += 1
        await self._send_message("observation", request["observation"])
        payload = await self._receive_message("action")
        if (actions := payload.get("actions", payload.get("action"))) is None:
            raise ValueError(f"the reply has no actions, only {list(payload)}")
        return actions

    async def end_episode(self) -> None:
        queries, self._queries = self._queries, 0
        await self._send_message("episode_end", {"metrics": {}, "steps": queries})

    async def _send_message(self, kind: str, payload: Mapping[str, object]) -> None:
        self._sequence += 1
        envelope = {"type": kind, "payload": payload, "seq": self._sequence, "timestamp": time.time()}
        await self.send(VLA_EVAL.pack(envelope))

    async def _receive_message(self, kind: str) -> dict[str, Any]:
        message = VLA_EVAL.unpack(await self.receive())
        if not isinstance(payload := message.get("payload"), dict):
            raise ValueError("the message is not in vla-eval's envelope; is the server openpi's?")
        if message.get("type") == "error":
            raise ValueError(payload.get("error"))
        if (heard := (message.get("type"), message.get("seq"))) != (kind, self._sequence):
            raise ValueError(f"expected {kind} number {self._sequence}, not {heard[0]} number {heard[1]}")
        return payload


class VlaEvalPolicy(RemotePolicy):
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
        self._hello = hello = self.pool.metadata
        with reading(f"{self.address} sent an invalid hello"):
            declared = Hello.model_validate(hello)
        preset, embodiment = require_preset(conventions, f"the server at {self.address}")
        # Run folders record the default of `wrist_key`, so it cannot become None to show that it is unset.
        given_wrist = wrist_key if "wrist_key" in self._arguments[1] else None
        usual = {"main": "primary", **embodiment.camera_keys.get("vla-eval", {})}
        with reading(f"the server at {self.address} cannot be used as it is"):
            # Servers use whatever cameras arrive, so a wrist view goes only to those that ask for one.
            wanted = declared.cameras(usual, wrist_key_given=bool(given_wrist))
            own = Conventions(cameras="+".join(wanted), size=embodiment.render_size)  # its servers resize
            self.adopt(preset, own, embodiment.overrides.get("vla-eval", {}), conventions)
            ignored = ignore_params.split("+") if ignore_params else []
            declared.check_params(embodiment, self.action_space, ignored)
            declared.check_actions(self.action_space, conventions)
            declared.check_observations(self.conventions["state"], conventions)
        defaults = usual | {camera: key for camera, key in wanted.items() if key}
        self._keys = self.choose_keys(defaults, main=image_key, wrist=given_wrist)
        self._task = {} if task_suite is None else {"suite": task_suite}
        shares_history = hello.get("model_server") in _SHARES_HISTORY
        self.one_at_a_time = shares_history if one_at_a_time is None else one_at_a_time

    def provenance(self) -> Mapping[str, object]:
        return {**super().provenance(), "server": self._hello}

    def act(self, obs: Observation) -> Floats:
        states, requests = self.inputs.state(obs), []
        for i, instruction in enumerate(obs.instruction):
            images = {self._keys[camera]: obs.images[camera][i] for camera in self.cameras}
            observation: dict[str, object] = {"images": images, "task_description": instruction}
            if states is not None:  # its benchmarks send the first name, and its types recommend the second
                observation |= {"states": states[i], "state": states[i]}
            requests.append({"task": {"name": instruction} | self._task, "observation": observation})
        return np.array(self.pool.infer(requests, obs.memory, self.outputs))
