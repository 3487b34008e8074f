"""The client of OpenVLA's `deploy.py`: one image and one instruction in JSON, for one action."""

import asyncio
import base64
import http.client
import json
import socket
import ssl
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, Unpack

import numpy as np

from vlaprobe.adapters import images
from vlaprobe.adapters.embodiments import Conventions, action_formats, preset_of
from vlaprobe.adapters.presets import require_preset
from vlaprobe.adapters.remote.address import Address
from vlaprobe.adapters.remote.client import ClientOptions, RemotePolicy
from vlaprobe.adapters.remote.codecs import array_from
from vlaprobe.adapters.remote.pool import Connection, Payload
from vlaprobe.core.arrays import Floats, Pixels
from vlaprobe.core.errors import InputError
from vlaprobe.core.policy import Observation

_MODEL_SIZE = (224, 224)
_LARGEST_REPLY = 1 << 20
_GATEWAY_TROUBLE = (502, 503, 504)


class _Connection(Connection):
    """http.client on a thread of its own, which takes less than half the CPU time of httpx."""

    def __init__(self, address: Address) -> None:
        super().__init__(address)
        self._thread = ThreadPoolExecutor(1)
        self._http = http.client.HTTPConnection(address.host, address.port)
        self._socket: socket.socket | None = None
        path = address.parts.path.rstrip("/").removesuffix("/act") + "/act"
        self._target = address.parts._replace(scheme="", netloc="", path=path).geturl()
        self._headers = address.headers | {"Host": address.parts.netloc, "Content-Type": "application/json"}

    async def open(self) -> None:
        await asyncio.wrap_future(self._thread.submit(self._connect))

    async def infer(self, request: Payload) -> object:
        status, body = await asyncio.wrap_future(self._thread.submit(self._post, _encode(request)))
        if status != http.HTTPStatus.OK:
            kind = ConnectionError if status in _GATEWAY_TROUBLE else ValueError
            raise kind(f"HTTP {status}: {body.decode(errors='replace')}")
        reply = json.loads(body, object_hook=_decode)
        if isinstance(reply, str):  # "error", with the status of a success
            raise ValueError(
                f"it answered {reply!r}, and only its own log says why. "
                "A model of several datasets needs dataset="
            )
        return reply.get("action", reply) if isinstance(reply, dict) else reply

    def close(self) -> None:
        if self._socket is not None:
            with suppress(OSError):
                self._socket.shutdown(socket.SHUT_RDWR)  # wakes the thread
        with suppress(RuntimeError):  # the interpreter is leaving, and closes the socket itself
            self._thread.submit(self._http.close)
        self._thread.shutdown(wait=False)

    def _connect(self) -> None:
        link = self.address.connect()
        if self.address.secure:
            link = ssl.create_default_context().wrap_socket(link, server_hostname=self.address.host)
        link.settimeout(None)  # the pool keeps the time
        self._socket = self._http.sock = link

    def _post(self, body: bytes) -> tuple[int, bytes]:
        if self._http.sock is None:  # the server closes after each reply
            self._connect()
        try:
            self._http.request("POST", self._target, body, self._headers)
            with self._http.getresponse() as response:
                return response.status, response.read(_LARGEST_REPLY)
        except http.client.HTTPException as error:
            raise ConnectionError(f"{type(error).__name__}: {error}") from None


def _encode(request: Payload) -> bytes:
    """Write json-numpy's form. The image is spliced in, since `json` would scan it all for escapes."""
    image = request["image"]
    described = {"image": {"__numpy__": "", "dtype": image.dtype.str, "shape": image.shape}}
    before, after = json.dumps(described | request["text"]).encode().split(b'""', 1)
    return b'"'.join([before, base64.b64encode(np.ascontiguousarray(image).data), after])


def _decode(found: dict[str, Any]) -> object:
    if "__numpy__" not in found:
        return found
    return array_from(base64.b64decode(found["__numpy__"]), found["dtype"], found["shape"])


class OpenVLARestPolicy(RemotePolicy):
    """Queries OpenVLA's REST server.

    `dataset` names the action statistics. `jpeg` and `crop` are upstream's evaluation-time image steps.
    """

    connection = _Connection
    scheme = "http"
    max_batch = 4  # the server batches nothing, and runs every request on the GPU at once

    def __init__(
        self,
        url: str,
        *,
        dataset: str | None = None,
        jpeg: bool = True,
        crop: bool | None = None,
        **options: Unpack[ClientOptions],
    ) -> None:
        conventions = self.connect(url, options)
        if revealed := preset_of(dataset):
            conventions.setdefault("preset", revealed)
        preset, embodiment = require_preset(conventions, f"the server at {self.address}")
        if conventions.get("state") or "+" in conventions.get("cameras", ""):
            raise InputError("OpenVLA's server takes one camera and no state")
        own = Conventions(cameras="main", size=embodiment.render_size, state=None, grip="1:0")
        self.adopt(preset, own, embodiment.overrides.get("openvla-rest", {}), conventions)
        if "joints" in action_formats()[embodiment.conventions["action_space"]].dim_specs:
            raise InputError(f"OpenVLA gives no joint velocities, so preset={preset} does not fit it")
        self._statistics = {} if dataset is None else {"unnorm_key": dataset}
        if crop is None and not embodiment.cropped and dataset not in (None, *embodiment.base_datasets):
            raise InputError(
                f"the server at {self.address} does not say whether its model of {dataset} was trained with "
                "image augmentation. Add crop=true if it was, which is the default of OpenVLA's finetune.py, "
                "or crop=false if it was not"
            )
        self._jpeg, self._crop = jpeg, embodiment.cropped if crop is None else crop

    def prepare_frame(self, camera: str, frame: Pixels) -> Pixels:
        frame = self.inputs.image(frame)
        frame = images.resize(images.jpeg_round_trip(frame) if self._jpeg else frame, _MODEL_SIZE)
        return images.centre_crop(frame) if self._crop else frame

    def act(self, obs: Observation) -> Floats:
        (frames,) = obs.images.values()
        requests = [
            {"image": frame, "text": {"instruction": instruction} | self._statistics}
            for frame, instruction in zip(frames, obs.instruction, strict=True)
        ]
        return np.array(self.pool.infer(requests, obs.memory, self.outputs))
