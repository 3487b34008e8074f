"""The client of openpi's servers (pi0, pi0-FAST, pi0.5), and of `vlaprobe serve`."""

import asyncio
from collections.abc import Mapping
from typing import Any, Unpack

import numpy as np

from vlaprobe.adapters.embodiments import EMBODIMENTS, Conventions
from vlaprobe.adapters.options import look_up
from vlaprobe.adapters.presets import InputTransform, OutputTransform, require_preset
from vlaprobe.adapters.remote import served
from vlaprobe.adapters.remote.client import ClientOptions, RemotePolicy
from vlaprobe.adapters.remote.codecs import OPENPI
from vlaprobe.adapters.remote.pool import Payload
from vlaprobe.adapters.remote.websocket import WebSocketConnection
from vlaprobe.core.arrays import Floats
from vlaprobe.core.errors import InputError
from vlaprobe.core.policy import Observation, Reply
from vlaprobe.records import reading
from vlaprobe.scenes.action_conversion import ACTION_SPACES
from vlaprobe.scenes.tabletop.suite import Training

_METADATA_SECONDS = 5.0  # openpi's server speaks as soon as it has accepted one


class _Connection(WebSocketConnection):
    async def open(self) -> None:
        await super().open()
        try:
            metadata = OPENPI.unpack(await asyncio.wait_for(self.receive(), _METADATA_SECONDS))
        except TimeoutError:
            raise ConnectionError("it sent no metadata, as openpi's servers do; is it vla-eval's?") from None
        self.metadata = metadata.get(served.METADATA_KEY)
        self.stateful = self.metadata is not None

    async def infer(self, request: Payload) -> dict[str, Any]:
        await self.send(OPENPI.pack(request))
        frame = await self.receive()
        if isinstance(frame, str):  # a traceback, whose last line says the most
            raise ValueError(f"{frame.strip().rpartition(chr(10))[2]}\n{frame}")
        reply = OPENPI.unpack(frame)
        if "actions" not in reply:
            raise ValueError(f"the reply has no actions, only {list(reply)}")
        return reply


class OpenPiPolicy(RemotePolicy):
    """Queries an openpi server. The `_key` options replace the names under which the preset sends each."""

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
        self._served: served.ServerMetadata | None = None
        if self.pool.metadata is not None:
            keys = {"image_key": image_key, "wrist_key": wrist_key, "state_key": state_key}
            self._follow_server(conventions, [option for option, key in keys.items() if key])
            return
        preset, embodiment = require_preset(conventions, f"the server at {self.address}")
        cameras = embodiment.conventions["cameras"]
        own = Conventions(
            cameras=f"{cameras}+wrist" if wrist_key and "wrist" not in cameras.split("+") else cameras
        )
        self.adopt(preset, own, embodiment.overrides.get("openpi", {}), conventions)
        defaults = {camera: served.image_key(camera) for camera in self.cameras}
        defaults |= {"state": "observation/state", **embodiment.camera_keys.get("openpi", {})}
        self._keys = self.choose_keys(defaults, main=image_key, wrist=wrist_key, state=state_key)
        parts = self.inputs.state_format.parts if self.inputs.state_format else {}
        split = {f"observation/{name}": part for name, part in parts.items()}
        self._state_parts = {state_key: slice(None)} if state_key else split
        sent = ["prompt", *self._state_parts, *(self._keys[camera] for camera in self.cameras)]
        if sent.count(repeated := max(sent, key=sent.count)) > 1:
            raise InputError(f"two values would be sent as {repeated}; choose a different key")

    def _follow_server(self, conventions: Conventions, keys_given: list[str]) -> None:
        with reading(f"{self.address} runs another version of vlaprobe"):
            metadata = self._served = served.ServerMetadata.model_validate(self.pool.metadata)
            look_up("action_space", space := metadata.action_space, ACTION_SPACES)
        preset = conventions.pop("preset", None)
        if preset is not None and look_up("preset", preset, EMBODIMENTS).conventions["action_space"] != space:
            raise InputError(f"{self.address} serves {space} actions, not {preset}'s")
        if needless := [*conventions, *keys_given]:
            raise InputError(f"{self.address} declares what its policy needs; leave out {needless[0]}=")
        vars(self).update({name: getattr(metadata, name) for name in served.DECLARATIONS})
        self.inputs, self.outputs = InputTransform(), OutputTransform(space)

    def study(self, training: Training) -> None:
        super().study(training)
        if self._served and self._served.training not in (None, served.training_digest(training)):
            raise InputError(
                f"the policy at {self.address} studied other instructions; "
                "serve it with this --suite and --draw"
            )

    def provenance(self) -> Mapping[str, object]:
        return {"served": self._served.identity} if self._served else super().provenance()

    def act(self, obs: Observation) -> Floats | Reply:
        if self._served is None:
            requests = self._requests(obs)
            return np.array(
                self.pool.infer(requests, obs.memory, lambda reply: self.outputs(reply["actions"]))
            )
        requests = [served.write_request(obs, i) for i in range(len(obs))]
        actions, done, intents = zip(*self.pool.infer(requests, obs.memory, self._read_served), strict=True)
        return Reply(np.array(actions), done, intents)

    def _read_served(self, reply: dict[str, Any]) -> tuple[object, ...]:
        return self.outputs(reply["actions"]), reply["done"], served.read_intent(reply["intent"])

    def _requests(self, obs: Observation) -> list[Payload]:
        columns: dict[str, Any] = {self._keys[camera]: obs.images[camera] for camera in self.cameras}
        if (states := self.inputs.state(obs)) is not None:
            columns |= {key: states[:, part] for key, part in self._state_parts.items()}
        columns["prompt"] = obs.instruction
        return [{key: column[i] for key, column in columns.items()} for i in range(len(obs))]
