"""`vlaprobe serve`, with our own client and with one that knows only openpi's protocol."""

import dataclasses
import http.client
import re
import signal
import subprocess
import sys

import numpy as np
import pytest
from support import CUBES, Acts, cli, stay, traces_of
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

import vlaprobe as vp
from vlaprobe.adapters.remote.codecs import OPENPI
from vlaprobe.evaluate.rollout import runner
from vlaprobe.testing import assert_conforms

from .servers import EXAMPLE, assert_same_episodes, serving

PICTURE = np.zeros((8, 8, 3), np.uint8)


class Everything(vp.Policy):
    """Its actions depend on every part of the interface that an unprivileged policy has."""

    cameras = {"main": (12, 16), "wrist": (8, 8)}
    goal_image, frame_window, control_hz = True, 3, 10

    def __init__(self, **declarations):
        vars(self).update(declarations)

    def study(self, training):
        self.goals = {one.text: one.goal for one in training.instructions}

    def prepare_frame(self, camera, frame):
        frame[0] = 0
        return frame[::2]

    def act(self, obs):
        chunks, window = [], obs.window
        for i, (memory, rng) in enumerate(zip(obs.memory, obs.rng, strict=True)):
            memory["calls"] = memory.get("calls", 0) + 1
            pictures = [*window.images.values(), *obs.images.values(), *obs.goal_images.values()]
            senses = [obs.ee_pos, obs.ee_rpy, obs.gripper, obs.joints, obs.step, window.ee_pos, window.real]
            total = sum(float(array[i].sum()) for array in pictures + senses) + memory["calls"]
            chunks.append(0.01 * np.sin(total + rng.normal(size=(4, 7))))
        intents = [self.goals[text] if len(text) % 2 else vp.NO_PARSE for text in obs.instruction]
        done = [
            m["calls"] == 2 and "red" in text for m, text in zip(obs.memory, obs.instruction, strict=True)
        ]
        return vp.Reply(np.array(chunks), done=done, intent=intents)


def ask(link, **request):
    link.send(OPENPI.pack({key.replace("__", "/"): value for key, value in request.items()}))
    frame = link.recv(20)
    return frame if isinstance(frame, str) else OPENPI.unpack(frame)["actions"]


def converse(address, *requests, **options):
    with connect(address, proxy=None, **options) as link:
        link.recv(20)
        return [ask(link, **request) for request in requests]


def test_the_command_serves_the_example_on_loopback_until_interrupted():
    command = [sys.executable, "-m", "vlaprobe", "serve", EXAMPLE, "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            name = re.search(r"openpi:ws://127\.0\.0\.1:\d+", server.stderr.readline())[0]
            remote = traces_of(name, 6, batch=2, workers=2)
        finally:
            server.send_signal(signal.SIGINT)
        assert (server.stderr.read(), server.wait(20)) == ("", 0)
    assert all(trace.success for trace in remote)
    assert_same_episodes(remote, traces_of(EXAMPLE, 6))


@pytest.mark.parametrize(
    "declarations", [{}, {"execute_steps": 2, "action_space": "libero"}, {"ensemble_decay": 0.3}]
)
def test_memory_noise_history_chunks_done_and_intent_all_carry_over(declarations):
    local = traces_of(Everything(**declarations), 8, max_steps=10)
    assert {trace.ending for trace in local} == {"done", "limit"}
    with serving(Everything(**declarations)) as address:
        assert_same_episodes(traces_of(f"openpi:{address}", 8, max_steps=10, batch=3, workers=2), local)
        assert_conforms(f"openpi:{address}", steps=4, tolerance=0)


def test_waiting_requests_share_a_call(monkeypatch):
    monkeypatch.setattr("vlaprobe.adapters.remote.server._LINGER_SECONDS", 0.5)
    sizes = []
    with serving(Acts(lambda obs: sizes.append(len(obs)) or stay(obs)), batch=4) as address:
        traces_of(f"openpi:{address}", 4, max_steps=3)
    assert sizes[-2:] == [4, 4]


def test_an_episode_that_breaks_the_policy_is_the_only_error():
    second = CUBES.instructions()["train"][1].text

    def act(obs):
        if second in obs.instruction and obs.step.max() == 1:
            raise KeyError("no such word")
        return stay(obs)

    with serving(Acts(act)) as address:
        traces = traces_of(f"openpi:{address}", 3, max_steps=3)
    assert [trace.ending for trace in traces] == ["limit", "error", "limit"]
    assert "KeyError: 'no such word'" in traces[1].error.partition("\n")[0]


def test_what_cannot_be_carried_is_refused(tmp_path):
    assert "oracle is privileged" in cli("serve", "oracle", "--port", 0).stderr
    with serving(Everything()) as address:
        assert "cannot listen" in cli("serve", EXAMPLE, "--port", address.rpartition(":")[2]).stderr
        for options, message in {",preset=libero": "serves bridge", ",size=8": "leave out size="}.items():
            with pytest.raises(vp.InputError, match=message):
                vp.load(f"openpi:{address}{options}")
        with pytest.raises(vp.InputError, match="studied other instructions"):
            vp.run(f"openpi:{address},preset=bridge", out=tmp_path, draw=1)


class Drifts(vp.Policy):
    """Nothing that the server says of itself shows `speed` or `noise`."""

    speed, noise = 0.01, 0.0

    def act(self, obs):
        return [[self.speed + np.random.default_rng().normal(0, self.noise), 0, 0, 0, 0, 0, 1]] * len(obs)


@pytest.mark.parametrize(
    ("change", "error", "warned"),
    [({}, False, False), ({"speed": 0.02}, True, False), ({"noise": 0.1}, False, True)],
)
def test_a_server_that_comes_back_during_a_run_must_have_the_same_model(change, error, warned, caplog):
    def play():
        """Unlike a run, this does not start the client afresh."""
        episodes = list(CUBES.episodes([("train", 0)]))
        return runner.rollout(vp.load_benchmark(CUBES), client, episodes, max_steps=2, workers=1)[0].error

    with serving(Drifts()) as address:
        client = vp.load(f"openpi:{address},retries=1")
        assert play() is None
    assert "lost" in play()
    vars(returned := Drifts()).update(change)
    with serving(returned, port=int(address.rpartition(":")[2])):
        assert ["another policy" in (play() or "") for _ in range(2)] == [error] * 2
    assert ("could not be checked" in caplog.text) == warned


def test_another_policy_at_the_same_address_never_joins_a_run(tmp_path):
    limits = {"out": tmp_path, "split": "train", "max_steps": 1}
    with serving(Everything()) as address:
        policy = vp.load(f"openpi:{address}")
        vp.run(policy, episodes=1, **limits)
    with serving(Everything(execute_steps=1), port=int(address.rpartition(":")[2])):
        for named in (policy, f"openpi:{address}"):
            with pytest.raises(vp.InputError, match="another policy"):
                vp.run(named, episodes=2, **limits)


@pytest.mark.parametrize(
    ("reads", "request_", "message"),
    [
        ("memory", {}, "reads obs.memory, so each request needs `step`"),
        ("ee_pos", {}, "needs `observation/ee_pos`"),
        ("poses", {}, "privileged"),
        ("images", {"step": 3}, "continues no episode"),
        ("images", {"step": -1}, "cannot be -1"),
        ("images", {"prompt": None}, "`prompt`"),
        ("images", {"observation__image": PICTURE / 255}, "must be uint8 of shape (8, 8, 3)"),
        ("images", {"observation__image": PICTURE[:4]}, "must be uint8 of shape (8, 8, 3)"),
    ],
)
def test_another_client_is_told_what_it_left_out(reads, request_, message):
    with serving(Acts(lambda obs: (getattr(obs, reads), stay(obs))[1], cameras={"main": (8, 8)})) as address:
        (reply,) = converse(address, {"prompt": "go", "observation__image": PICTURE} | request_)
    assert message in reply


def test_another_client_starts_each_episode_with_step_0():
    def count(obs):
        obs.memory[0]["n"] = obs.memory[0].get("n", 0) + 1
        return np.full((1, 7), obs.memory[0]["n"])

    with serving(Acts(count)) as address:
        replies = converse(address, *({"prompt": b"go", "step": step} for step in (0, 1, 5, 0, 1)))
    assert [reply[0, 0] for reply in replies] == [1, 2, 3, 1, 2]


def test_a_policy_of_one_episode_at_a_time_is_not_shared_between_clients():
    with serving(Acts(stay, one_at_a_time=True)) as address, connect(address, proxy=None) as link:
        link.recv(20)
        ask(link, prompt="go", step=0)
        assert [t.error for t in traces_of(f"openpi:{address}", 3, max_steps=2, workers=2)] == [None] * 3
        assert "another has begun" in ask(link, prompt="go", step=1)


def test_only_clients_with_the_key_and_no_web_page_get_in(monkeypatch):
    monkeypatch.setenv("RIGHT", "hunter2")
    monkeypatch.setenv("WRONG", "hunter3")
    with serving(Acts(stay), key="hunter2") as address:
        assert traces_of(f"openpi:{address},key_env=RIGHT", 1, max_steps=1)[0].error is None
        for option in ("", ",key_env=WRONG"):
            with pytest.raises(vp.InputError, match="HTTP 401"):
                vp.load(f"openpi:{address}{option}")
        with pytest.raises(InvalidStatus, match="403"):
            converse(
                address, origin="http://localhost", additional_headers={"Authorization": "Api-Key hunter2"}
            )
        health = http.client.HTTPConnection(address.removeprefix("ws://"))
        health.request("GET", "/healthz")
        assert health.getresponse().status == 200


@pytest.mark.parametrize("name", ["Hosted", "hosted"])
def test_a_served_policy_s_keys_do_not_reach_its_clients(name, tmp_path):
    (file := tmp_path / "hosted.py").write_text(
        "import vlaprobe as vp\n"
        "def hosted(obs, api_key, url):\n"
        "    raise RuntimeError(f'401 for {api_key} at {url}')\n"
        "class Hosted(vp.Policy):\n"
        "    def __init__(self, api_key, url): self.given = api_key, url\n"
        "    def act(self, obs): hosted(obs, *self.given)\n"
    )
    with serving(f"{file}:{name},api_key=hunter2,url=http://me:sesame@models") as address:
        run = vp.run(f"openpi:{address}", out=tmp_path / "run", split="train", episodes=1, progress=False)
    (episode,) = run.episodes()
    assert "401 for *** at http://***@models" in episode["cause"]
    assert not re.search("hunter2|sesame", str(episode))


@pytest.mark.parametrize("state", [None, np.arange(8.0)[None]])
def test_libero_s_own_state_reaches_a_served_policy(state):
    seen = []
    traces_of(Acts(lambda obs: seen.append(obs) or stay(obs)), 1, max_steps=1)
    window = dataclasses.replace(seen[0].window, state={} if state is None else {"libero": state[:, None]})
    with serving(Acts(lambda obs: seen.append(obs.libero_state) or stay(obs))) as address:
        vp.load(f"openpi:{address}").act(dataclasses.replace(seen[0], window=window))
    np.testing.assert_array_equal(seen[1], state)
