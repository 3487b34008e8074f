import json
import shutil
from pathlib import Path

import numpy as np
import pytest

TINY = Path(__file__).parent / "tiny"


class Folder:
    """A copy of the tiny checkpoint to alter."""

    def __init__(self, path):
        self.path = shutil.copytree(TINY, path)

    def read(self, name):
        return json.loads((self.path / name).read_text())

    def update(self, name, **values):
        old = self.read(name) if (self.path / name).exists() else {}
        (self.path / name).write_text(json.dumps(old | values))

    def tensors(self):
        from safetensors.torch import load

        shards = [load(path.read_bytes()) for path in self.path.glob("model*.safetensors")]
        return {name: tensor for shard in shards for name, tensor in shard.items()}

    def save_unsharded(self, tensors):
        from safetensors.torch import save_file

        for path in self.path.glob("model*"):
            path.unlink()
        save_file(tensors, self.path / "model.safetensors")

    def resize(self, dino, siglip, **llama):
        """Replace the weights with random ones of other sizes."""
        import torch

        from vlaprobe.adapters.openvla.files import ModelFiles
        from vlaprobe.adapters.openvla.network import Network
        from vlaprobe.adapters.openvla.vision import TowerSize

        self.update("config.json", text_config={"model_type": "llama", "vocab_size": 32064, **llama})
        network = Network(ModelFiles.open(self.path).config, TowerSize(*dino), TowerSize(*siglip))
        generator = torch.Generator().manual_seed(0)
        self.save_unsharded(
            {
                name: torch.randn(tensor.shape, generator=generator) / tensor[0].numel() ** 0.5
                for name, tensor in network.state_dict().items()
            }
        )


@pytest.fixture(scope="session")
def tiny():
    return TINY


@pytest.fixture(scope="session")
def golden():
    with np.load(TINY / "golden.npz") as arrays:
        return dict(arrays)


@pytest.fixture(scope="session")
def queries(golden):
    return [golden[f"image_{i}"] for i in range(6)], golden["instructions"].tolist()


@pytest.fixture(scope="session")
def vla():
    """On CUDA where there is one, so that the same tests cover the fused path."""
    from vlaprobe.adapters.openvla import OpenVLA

    return OpenVLA.load(TINY, dtype="float32")


@pytest.fixture
def folder(tmp_path):
    return Folder(tmp_path / "checkpoint")
