"""The client of openpi's servers (pi0, pi0-FAST, pi0.5), and of `vlaprobe serve`."""

import asyncio
from collections.abc import Mapping
from typing import Any, Unpack

import numpy as np

from vlaprobe.adapters.presets import PRESETS, Conventions, as_chunk, require_preset
from vlaprobe.adapters.remote import served
from vlaprobe.adapters.remote.client import Client, ClientOptions
from vlaprobe.adapters.remote.codecs import OPENPI
from vlaprobe.adapters.remote.pool import Request
from vlaprobe.adapters.remote.websocket import WebSocket
from vlaprobe.core.arrays import Floats, Pixels
from vlaprobe.core.errors import InputError
from vlaprobe.core.policy import Observation, Reply
from vlaprobe.records import reading
from vlaprobe.scenes.tabletop.suite import Training

_GREETING_SECONDS = 5.0  # openpi's server speaks as soon as it has accepted one
_DROID_IMAGE_KEYS = {"main": "observation/exterior_image_1_left", "wrist": "observation/wrist_image_left"}


class _Connection(WebSocket):
    async def open(self) -> None:
        await super().open()
        try:
            metadata = OPENPI.unpack(await asyncio.wait_for(self.receive(), _GREETING_SECONDS))
        except TimeoutError:
            raise ConnectionError("it sent no metadata, as openpi's servers do; is it vla-eval's?") from None
        self.greeting = metadata.get(served.METADATA_KEY)
        self.stateful = self.greeting is not None

    async def ask(self, request: Request) -> dict[str, Any]:
        await self.send(OPENPI.pack(request))
        frame = await self.receive()
        if isinstance(frame, str):  # a traceback, whose last line says the most
            raise ValueError(f"{frame.strip().rpartition(chr(10))[2]}\n{frame}")
        reply = OPENPI.unpack(frame)
        if "actions" not in reply:
            raise ValueError(f"the reply has no actions, only {list(reply)}")
        return reply


class OpenPiPolicy(Client):
    """`image_key`, `wrist_key` and `state_key` replace the names under which the preset sends each."""

    connection = _Connection
    key_scheme = "Api-Key"

    def __init__(
        self,
        url: str,
        *,
        image_key: str | None = None,
        wrist_key: str | None = None,
        state_key: str | None = None,
        **options: Unpack[ClientOptions],
    ) -> None:
        conventions = self.connect(url, options)
        named = {"image_key": image_key, "wrist_key": wrist_key, "state_key": state_key}
        given = [option for option, key in named.items() if key]
        self._served: served.Description | None = None
        if self.pool.greeting is not None:
            self._follow_server(conventions, given)
            return
        preset = require_preset(conventions, f"the server at {self.address}")
        self.adopt(preset, {"cameras": "main+wrist"} if wrist_key else {}, conventions)
        keys = _DROID_IMAGE_KEYS if preset == "droid" else served.IMAGE_KEYS
        self._image_keys = {"main": image_key or keys["main"], "wrist": wrist_key or keys["wrist"]}
        self._state_key = state_key
        self.check_keys(
            {
                "image_key": self._image_keys["main"],
                "wrist_key": self._image_keys["wrist"],
                "state_key": state_key or "observation/state",
            },
            given,
        )

    def _follow_server(self, conventions: Conventions, keys_given: list[str]) -> None:
        with reading(f"{self.address} runs another version of vlaprobe"):
            description = self._served = served.Description.model_validate(self.pool.greeting)
        preset = conventions.pop("preset", None)
        if preset and PRESETS[preset]["action_space"] != description.action_space:
            raise InputError(f"{self.address} serves {description.action_space} actions, not {preset}'s")
        if needless := [*conventions, *keys_given]:
            raise InputError(f"{self.address} declares what its policy needs; leave out {needless[0]}=")
        vars(self).update({name: getattr(description, name) for name in served.DECLARATIONS})

    def study(self, training: Training) -> None:
        super().study(training)
        if self._served and self._served.training not in (None, served.training_digest(training)):
            raise InputError(
                f"the policy at {self.address} studied other instructions; "
                "serve it with this --suite and --draw"
            )

    def prepare_frame(self, camera: str, frame: Pixels) -> Pixels:
        return frame if self._served else super().prepare_frame(camera, frame)

    def provenance(self) -> Mapping[str, object]:
        return {"served": self._served.identity} if self._served else super().provenance()

    def act(self, obs: Observation) -> Floats | Reply:
        if self._served is None:
            chunks = self.pool.ask(
                self._requests(obs), obs.memory, lambda reply: self.read_actions(reply["actions"])
            )
            return np.array(chunks)
        requests = [served.write_request(obs, i) for i in range(len(obs))]
        actions, done, intents = zip(*self.pool.ask(requests, obs.memory, self._read_served), strict=True)
        return Reply(np.array(actions), done, intents)

    def _read_served(self, reply: dict[str, Any]) -> tuple[object, ...]:
        return (
            as_chunk(reply["actions"], self.action_space),
            reply["done"],
            served.read_intent(reply["intent"]),
        )

    def _requests(self, obs: Observation) -> list[Request]:
        columns: dict[str, Any] = {self._image_keys[camera]: obs.images[camera] for camera in self.cameras}
        if (states := self.states(obs)) is not None:
            if self.conventions["state"] == "droid" and self._state_key is None:
                columns["observation/joint_position"] = states[:, :-1]
                columns["observation/gripper_position"] = states[:, -1:]
            else:
                columns[self._state_key or "observation/state"] = states
        columns["prompt"] = obs.instruction
        return [{key: column[i] for key, column in columns.items()} for i in range(len(obs))]
