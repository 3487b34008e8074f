"""CPU that each protocol adds to a query at 224 x 224: python benchmarks/remote.py

The same episodes run in process and through a server in a child process, with a policy that costs nothing.
The client's share is all of this process's CPU time inside `act`, on every thread. vla-eval's server is its
own package's, and is left out where that is not installed.
"""

import asyncio
import importlib.util
import json
import multiprocessing
import statistics
import threading
import time
from base64 import b64decode, b64encode
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np

import vlaprobe as vp
from vlaprobe.adapters.remote.server import Server
from vlaprobe.evaluate.rollout.runner import rollout

SUITE = vp.load_suite("cubes")
STAY = np.array([0, 0, 0, 0, 0, 0, 1.0])
QUERIES, REPEATS = 480, 5


class Still(vp.Policy):
    cameras = {"main": (224, 224)}

    def act(self, obs):
        return np.tile(STAY, (len(obs), 1))


def serve_ours(tell):
    server = Server(Still(), SUITE.training(), port=0)
    tell(f"openpi:{server.address}")
    server.serve()


def serve_vla_eval(tell):
    import anyio
    from vla_eval.model_servers.predict import PredictModelServer
    from vla_eval.model_servers.serve import serve_async

    class Model(PredictModelServer):
        def predict(self, obs, ctx):
            return {"actions": STAY}

    async def main():
        async with anyio.create_task_group() as group:
            port = await group.start(serve_async, Model(), "127.0.0.1", 0, 10_000)
            tell(f"vla-eval:ws://127.0.0.1:{port},preset=bridge,size=224")

    asyncio.run(main())


def serve_rest(tell):
    reply = json.dumps({"__numpy__": b64encode(STAY).decode(), "dtype": "<f8", "shape": [7]}).encode()

    class Handler(BaseHTTPRequestHandler):
        protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

        def do_POST(self):
            b64decode(json.loads(self.rfile.read(int(self.headers["Content-Length"])))["image"]["__numpy__"])
            self.send_response(200)
            self.send_header("Content-Length", str(len(reply)))
            self.end_headers()
            self.wfile.write(reply)

        def log_message(self, *_): ...

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    tell(f"openvla-rest:http://127.0.0.1:{server.server_port},preset=bridge,size=224,jpeg=false")
    server.serve_forever()


def child(serve, pipe):
    """Serves on a thread, and tells its CPU time whenever it is asked."""
    threading.Thread(target=serve, args=[pipe.send], daemon=True).start()
    while pipe.recv():
        pipe.send(time.process_time())


def milliseconds(policy, steps, batch, server_clock):
    """For one query: the client's CPU, and the server's."""
    spent, count = 0.0, QUERIES // steps

    def act(obs):
        nonlocal spent
        started = time.process_time()
        actions = policy.act(obs)
        spent += time.process_time() - started
        return actions

    episodes = SUITE.episodes([("train", index) for index in range(count)], seed=0, draw=0)
    before = server_clock()
    options = {"max_steps": steps, "batch": batch, "workers": 1, "act": act}
    traces = rollout(vp.load_benchmark(SUITE), policy, list(episodes), **options)
    assert all(trace.error is None for trace in traces)
    return 1000 * spent / QUERIES, 1000 * (server_clock() - before) / QUERIES


def report(name, policy, server_clock=lambda: 0.0):
    for steps, batch in ((30, policy.max_batch or 16), (30, 1), (1, policy.max_batch or 16)):
        trials = [milliseconds(policy, steps, min(batch, 16), server_clock) for _ in range(REPEATS)]
        client, server = map(statistics.median, zip(*trials, strict=True))
        print(f"{name:<14}{steps:>18}{min(batch, 16):>7}{client:>12.3f}{server:>12.3f}", flush=True)


def main():
    print(f"{'':<14}{'queries an episode':>18}{'batch':>7}{'client ms':>12}{'server ms':>12}")
    report("in process", Still())
    context = multiprocessing.get_context("spawn")
    for serve in (serve_ours, *[serve_vla_eval] * bool(importlib.util.find_spec("vla_eval")), serve_rest):
        pipe, theirs = context.Pipe()
        process = context.Process(target=child, args=(serve, theirs), daemon=True)
        process.start()
        name = pipe.recv()
        report(name.partition(":")[0], vp.load(name), lambda pipe=pipe: pipe.send(True) or pipe.recv())
        process.terminate()


if __name__ == "__main__":
    main()
