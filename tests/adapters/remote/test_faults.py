"""Servers that are down, slow, dying or wrong, and the keys that they are shown."""

import base64
import logging
import socket
import time

import msgpack
import numpy as np
import pytest
from support import CUBES, cli, traces_of

import vlaprobe as vp
from vlaprobe.adapters.remote import pool

from .servers import STAY, DropError, OpenPi, Raw, Rest, VlaEval, instruction_of

every_protocol = pytest.mark.parametrize("kind", [OpenPi, VlaEval, Rest])
SECOND = CUBES.instructions()["train"][1].text
POINTERS = {b"__ndarray__": True, b"data": b"\1" * 56, b"dtype": "O", b"shape": [7]}


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr(pool, "_PAUSE_SECONDS", 0.05)


def named(stub, options=""):
    return f"{stub.name},preset=bridge,size=8{options}"


def errors(stub, count, options="", **limits):
    return [trace.error for trace in traces_of(named(stub, options), count, **{"max_steps": 2} | limits)]


@every_protocol
def test_a_server_that_is_down_is_refused_by_address(kind, tmp_path):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        result = cli("run", f"{kind.protocol}://{address}", "--out", tmp_path / "run")
    assert result.exit_code == 2
    assert f"{address}: [Errno" in result.stderr
    assert not (tmp_path / "run").exists()


def test_the_wrong_protocol_is_refused(monkeypatch):
    monkeypatch.setattr("vlaprobe.adapters.remote.openpi._METADATA_SECONDS", 0.1)
    with OpenPi() as stub, pytest.raises(vp.InputError, match="is the server openpi's"):
        vp.load(named(stub).replace("openpi", "vla-eval"))
    with VlaEval() as stub, pytest.raises(vp.InputError, match="is it vla-eval's"):
        vp.load(named(stub).replace("vla-eval", "openpi"))


@every_protocol
def test_the_first_answer_may_take_far_longer_than_later_ones(kind):
    ready = []

    def compile_first(request):
        ready.append(time.monotonic() + 1.5)
        time.sleep(max(0, ready[0] - time.monotonic()))
        return STAY

    with kind(compile_first) as stub:
        assert errors(stub, 2, ",timeout=1") == [None, None]
    assert len(stub.heard) == 4


@every_protocol
def test_a_server_that_dies_gives_errors_and_the_same_command_mends_them(kind, tmp_path):
    with kind(lambda request: stub.die() if len(stub.heard) > 10 else STAY) as stub:
        command = ["run", named(stub), "--out", tmp_path, "--episodes", 10, "--max-steps", 2, "--batch", 2]
        assert cli(*command).exit_code == 1
        episodes = vp.open(tmp_path).episodes()
        broken = [one for one in episodes if one["outcome"] == "error"]
        assert len(episodes) == 30 > len(broken) >= 24
        assert all(f"127.0.0.1:{stub.port}" in one["cause"] for one in broken)
        stub.answer = lambda request: STAY
        stub.stopped.clear()
        stub.start(stub.port)
        assert cli(*command).exit_code == 0


@every_protocol
@pytest.mark.parametrize("good_replies", [0, 4])
def test_a_server_that_hangs_is_not_waited_for_once_for_each_episode(kind, good_replies):
    with kind(lambda request: stub.stopped.wait() if len(stub.heard) > good_replies else STAY) as stub:
        found = errors(stub, 40, ",timeout=0.3,first_timeout=1.5", batch=4)
    assert all(f"no answer from {stub.name.partition(':')[2]}" in error for error in found)
    assert len(stub.heard) <= good_replies + 4 + 2


@every_protocol
def test_an_episode_that_hangs_or_drops_the_server_harms_no_other(kind):
    def drop(request):
        if instruction_of(request) == SECOND:
            raise DropError
        return STAY

    for answer in (drop, lambda request: stub.stopped.wait() if instruction_of(request) == SECOND else STAY):
        with kind(answer) as stub:
            assert [bool(error) for error in errors(stub, 3, ",timeout=0.5")] == [False, True, False]
        assert sum(instruction_of(request) == SECOND for request in stub.heard) <= 2 * 4


@pytest.mark.parametrize(("kind", "mended"), [(OpenPi, True), (Rest, True), (VlaEval, False)])
def test_a_lost_request_is_sent_again_unless_the_episode_s_state_went_with_it(kind, mended):
    def drop_second(request):
        if len(stub.heard) == 2:
            raise DropError
        return STAY

    with kind(drop_second) as stub:
        assert [error is None for error in errors(stub, 1)] == [mended]


@every_protocol
@pytest.mark.parametrize(
    "answer",
    [
        Raw(b"\xc1 not a message"),
        Raw(b""),
        Raw(msgpack.packb({"actions": POINTERS})),
        "error",
        None,
        ["1"] * 7,
        np.zeros(14),
        np.zeros((0, 7)),
        np.full(7, np.nan),
    ],
    ids=lambda answer: repr(answer)[:20],
)
def test_nonsense_gives_errors_and_never_failures(kind, answer):
    with kind(lambda request: answer) as stub:
        assert [trace.ending for trace in traces_of(named(stub), 2, max_steps=2)] == ["error"] * 2
    assert len(stub.heard) <= 4


@every_protocol
@pytest.mark.parametrize("where", ["environment", "login", "query"])
def test_a_key_reaches_the_server_and_nothing_else(kind, where, tmp_path, monkeypatch, caplog):
    caplog.set_level(logging.DEBUG)
    monkeypatch.setenv("LAB_KEY", "hunter2\n")
    login = base64.b64encode(b"me:hunter2").decode()
    with kind(lambda request: f"denied: {stub.headers[-1]} hunter2") as stub:
        name, header, value = {
            "environment": (
                f"{stub.name},key_env=LAB_KEY",
                "authorization",
                "Api-Key hunter2" if kind is OpenPi else "Bearer hunter2",
            ),
            "login": (stub.name.replace("//", "//me:hunter%32@"), "authorization", f"Basic {login}"),
            "query": (f"{stub.name}/act?t=hunter2", "path", "/act?t=hunter2"),
        }[where]
        ran = cli("run", f"{name},preset=bridge,size=8", "--out", tmp_path, "--episodes", 1)
        unset = cli("check", name)
    down = cli("check", name)
    assert stub.headers[-1][header] == value
    assert (ran.exit_code, unset.exit_code, down.exit_code) == (1, 2, 2)
    assert "denied" in ran.stderr
    run = vp.open(tmp_path)
    stored = [run.episodes(), [trace.error for _, trace in run.traces()]]
    stored += [(path, path.read_bytes()) for path in tmp_path.rglob("*.json")]
    everything = f"{ran.output}{unset.output}{down.output}{caplog.text}{stored}"
    assert "hunter" not in everything
    assert login not in everything


@pytest.mark.parametrize(
    "rest",
    [
        "me:hunter2@127.0.0.1:1",
        "ws://me:hunter2/x@127.0.0.1:1",
        "ws://[hunter2",
        "http://127.0.0.1:1/hunter2",
        "ws://127.0.0.1:1,key_env=hunter2",
        "ws://127.0.0.1:1?t=hunter2,size=1,size=2",
    ],
)
def test_a_malformed_name_is_refused_without_repeating_its_key(rest):
    with pytest.raises(vp.InputError) as refusal:
        vp.load(f"openpi:{rest}")
    assert "hunter" not in str(refusal.value)
    assert "cannot connect" not in str(refusal.value)
