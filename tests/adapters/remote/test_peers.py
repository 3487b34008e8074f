"""The clients and the server against other people's own code."""

import asyncio
import json
import os
import subprocess
import sys
import time
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from support import Acts, stay, traces_of
from websockets.asyncio.server import serve

import vlaprobe as vp
from vlaprobe.adapters.remote.codecs import OPENPI
from vlaprobe.testing import assert_conforms

from .servers import EXAMPLE, STAY, Rest, assert_same_episodes, example_chunk, serving

pytestmark = pytest.mark.peers


@contextmanager
def vla_eval_serving(model):
    from anyio.from_thread import start_blocking_portal
    from vla_eval.model_servers.serve import serve_async

    with start_blocking_portal() as portal:
        task, port = portal.start_task(partial(serve_async, model, "127.0.0.1", 0))
        try:
            yield f"vla-eval:ws://127.0.0.1:{port},preset=bridge,size=224"
        finally:
            task.cancel()


def model_server(predict, **options):
    from vla_eval.model_servers.predict import PredictModelServer

    class Model(PredictModelServer):
        sizes, ended = [], []

        def predict_batch(self, observations, contexts):
            self.sizes.append(len(observations))
            return [{"actions": predict(*pair)} for pair in zip(observations, contexts, strict=True)]

        async def on_episode_end(self, result, context):
            self.ended.append(result)
            await super().on_episode_end(result, context)

    return Model(**options)


def test_vla_eval_s_server_batches_and_buffers_the_example_s_chunks_for_each_episode():
    example = vp.load(EXAMPLE)
    model = model_server(
        lambda obs, _: example_chunk(
            example, obs["images"]["primary"], obs["task_description"], obs["states"][:3]
        ),
        chunk_size=28,
        max_batch_size=4,
        max_wait_time=0.2,
    )
    with vla_eval_serving(model) as name:
        remote = traces_of(name, 10, max_steps=28, batch=4, workers=2)
        assert (sum(model.sizes), max(model.sizes) > 1) == (10, True)
        assert model.ended[0]["steps"] in [trace.steps for trace in remote]
        assert_conforms(name)

    def in_single_precision(obs):  # which is what this server makes of every action
        reply = example.act(obs)
        return vp.Reply(reply.actions.astype(np.float32), reply.done)

    assert all(trace.success for trace in remote)
    assert_same_episodes(remote, traces_of(Acts(in_single_precision, cameras=example.cameras), 10))


def test_an_exception_in_vla_eval_s_server_is_an_error_with_its_message():
    with vla_eval_serving(model_server(lambda _, context: STAY + 0 / (1 - context.step))) as name:
        assert all("ZeroDivisionError" in trace.error for trace in traces_of(name, 2))


def test_the_declarations_of_vla_eval_s_own_x_vla_profiles_are_refused():
    from vla_eval import specs
    from vla_eval.model_servers.xvla import _PROFILE_OBS_PARAMS

    model = model_server(lambda *_: STAY)
    model.get_action_spec = lambda: {"position": specs.POSITION_DELTA, "rotation": specs.ROTATION_AA}
    model.get_observation_spec = lambda: {"image": specs.IMAGE_RGB, "language": specs.LANGUAGE}
    with vla_eval_serving(model) as name:
        assert list(vp.load(name).cameras) == ["main"]
        for profile, message in {"libero": "absolute_action", "simpler_widowx": "control_mode"}.items():
            model.get_observation_params = _PROFILE_OBS_PARAMS[profile].copy
            with pytest.raises(vp.InputError, match=message):
                vp.load(name)


def test_json_numpy_reads_our_requests_and_we_read_its_replies():
    import json_numpy

    with Rest(lambda request: np.append(np.full(6, request["image"].mean() / 1e5), 1)) as stub:
        stub.pack, stub.unpack = lambda answer: json_numpy.dumps(answer).encode(), json_numpy.loads
        (trace,) = traces_of(f"{stub.name},dataset=bridge_orig", 1, max_steps=1)
    assert stub.heard[0]["image"].shape == (224, 224, 3)
    assert trace.actions[0, 0] == pytest.approx(stub.heard[0]["image"].mean() / 1e5)


@pytest.mark.skipif("OPENPI_PYTHON" not in os.environ, reason="`make test-peers` makes its environment")
def test_openpi_s_own_client_gets_the_example_s_actions(tmp_path):
    example, seen = vp.load(EXAMPLE), []
    traces_of(Acts(lambda obs: seen.append(obs) or stay(obs), cameras=example.cameras), 1, max_steps=1)
    (obs,) = seen
    np.savez(
        tmp_path / "in.npz", image=obs.images["main"][0], prompt=obs.instruction[0], ee_pos=obs.ee_pos[0]
    )
    with serving(example, key="hunter2") as address:
        command = [os.environ["OPENPI_PYTHON"], Path(__file__).with_name("openpi_side.py"), address]
        found = json.loads(subprocess.check_output([*command, tmp_path / "in.npz"], timeout=120))
    np.testing.assert_array_equal(found["actions"], example.act(obs).actions[0])
    assert found["metadata"]["vlaprobe"]["cameras"] == {"main": [224, 224]}
    assert "needs `observation/ee_pos`" in found["error"]


def test_a_first_reply_that_blocks_the_server_outlasts_every_keep_alive():
    """websockets would give up after 40 s, and a later reply after 60 s."""
    heard = []

    async def as_openpi_does(link):
        await link.send(OPENPI.pack({}))
        async for frame in link:
            heard.append(frame)
            time.sleep(0 if heard[1:] else 65)  # in the event loop, which answers nothing meanwhile
            await link.send(OPENPI.pack({"actions": STAY}))

    async def main():
        async with serve(as_openpi_does, "127.0.0.1", 0, compression=None, max_size=None) as server:
            name = f"openpi:ws://127.0.0.1:{server.sockets[0].getsockname()[1]},preset=bridge"
            return await asyncio.to_thread(traces_of, name, 3, max_steps=2)

    assert [trace.error for trace in asyncio.run(main())] == [None] * 3
    assert len(heard) == 6


def test_what_new_writes_installs_as_a_plugin(tmp_path):
    vp.new("my-arm", tmp_path)
    install = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", tmp_path / "site"]
    subprocess.run([*install, tmp_path / "my-arm"], check=True)
    program = f"import sys, vlaprobe; sys.path.append({str(tmp_path / 'site')!r}); "
    program += "print(vlaprobe.load('my-arm,height=0.1').height)"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "0.1\n"
