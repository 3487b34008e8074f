"""A Hugging Face hub on loopback, which serves one folder under any name and can be made to fail."""

import hashlib
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import huggingface_hub
import pytest
from huggingface_hub import constants

COMMIT = "0123456789" * 4


class Hub(ThreadingHTTPServer):
    """A request whose path contains `failing` gets `status`, or no answer at all if that is None."""

    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.folder, self.failing, self.status = folder, None, 503
        self.closed = threading.Event()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, path = self.server, self.path.partition("?")[0]
        if hub.failing is not None and hub.failing in path:
            return self.answer(hub.status) if hub.status else hub.closed.wait()
        files = {
            one.relative_to(hub.folder).as_posix(): one for one in hub.folder.rglob("*") if one.is_file()
        }
        if "/tree/" in path:
            tree = [{"type": "file", "path": name, "size": 1, "oid": COMMIT} for name in files]
            return self.answer(200, json.dumps(tree).encode())
        if file := files.get(path.split("/", 5)[-1]):
            return self.answer(200, file.read_bytes())
        return self.answer(404, **{"X-Error-Code": "EntryNotFound"})

    def do_HEAD(self):
        self.do_GET()

    def answer(self, status, body=b"", **headers):
        self.send_response(status)
        etag = hashlib.sha256(body).hexdigest()
        for name, value in {
            "X-Repo-Commit": COMMIT,
            "ETag": etag,
            "Content-Length": len(body),
            **headers,
        }.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *_): ...


@contextmanager
def serving_hub(folder, cache):
    """Point the hub's client at a new `Hub` and an empty cache, and skip its pauses between retries."""
    with Hub(folder) as hub, pytest.MonkeyPatch.context() as patch:
        url = f"http://127.0.0.1:{hub.server_port}"
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, url)
        patch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        patch.setattr(constants, "ENDPOINT", url)
        patch.setattr(huggingface_hub.hf_api.api, "endpoint", url)
        patch.setattr(constants, "HF_HUB_CACHE", str(cache))
        patch.setattr(constants, "HF_HUB_OFFLINE", False)
        patch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        patch.setattr("huggingface_hub.utils._http.time", SimpleNamespace(sleep=lambda seconds: None))
        threading.Thread(target=hub.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield hub
        finally:
            hub.closed.set()
            hub.shutdown()
