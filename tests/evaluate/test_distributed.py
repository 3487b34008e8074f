"""Replicas in other processes. The GPUs here are only names; no test needs a real one."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from processes import contents, rows_stored, start, wait_until
from support import Acts, cli, stay

import vlaprobe as vp
from vlaprobe.evaluate.distributed.worker import PolicyPayload

# Leaves a file for each process that it plays in, and kills the first to reach its tenth call if told to.
WITNESS = """
import os, pathlib
from vlaprobe.adapters.scripted import ScriptedPolicy

class Witness(ScriptedPolicy):
    calls = 0

    def act(self, obs):
        folder = pathlib.Path({folder!r})
        (folder / f"seen-{{os.environ.get('CUDA_VISIBLE_DEVICES')}}-{{os.getpid()}}").touch()
        self.calls += 1
        if self.calls == 10 and (folder / "die").exists():
            (folder / "die").unlink()
            os._exit(1)
        return super().act(obs)
"""
POLICY = "witness.py:Witness,noise_mm=20"


@pytest.fixture(autouse=True)
def witness(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("witness.py").write_text(WITNESS.format(folder=str(tmp_path)))


def test_each_gpu_gets_a_replica_and_a_lost_one_changes_no_episode(monkeypatch, caplog):
    vp.run(POLICY, out="one", episodes=100, progress=False)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,5,7")
    Path("die").touch()
    assert cli("run", POLICY, "--out", "two", "--episodes", 100, "--gpus", 2, "--batch", 8).exit_code == 0
    assert "A worker was lost" in caplog.text
    assert {file.name.split("-")[1] for file in Path().glob("seen-[357]-*")} == {"3", "5"}
    assert contents("two") == contents("one")
    assert rows_stored(Path("two")) == 300


def test_a_replica_s_refusal_is_the_run_s(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    with pytest.raises(vp.InputError, match="unknown policy 'orcale'"):
        vp.probe("orcale", gpus=1)


@pytest.mark.parametrize(
    ("policy", "options", "message"),
    [
        ("oracle", {"gpus": 3}, "more than the 2"),
        ("oracle", {"gpus": 2, "ray": "auto"}, "give one"),
        (Acts(stay), {"gpus": 2}, "give its name"),
        ("absent.py:Mine", {"gpus": 2}, "absent.py: No such file"),
    ],
)
def test_what_cannot_be_spread_is_refused(monkeypatch, policy, options, message):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,1")
    with pytest.raises(vp.InputError, match=message):
        vp.run(policy, out="out", **options)
    assert not Path("out").exists()


def test_a_policy_s_file_travels_with_it_and_keeps_its_label(tmp_path):
    parcel = PolicyPayload.pack(POLICY)
    Path("witness.py").write_text("another version")
    policy = parcel.unpack(tmp_path / "elsewhere")
    assert (type(policy).__name__, policy.label) == ("Witness", POLICY)


# Ray's dashboard process starts even when the dashboard and usage statistics are off, and asks cloud
# metadata servers where it is. A test must stay on loopback, so that process is left out.
CLUSTER = """
import sys
import ray._private.node
from ray.cluster_utils import Cluster

ray._private.node.Node.start_api_server = lambda *_, **__: None
options = dict(num_cpus=1, num_gpus=1, object_store_memory=80_000_000, node_ip_address="127.0.0.1")
cluster = Cluster()
cluster.add_node(include_dashboard=False, **options)
second = cluster.add_node(**options)
print(cluster.address, flush=True)
try:
    if sys.stdin.readline():
        cluster.remove_node(second, allow_graceful=False)
        sys.stdin.read()
finally:
    cluster.shutdown()
"""
ON_LOOPBACK = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}


@pytest.mark.peers
def test_a_ray_cluster_that_loses_a_node_gives_the_episodes_of_one_process(tmp_path):
    (elsewhere := tmp_path / "elsewhere").mkdir()
    environment, pipes = os.environ | ON_LOOPBACK, {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(
        [sys.executable, "-c", CLUSTER], cwd=elsewhere, env=environment, text=True, **pipes
    ) as cluster:
        address = cluster.stdout.readline().strip()
        assert address.startswith("127.0.0.1:")
        with start(
            "run", POLICY, "--out", "ray", "--episodes", 800, "--ray", address, env=environment
        ) as driver:
            try:
                wait_until(lambda: driver.poll() is not None or len(list(Path().glob("seen-0-*"))) == 2)
                print("lose a node", file=cluster.stdin, flush=True)
                _, message = driver.communicate(timeout=200)
            finally:
                driver.kill()
    assert driver.returncode == 0, message
    assert "A worker was lost" in message
    assert not list(elsewhere.iterdir())
    vp.run(POLICY, out="one", episodes=800, progress=False)
    assert contents("ray") == contents("one")
    assert rows_stored(Path("ray")) == 2400


@pytest.mark.peers
@pytest.mark.parametrize(
    ("nodes", "workers", "expected"),
    [
        ([{"CPU": 4}, {"CPU": 32, "GPU": 4}, {"CPU": 8, "GPU": 2}], None, (6, 4, 1)),
        ([{"CPU": 0}, {"CPU": 8}, {"CPU": 8}], None, (2, 8, 0)),
        ([{"CPU": 8}, {"CPU": 8}], 1, (16, 1, 0)),
    ],
)
def test_a_cluster_gets_a_replica_for_each_gpu_or_else_each_node(nodes, workers, expected):
    from vlaprobe.evaluate.distributed.cluster import replicas_for

    assert replicas_for(nodes, workers) == expected


@pytest.mark.peers
def test_an_address_without_a_cluster_is_refused():
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        with pytest.raises(vp.InputError, match="cannot join the Ray cluster"):
            vp.run("oracle", out="out", ray=f"127.0.0.1:{unanswered.getsockname()[1]}")
