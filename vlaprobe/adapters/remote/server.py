"""Serves a policy over openpi's protocol. Requests that wait together are answered in one batch."""

import asyncio
import hmac
import queue
import time
import traceback
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import Any

import numpy as np
from websockets.asyncio import server as websockets
from websockets.exceptions import ConnectionClosed
from websockets.frames import CloseCode
from websockets.http11 import Request, Response

from vlaprobe.adapters.execution import Schedule, check_declarations
from vlaprobe.adapters.planner import Planner
from vlaprobe.adapters.remote import background, served
from vlaprobe.adapters.remote.codecs import OPENPI
from vlaprobe.adapters.replies import read_reply
from vlaprobe.adapters.scrubbing import without_keys
from vlaprobe.core.errors import InputError
from vlaprobe.core.policy import Policy
from vlaprobe.records import reading
from vlaprobe.scenes.action_conversion import ACTION_SPACES
from vlaprobe.scenes.tabletop.suite import Training

_LINGER_SECONDS = 0.002  # for the rest of a batch that a client has begun to send
_SPARE_BYTES = 16 << 20  # in a request, for what the policy does not use
_Outcome = dict[str, object] | Exception


@dataclass(eq=False)
class _EpisodeState:
    rng: np.random.Generator
    schedule: Schedule
    memory: dict[Any, Any] = field(default_factory=dict)
    step: int | None = None  # of the latest query


@dataclass
class _Job:
    request: served.InferenceRequest
    episode: _EpisodeState | None  # None at an episode's start
    reply: asyncio.Future[_Outcome]


class Server:
    """A policy server, which listens once it is made. The policy acts in the thread that calls `serve`."""

    def __init__(
        self,
        policy: Policy,
        training: Training,
        *,
        host: str = "127.0.0.1",
        port: int = 8000,
        batch: int | None = None,
        key: str | None = None,
    ) -> None:
        if isinstance(policy, Planner):
            raise InputError(
                f"{policy.label or type(policy).__name__} is a planner: its skills need the simulator's own "
                "controller, which no client of openpi's protocol has"
            )
        if policy.privileged:
            raise InputError(
                f"{policy.label or type(policy).__name__} is privileged: it reads true poses and goals, "
                "which no client of openpi's protocol has"
            )
        policy.study(training)
        check_declarations(policy)
        metadata = served.ServerMetadata.of(policy, training)
        self._policy, self._key = policy, key
        self._metadata = OPENPI.pack({served.METADATA_KEY: metadata.model_dump()})
        self._batch = 1 if policy.one_at_a_time else batch or metadata.max_batch
        self._jobs: queue.SimpleQueue[_Job | None] = queue.SimpleQueue()
        self._latest: _EpisodeState | None = None
        self._clients = 0
        with reading(f"cannot listen on {host}:{port}"):
            self._listener = background.run(self._listen(host, port))
        bound = next(iter(self._listener.sockets)).getsockname()[1]
        self.address = f"ws://[{host}]:{bound}" if ":" in host else f"ws://{host}:{bound}"

    def serve(self) -> None:
        """Answer until `stop` or an interrupt."""
        try:
            while jobs := self._next_batch():
                while jobs:
                    key = jobs[0].request.batch_key
                    self._answer([job for job in jobs if job.request.batch_key == key])
                    jobs = [job for job in jobs if job.request.batch_key != key]
        finally:
            background.run(self._close())

    def stop(self) -> None:
        """Make `serve` return. Any thread may call this."""
        self._jobs.put(None)

    def _next_batch(self) -> list[_Job]:
        jobs: list[_Job] = []
        with suppress(queue.Empty):
            while len(jobs) < self._batch:
                linger = _LINGER_SECONDS if len(jobs) < self._clients else 0
                if (job := self._jobs.get(timeout=linger if jobs else None)) is None:
                    return []
                jobs.append(job)
        return jobs

    def _answer(self, jobs: Sequence[_Job]) -> None:
        outcomes: Sequence[tuple[_Job, _Outcome]]
        try:
            outcomes = list(zip(jobs, self._act(jobs), strict=True))
        except Exception as error:
            # The call may have changed any episode's memory, so only those at their start can try again.
            outcomes = [(job, error) for job in jobs if job.episode or len(jobs) == 1]
            for job in [job for job in jobs if not job.episode and len(jobs) > 1]:
                self._answer([job])
        background.loop().call_soon_threadsafe(_deliver, outcomes)

    def _act(self, jobs: Sequence[_Job]) -> list[dict[str, object]]:
        policy, started = self._policy, time.perf_counter()
        if policy.one_at_a_time and jobs[0].episode not in (None, self._latest):
            raise InputError("the policy runs one episode at a time, and another has begun since this one")
        episodes = [job.episode or _EpisodeState(job.request.new_rng(), Schedule(policy)) for job in jobs]
        self._latest = episodes[-1]
        memories, rngs = [one.memory for one in episodes], [one.rng for one in episodes]
        obs = served.collate([job.request for job in jobs], memories, rngs, policy.prepare_frame)
        parsed = read_reply(policy.act(obs), len(jobs), ACTION_SPACES[policy.action_space].size)
        timing = {"infer_ms": 1000 * (time.perf_counter() - started)}
        replies: list[dict[str, object]] = []
        for job, episode, chunk, done, intent in zip(
            jobs, episodes, parsed.chunks, parsed.done, parsed.intents, strict=True
        ):
            job.episode, episode.step = episode, job.request.step
            # A chunk with a non-finite row goes whole, for the client to see it as a local run would.
            actions = episode.schedule.take(chunk) if np.isfinite(chunk).all() else chunk
            reply = {"actions": actions, "done": done, "intent": served.write_intent(intent)}
            replies.append(reply | {"server_timing": timing})
        return replies

    async def _listen(self, host: str, port: int) -> websockets.Server:
        pixels = sum(height * width for height, width in self._policy.cameras.values())
        return await websockets.serve(
            self._handle,
            host,
            port,
            process_request=self._check_request,
            origins=[None],  # a web page may not use a server on its reader's loopback
            compression=None,
            max_size=3 * pixels * (self._policy.frame_window + 1) + _SPARE_BYTES,
            logger=background.SILENT,
            # A policy that holds the GIL for minutes would let either of these run out.
            ping_interval=None,
            open_timeout=None,
        )

    async def _close(self) -> None:
        for connection in self._listener.connections:
            connection.transport.abort()
        self._listener.close()
        await asyncio.sleep(0)  # closing is a task of its own

    def _check_request(self, connection: websockets.ServerConnection, request: Request) -> Response | None:
        if request.path == "/healthz":
            return connection.respond(HTTPStatus.OK, "OK\n")
        shown = ",".join(request.headers.get_all("Authorization")).encode(errors="replace")
        if self._key is not None and not hmac.compare_digest(shown, f"Api-Key {self._key}".encode()):
            return connection.respond(HTTPStatus.UNAUTHORIZED, "Send Authorization: Api-Key KEY\n")
        return None

    async def _handle(self, connection: websockets.ServerConnection) -> None:
        self._clients += 1
        episode = None
        try:
            await connection.send(self._metadata)
            async for frame in connection:
                job = self._job(served.InferenceRequest.read(OPENPI.unpack(frame), self._policy), episode)
                self._jobs.put(job)
                if isinstance(reply := await job.reply, Exception):
                    raise reply
                episode = job.episode
                await connection.send(OPENPI.pack(reply))
        except ConnectionClosed:
            pass
        except Exception as error:
            details = (
                str(error) if isinstance(error, InputError) else "".join(traceback.format_exception(error))
            )
            await connection.send(without_keys(details, self._policy))
            await connection.close(CloseCode.INTERNAL_ERROR, "The previous frame has the error.")
        finally:
            self._clients -= 1

    def _job(self, request: served.InferenceRequest, episode: _EpisodeState | None) -> _Job:
        if request.step is None and (self._policy.one_at_a_time or self._policy.ensemble_decay is not None):
            raise InputError("the policy keeps state through an episode, so each request needs `step`")
        if request.step and (episode is None or episode.step is None or request.step <= episode.step):
            raise InputError(
                f"step {request.step} continues no episode on this connection: "
                "each starts at step 0 and counts up"
            )
        return _Job(request, episode if request.step else None, background.loop().create_future())


def _deliver(outcomes: Sequence[tuple[_Job, _Outcome]]) -> None:
    for job, outcome in outcomes:
        job.reply.set_result(outcome)
