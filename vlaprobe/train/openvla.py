"""Fine-tunes OpenVLA through LoRA, with the settings of upstream's script, into a folder as peft saves it."""

import dataclasses
import json
import tempfile
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
import peft
import torch
from pydantic import Field
from safetensors.torch import save_file
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from vlaprobe.adapters.checkpoints import Checkpoint
from vlaprobe.adapters.openvla import OpenVLAPolicy, tokens
from vlaprobe.adapters.openvla.files import STATISTICS_FILE
from vlaprobe.adapters.openvla.lora import ADAPTER_CONFIG, ADAPTER_WEIGHTS
from vlaprobe.adapters.openvla.policy import RECORD_FILE, FineTuneRecord
from vlaprobe.core.errors import InputError
from vlaprobe.train.finetune import CachingViewer, describe_actions
from vlaprobe.train.module import Batch, TrainConfig, TrainContext, TrainModule

_DATASET = "vlaprobe"
_QUANTILES = {"q01": 0.01, "q99": 0.99}
_LARGEST_ALPHA = 16
_PADDING = -1
_END_OF_TEXT = 2  # Llama's, which upstream predicts after each action


class OpenVLATrainModule(TrainModule):
    """Trains LoRA on every linear layer of OpenVLA. `docs/training.md` describes the options."""

    defaults = TrainConfig(episodes=1000, steps=20_000, batch=16, learning_rate=5e-4)
    divisible = True

    def __init__(
        self,
        source: str,
        *,
        rank: Annotated[int, Field(ge=1, le=1024)] = 32,
        dtype: Literal["bfloat16", "float32"] | None = None,
        revision: str | None = None,
    ) -> None:
        super().__init__()
        self._source, self._rank, self._dtype, self._revision = source, rank, dtype, revision

    def prepare(self, context: TrainContext) -> None:
        if ADAPTER_CONFIG in Checkpoint.open(self._source, self._revision).files:
            raise InputError(
                f"{self._source} is itself a LoRA folder; train from its base, or merge it first"
            )
        self._demos = context.demonstrations()
        self._statistics = json.dumps({_DATASET: describe_actions(self._demos, _QUANTILES)}, indent=1)
        with tempfile.TemporaryDirectory() as folder:
            (statistics := Path(folder, STATISTICS_FILE)).write_text(self._statistics)
            self.policy = OpenVLAPolicy(
                self._source,
                dtype=self._dtype,
                device=context.device.type,
                crop=False,
                revision=self._revision,
                statistics=statistics,
                fused=False,
            )
        self.sources = {"source": self.policy.model.files.checkpoint}
        self._viewer = CachingViewer(self._demos, self.policy, context.workers)
        network = self.policy.model.network
        # Upstream's "all-linear", as its peft reads that: by the last part of the name, the head included.
        linear = {
            name.rpartition(".")[2]
            for name, one in network.named_modules()
            if isinstance(one, torch.nn.Linear)
        }
        self._lora = peft.LoraConfig(
            r=self._rank,
            lora_alpha=min(self._rank, _LARGEST_ALPHA),
            target_modules=sorted(linear),
            init_lora_weights="gaussian",
        )
        self.network = peft.get_peft_model(network, self._lora)

    def batch(self, rng: np.random.Generator, size: int) -> Batch:
        model, rows = self.policy.model, rng.integers(len(self._demos), size=size)
        obs = self._viewer.observe(rows)
        normalised = tokens.normalise(self._demos.actions[rows], model.files.statistics(_DATASET))
        answers = tokens.action_tokens(normalised, model.files.config).tolist()
        texts = [
            torch.tensor([*tokens.prompt_ids(model.tokenizer, instruction), *answer])
            for instruction, answer in zip(obs.instruction, answers, strict=True)
        ]
        return {
            "images": torch.from_numpy(obs.images["main"]),
            "texts": pad_sequence(texts, batch_first=True, padding_value=_PADDING),
            "targets": torch.tensor([[*answer, _END_OF_TEXT] for answer in answers]),
            "weights": torch.full((size,), 1 / size),
        }

    def forward(self, batch: Batch) -> torch.Tensor:
        images, targets, dtype = batch["images"], batch["targets"], self.policy.model.dtype
        texts = [[token for token in row if token != _PADDING] for row in batch["texts"].tolist()]
        # peft keeps the updates in float32, whatever the frozen weights are in.
        with torch.autocast(images.device.type, torch.bfloat16, enabled=dtype == torch.bfloat16):
            logits = self.network(images, texts, targets.shape[1])
        losses = functional.cross_entropy(logits.float().flatten(0, 1), targets.flatten(), reduction="none")
        loss: torch.Tensor = (losses.view_as(targets).mean(dim=1) * batch["weights"]).sum()
        return loss

    def save(self, folder: Path) -> None:
        base = self.policy.model.files.base
        settings = dataclasses.replace(
            self._lora,
            base_model_name_or_path=base.location,
            revision=base.revision,
            inference_mode=True,
        )
        content = settings.to_dict()  # type: ignore[no-untyped-call]
        (folder / ADAPTER_CONFIG).write_text(json.dumps(content, indent=1, default=sorted))
        updates = peft.get_peft_model_state_dict(self.network, save_embedding_layers=False)
        save_file(updates, folder / ADAPTER_WEIGHTS, metadata={"format": "pt"})
        (folder / STATISTICS_FILE).write_text(self._statistics)
        (folder / RECORD_FILE).write_text(FineTuneRecord(crop=self.policy.crop).model_dump_json())

    def provenance(self) -> dict[str, object]:
        loaded = self.policy.provenance()  # which has hashed the source already
        return {"source": loaded["checkpoint"], "dtype": loaded["dtype"]}
