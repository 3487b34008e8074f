import shutil

import pytest

pytest.importorskip("huggingface_hub")

from huggingface_hub import constants, hf_hub_download
from local_hub import COMMIT, serving_hub

from vlaprobe.adapters import checkpoints
from vlaprobe.adapters.checkpoints import Checkpoint, check_tensors
from vlaprobe.core.errors import InputError
from vlaprobe.train.folder import SourceRecord


@pytest.fixture
def hub_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    return tmp_path


@pytest.fixture
def offline(hub_cache, monkeypatch):
    """No network, and one model in the hub's cache."""
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    repository = hub_cache / "models--lab--robot"
    (repository / "snapshots" / COMMIT).mkdir(parents=True)
    (repository / "snapshots" / COMMIT / "config.json").write_text('{"a": 1}')
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(COMMIT)


@pytest.mark.parametrize("revision", [None, "main", COMMIT])
def test_a_cached_hub_model_opens_offline(offline, revision):
    checkpoint = Checkpoint.open("lab/robot", revision)
    assert checkpoint.json("config.json") == {"a": 1}
    assert (checkpoint.name, checkpoint.identity()) == ("robot", f"revision:{COMMIT}")


@pytest.mark.parametrize(("revision", "follows_main"), [(None, True), ("main", True), (COMMIT, False)])
def test_a_training_notices_a_new_commit_unless_it_was_pinned(offline, hub_cache, revision, follows_main):
    checkpoint, repository = Checkpoint.open("lab/robot", revision), hub_cache / "models--lab--robot"
    record, identity = SourceRecord(source="lab/robot", revision=revision, files=[]), checkpoint.identity()
    assert not record.has_changed(identity)
    shutil.copytree(checkpoint.folder, repository / "snapshots" / COMMIT[::-1])
    (repository / "refs/main").write_text(COMMIT[::-1])
    assert record.has_changed(identity) == follows_main
    shutil.rmtree(repository)
    assert not record.has_changed(identity)


def test_a_lora_repository_needs_no_config_json(offline, hub_cache):
    config = next(hub_cache.rglob("config.json"))
    config.rename(config.with_name("adapter_config.json"))
    assert Checkpoint.open("lab/robot").files == {"adapter_config.json"}


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("lab/other", "hub did not supply"),
        ("./lab/robot", "no checkpoint folder"),
        ("", "no checkpoint folder"),
    ],
)
def test_a_source_that_is_nowhere_is_refused(offline, source, message):
    with pytest.raises(InputError, match=message):
        Checkpoint.open(source)


@pytest.mark.parametrize(
    ("content", "message"),
    [('{"a": ', "cut off"), ("", "cut off"), ("[]", "JSON object"), ("version https://git-lfs.x", "Git LFS")],
)
def test_bad_json_is_refused(tmp_path, content, message):
    (tmp_path / "config.json").write_text(content)
    with pytest.raises(InputError, match=message):
        Checkpoint.open(tmp_path).json("config.json")


def test_the_hash_covers_every_byte_used_and_nothing_else(tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoints, "_HASH_BLOCK", 4)

    def identity(weights, notes=b""):
        (tmp_path / "weights").write_bytes(weights)
        (tmp_path / "notes").write_bytes(notes)
        checkpoint = Checkpoint.open(tmp_path)
        checkpoint.path("weights")
        return checkpoint.identity()

    assert identity(bytes(10)) == identity(bytes(10), b"edited")
    assert len({identity(bytes(i) + b"x" + bytes(9 - i)) for i in range(10)}) == 10


def test_every_kind_of_tensor_fault_is_named():
    with pytest.raises(InputError, match=r"missing: a\n.*unexpected: c\n.*b is \[3\], not \[2\]"):
        check_tensors({"a": (1,), "b": (2,)}, {"b": [3], "c": [1]}, "there")


@pytest.fixture
def hub(tmp_path):
    (folder := tmp_path / "repository").mkdir()
    for name in ("config.json", "statistics.json", "weights.json"):
        (folder / name).write_text("{}")
    with serving_hub(folder, tmp_path / "cache") as hub:
        yield hub


@pytest.mark.parametrize("status", [401, 403, 429, 500, 503])
@pytest.mark.parametrize("failing", ["/", "/config.json", "/tree/", "/statistics.json"])
def test_a_failing_hub_is_not_reported_as_a_missing_file(hub, status, failing):
    hub.failing, hub.status = failing, status
    with pytest.raises(InputError, match=f"the hub answered HTTP {status}") as refusal:
        Checkpoint.open("lab/robot").json("statistics.json")
    assert "has no" not in str(refusal.value)


def test_a_hub_that_never_answers_times_out(hub, monkeypatch):
    monkeypatch.setattr(checkpoints, "_LISTING_SECONDS", 0.1)
    hub.failing, hub.status = "/tree/", None
    with pytest.raises(InputError, match=r"whether it has statistics.json.*timed out.*add this"):
        Checkpoint.open("lab/robot").has("statistics.json", "add this")


def test_a_file_is_absent_only_if_the_hub_has_said_so(hub):
    hf_hub_download("lab/robot", "config.json")
    hub.failing = "/"
    with pytest.raises(InputError, match="HTTP 503"):
        Checkpoint.open("lab/robot").has("other.json", "")
    hub.failing = None
    Checkpoint.open("lab/robot").path("weights.json")
    hub.failing = "/"
    checkpoint = Checkpoint.open("lab/robot")
    assert (checkpoint.has("statistics.json", ""), checkpoint.has("other.json", "")) == (True, False)
    assert checkpoint.json("weights.json") == {}


@pytest.mark.peers
def test_only_the_files_asked_for_are_downloaded(hub_cache):
    checkpoint = Checkpoint.open("google-t5/t5-small")
    assert "model.safetensors" in checkpoint.files
    assert "model" in checkpoint.json("tokenizer.json")
    assert {path.name for path in checkpoint.folder.iterdir()} == {"config.json", "tokenizer.json"}
