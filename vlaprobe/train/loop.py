"""The training loop of every model: AdamW on one device, with a warm-up and a cosine decay."""

import json
import math
import shutil
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from accelerate.utils import send_to_device
from safetensors.torch import load_file, save_file
from transformers import get_cosine_schedule_with_warmup

from vlaprobe.adapters.devices import free_bytes
from vlaprobe.core.errors import RunStoppedError
from vlaprobe.evaluate.progress import progress_bar
from vlaprobe.train.module import Batch, TrainContext, TrainModule

SAVE_EVERY_SECONDS = 60.0
_WARM_UP = 0.03  # of the steps
_LOSSES_LOGGED = 200
_HEADROOM = 1.5  # for the backward pass's own tensors, longer instructions and fragmentation
_CPU_MICRO_BATCH = 8  # more would be no faster
_WHOLE = "whole"  # marks a saved state whose writing was not cut short


def train(
    module: TrainModule, context: TrainContext, states: Path, after_step: Callable[[int], None]
) -> dict[int, float]:
    """Train to the last step, from the latest state saved in `states` if there is one.

    Returns:
        For each logged step, the mean loss since the one before.
    """
    config, state = context.config, _TrainState(module.to(context.device).train(), context, states)
    size = _micro_batch_size(module, context) if module.divisible else None
    log_every, saved_at = math.ceil(config.steps / _LOSSES_LOGGED), time.monotonic()
    with progress_bar("training", config.steps, unit="steps", shown=context.progress) as show:
        for step in range(state.resume() + 1, config.steps + 1):
            batch = module.batch(np.random.default_rng([context.seed, step - 1]), config.batch)
            state.unlogged.append(_backward(module, send_to_device(batch, context.device), size))
            if module.clips_gradient:
                torch.nn.utils.clip_grad_norm_(module.parameters(), 1.0)
            state.optimizer.step()
            state.scheduler.step()
            module.zero_grad()
            after_step(step)
            show(step, 0)
            if step % log_every == 0 or step == config.steps:
                state.losses[step], state.unlogged = float(sum(state.unlogged)) / len(state.unlogged), []
                if not math.isfinite(state.losses[step]):
                    raise RunStoppedError(
                        f"the loss is no longer finite at step {step}: train into another folder with a "
                        "lower --learning-rate"
                    )
            if time.monotonic() - saved_at >= SAVE_EVERY_SECONDS:
                state.save(step)
                saved_at = time.monotonic()
    return state.losses


def _backward(module: TrainModule, batch: Batch, size: int | None) -> torch.Tensor:
    """Accumulate the batch's gradient over micro-batches of `size`, and return its loss."""
    parts, losses = [batch], []
    if size:
        split = zip(*(values.split(size) for values in batch.values()), strict=True)
        parts = [dict(zip(batch, part, strict=True)) for part in split]
    for part in parts:
        (loss := module(part)).backward()
        losses.append(loss.detach())
    return torch.stack(losses).sum()


def _micro_batch_size(module: TrainModule, context: TrainContext) -> int:
    """Return how many examples fit in memory at once, going by what one keeps for the backward pass."""
    kept: dict[int, int] = {}

    def count(tensor: torch.Tensor) -> torch.Tensor:
        kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor.detach()

    example = send_to_device(module.batch(np.random.default_rng(0), 1), context.device)
    with torch.autograd.graph.saved_tensors_hooks(count, lambda tensor: tensor):
        module(example)
    for weights in module.parameters():
        kept.pop(weights.untyped_storage().data_ptr(), None)
    # Still to come: the gradients, and AdamW's two moments.
    reserved = 3 * sum(weights.nbytes for weights in module.parameters() if weights.requires_grad)
    fitting = int((free_bytes(context.device) - reserved) // (_HEADROOM * sum(kept.values())))
    return max(1, min(fitting, _CPU_MICRO_BATCH if context.device.type == "cpu" else context.config.batch))


class _TrainState:
    """All that a resume needs. Its files are those of transformers' Trainer, which earlier releases used."""

    def __init__(self, module: TrainModule, context: TrainContext, root: Path) -> None:
        self._module, self._root, steps = module, root, context.config.steps
        groups = module.parameter_groups(context.config)
        self.optimizer = torch.optim.AdamW(groups, lr=context.config.learning_rate, fused=True)
        self.scheduler = get_cosine_schedule_with_warmup(self.optimizer, math.ceil(_WARM_UP * steps), steps)
        self._pickled: dict[str, Any] = {"optimizer.pt": self.optimizer, "scheduler.pt": self.scheduler}
        self.losses: dict[int, float] = {}
        self.unlogged: list[torch.Tensor] = []  # left on the device, so that a step never waits for a GPU

    def resume(self) -> int:
        """Load the latest whole state, and return its step, or 0 if there is none."""
        if not (saved := self._saved()):
            return 0
        weights = load_file(saved[-1] / "model.safetensors")
        # Earlier releases put a prefix on each name.
        self._module.load_state_dict({k.removeprefix("lesson."): v for k, v in weights.items()}, strict=False)
        for name, part in self._pickled.items():
            part.load_state_dict(torch.load(saved[-1] / name, map_location="cpu", weights_only=True))
        log = json.loads((saved[-1] / "trainer_state.json").read_text())
        self.losses = {entry["step"]: entry["loss"] for entry in log["log_history"] if "loss" in entry}
        self.unlogged = [torch.tensor(loss) for loss in log.get("unlogged", [])]
        return int(log["global_step"])

    def save(self, step: int) -> None:
        """Save the state, without the frozen weights, which may be billions. The last two are kept."""
        (folder := self._root / f"checkpoint-{step}").mkdir(parents=True, exist_ok=True)
        changing = {name for name, weights in self._module.named_parameters() if weights.requires_grad}
        changing |= {name for name, _ in self._module.named_buffers()}
        weights = {
            name: one.contiguous() for name, one in self._module.state_dict().items() if name in changing
        }
        save_file(weights, folder / "model.safetensors")
        for name, part in self._pickled.items():
            torch.save(part.state_dict(), folder / name)
        history = [{"step": logged, "loss": loss} for logged, loss in self.losses.items()]
        log = {"global_step": step, "log_history": history, "unlogged": list(map(float, self.unlogged))}
        (folder / "trainer_state.json").write_text(json.dumps(log))
        (folder / _WHOLE).touch()
        for older in self._saved()[:-2]:
            shutil.rmtree(older)

    def _saved(self) -> list[Path]:
        folders = [marker.parent for marker in self._root.glob(f"checkpoint-*/{_WHOLE}")]
        return sorted(folders, key=lambda folder: int(folder.name.partition("-")[2]))
