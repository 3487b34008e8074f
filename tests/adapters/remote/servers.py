"""Stand-ins for other people's servers, on loopback. They share no code with the clients."""

import base64
import json
import socket
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import msgpack
import numpy as np
from support import CUBES
from websockets.exceptions import ConnectionClosed
from websockets.sync.server import serve

import vlaprobe as vp
from vlaprobe.adapters.remote.background import SILENT
from vlaprobe.adapters.remote.server import Server

EXAMPLE = f"{Path(__file__).parents[3] / 'examples' / 'colour_picker.py'}:ColourPicker"
STAY = np.array([0, 0, 0, 0, 0, 0, 1.0])


class Raw(bytes):
    """An answer that goes on the wire as it is."""


class DropError(Exception):
    """Raised by an answer, to cut the connection."""


class Stub:
    """`answer(request)` gives the actions. `heard` has every request, and `headers` every handshake's."""

    def __init__(self, answer=lambda request: STAY, **greeting):
        self.answer, self.greeting = answer, greeting
        self.heard, self.headers, self.sockets = [], [], []
        self.stopped = threading.Event()
        self.start(0)

    def start(self, port):
        self.server = self.listen(port)
        self.port = self.server.socket.getsockname()[1]
        self.name = f"{self.protocol}://127.0.0.1:{self.port}"
        threading.Thread(target=self.run, daemon=True).start()

    def run(self):
        self.server.serve_forever()

    def die(self):
        self.stopped.set()
        for one in [self.server.socket, *self.sockets]:
            with suppress(OSError):
                one.shutdown(socket.SHUT_RDWR)
        self.server.socket.close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.die()


class _WebSocketStub(Stub):
    def listen(self, port):
        return serve(self.handle, "127.0.0.1", port, compression=None, max_size=None, logger=SILENT)

    def handle(self, link):
        self.sockets.append(link.socket)
        self.headers.append({"path": link.request.path} | dict(link.request.headers))
        with suppress(ConnectionClosed, DropError):
            self.converse(link)

    def pack(self, message):
        def encode(array):
            return dict(zip(self.keys, (True, array.tobytes(), array.dtype.str, array.shape), strict=True))

        return msgpack.packb(message, default=encode)

    def unpack(self, frame):
        marker, data, dtype, shape = self.keys
        return msgpack.unpackb(
            frame,
            object_hook=lambda m: np.frombuffer(m[data], m[dtype]).reshape(m[shape]) if marker in m else m,
        )


class OpenPi(_WebSocketStub):
    protocol, keys = "openpi:ws", (b"__ndarray__", b"data", b"dtype", b"shape")

    def converse(self, link):
        link.send(self.pack(self.greeting))
        for frame in link:
            self.heard.append(request := self.unpack(frame))
            answer = self.answer(request)
            link.send(answer if isinstance(answer, Raw | str) else self.pack({"actions": answer}))


class VlaEval(_WebSocketStub):
    protocol, keys = "vla-eval:ws", ("__ndarray__", "data", "dtype", "shape")

    def converse(self, link):
        for message in map(self.unpack, link):
            kind, payload = message["type"], {"protocol_version": 1} | self.greeting
            if kind == "episode_start":
                episode = message["payload"]
            if kind == "observation":
                self.heard.append(request := message["payload"] | {"episode": episode})
                answer = self.answer(request)
                if isinstance(answer, Raw):
                    link.send(answer)
                    continue
                kind, key = ("error", "error") if isinstance(answer, str) else ("action", "actions")
                payload = {key: answer}
            if not kind.startswith("episode"):
                link.send(self.pack(message | {"type": kind, "payload": payload}))


class Rest(Stub):
    protocol = "openvla-rest:http"

    def run(self):
        while not self.stopped.is_set():
            with suppress(OSError, ValueError):
                self.server.handle_request()

    def listen(self, port):
        stub = self

        class Handler(BaseHTTPRequestHandler):
            protocol_version = stub.greeting.get("version", "HTTP/1.1")
            disable_nagle_algorithm = True

            def do_POST(self):
                stub.sockets.append(self.connection)
                stub.headers.append({"path": self.path} | {k.lower(): v for k, v in self.headers.items()})
                stub.heard.append(
                    request := stub.unpack(self.rfile.read(int(self.headers["Content-Length"])))
                )
                answer = stub.answer(request)
                body = answer if isinstance(answer, Raw) else stub.pack(answer)
                self.send_response(200)
                self.send_header("Content-Length", str(len(body)))
                self.end_headers()
                self.wfile.write(body)

            def log_message(self, *_): ...

        server = ThreadingHTTPServer(("127.0.0.1", port), Handler)
        server.handle_error = lambda *_: None
        return server

    def pack(self, answer):
        def encode(array):
            return {
                "__numpy__": base64.b64encode(array).decode(),
                "dtype": array.dtype.str,
                "shape": array.shape,
            }

        return json.dumps(answer, default=encode).encode()

    def unpack(self, body):
        request = json.loads(body)
        image = request["image"]
        pixels = np.frombuffer(base64.b64decode(image["__numpy__"]), image["dtype"])
        return request | {"image": pixels.reshape(image["shape"])}


def instruction_of(request):
    return request.get("prompt") or request.get("task_description") or request["instruction"]


class _One(SimpleNamespace):
    def __len__(self):
        return 1


def example_chunk(policy, image, instruction, position):
    """The example policy, as someone would put it behind their own server."""
    obs = _One(images={"main": image[None]}, instruction=[instruction], ee_pos=position[None])
    return policy.act(obs).actions[0]


@contextmanager
def serving(policy, **options):
    """Our own server, on a thread. Gives its address."""
    server = Server(vp.load(policy), CUBES.training(), **{"port": 0} | options)
    thread = threading.Thread(target=server.serve, daemon=True)
    thread.start()
    try:
        yield server.address
    finally:
        server.stop()
        thread.join()


def assert_same_episodes(ours, theirs, but=()):
    assert len(ours) == len(theirs) > 0
    for one, other in zip(ours, theirs, strict=True):
        assert one.error is None
        np.testing.assert_equal(*({k: v for k, v in vars(t).items() if k not in but} for t in (other, one)))
