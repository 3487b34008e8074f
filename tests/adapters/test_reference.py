import json

import numpy as np
import pytest
from support import cli, tiny_text_encoder, traces_of

import vlaprobe as vp
from vlaprobe.assets import ASSETS

torch = pytest.importorskip("torch")

from vlaprobe.adapters.reference.policy import Config, NetworkPolicy  # noqa: E402

SHIPPED = ASSETS / "reference"


@pytest.fixture
def saved(tmp_path):
    (folder := tmp_path / "network").mkdir()
    NetworkPolicy(Config(text_encoder=str(tiny_text_encoder(tmp_path / "encoder")))).save(folder)
    return folder


def test_the_shipped_weights_are_small_and_were_made_with_the_defaults():
    from vlaprobe.train.reference import ReferenceTrainModule

    made = json.loads((SHIPPED / "training.json").read_text())
    assert (SHIPPED / "model.safetensors").stat().st_size < 10**7
    assert made["model"] == "reference" and dict(ReferenceTrainModule.defaults).items() <= made.items()


def test_episodes_are_the_same_for_any_batch_and_workers(saved):
    alone = traces_of(f"reference:{saved}", 11, max_steps=4, batch=1)
    together = traces_of(f"reference:{saved}", 11, max_steps=4, workers=2)
    assert np.abs(alone[0].actions[:, :3]).min() > 0
    assert all((a.actions == b.actions).all() for a, b in zip(alone, together, strict=True))


@pytest.mark.parametrize(
    ("file", "content", "cause"),
    [
        ("config.json", b'{"model_type": "bert"}', "is not a checkpoint of reference"),
        ("model.safetensors", b"cut", "cut off or damaged"),
    ],
)
def test_a_bad_checkpoint_is_refused(saved, tmp_path, file, content, cause):
    (saved / file).write_bytes(content)
    result = cli("run", f"reference:{saved}", "--out", tmp_path / "run")
    assert result.exit_code == 2 and cause in result.stderr


@pytest.mark.peers
def test_the_shipped_network_succeeds_from_pixels_and_fails_by_grounding(tmp_path):
    run = vp.run("reference", out=tmp_path, episodes=36, seed=5, progress=False)
    train, *held_out = run.table()
    assert train["success"] >= 0.9 * 36 and not train["privileged"]
    assert str(ASSETS) not in next(tmp_path.glob("policies/*.json")).read_text()
    failures = sum(row["n"] - row["success"] for row in held_out)
    assert sum(row["grounding"] for row in held_out) >= 0.7 * failures > 0
