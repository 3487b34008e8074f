"""The one training loop, on the Trainer of transformers: AdamW, with a warm-up and a cosine decay."""

import math
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from transformers import TrainerControl, TrainerState, TrainingArguments

from vlaprobe.adapters.devices import free_bytes
from vlaprobe.core.errors import RunStoppedError
from vlaprobe.evaluate.progress import progress_bar
from vlaprobe.train.module import Batch, TrainContext, TrainModule

SAVE_EVERY_SECONDS = 60.0
_WARM_UP = 0.03  # of the steps
_LOSSES_LOGGED = 200
_HEADROOM = 1.5  # for the backward pass's own tensors, longer instructions and fragmentation
_PART_ON_A_CPU = 8  # more would be no faster
_WHOLE = "whole"  # marks a saved state whose writing was not cut short

Losses = list[tuple[int, float]]  # a step, and the mean loss since the one before


def teach(
    lesson: TrainModule, course: TrainContext, states: Path, after_step: Callable[[int], None]
) -> Losses:
    """Train to the plan's end, from the latest state saved in `states` if there is one."""
    plan = course.plan
    arguments = _OnOneDevice(
        output_dir=str(states),
        max_steps=plan.steps,
        per_device_train_batch_size=1,  # an item is a whole batch
        train_sampling_strategy="sequential",
        learning_rate=plan.learning_rate,
        weight_decay=plan.weight_decay,
        max_grad_norm=float(lesson.clips_gradient),
        lr_scheduler_type="cosine",
        warmup_steps=math.ceil(_WARM_UP * plan.steps),
        seed=course.seed,
        use_cpu=course.device.type == "cpu",
        logging_steps=math.ceil(plan.steps / _LOSSES_LOGGED),
        logging_nan_inf_filter=False,
        save_strategy="no",  # by the clock instead
        save_total_limit=2,
        remove_unused_columns=False,
        dataloader_pin_memory=False,
        disable_tqdm=True,
        report_to="none",
    )
    saved = [marker.parent for marker in states.glob(f"checkpoint-*/{_WHOLE}")]
    latest = max(saved, key=lambda folder: int(folder.name.partition("-")[2]), default=None)
    groups = lesson.parameter_groups(plan)
    with progress_bar("training", plan.steps, unit="steps", shown=course.progress) as show:
        trainer = _InParts(
            _Pupil(lesson),
            arguments,
            train_dataset=_Batches(lesson, course),
            data_collator=lambda batches: {"batch": batches[0]},
            optimizers=(torch.optim.AdamW(groups, fused=True) if groups else None, None),
            callbacks=[_Watcher(after_step, show)],
        )
        trainer.part_size = _part_size(lesson, course) if lesson.divisible else None
        trainer.remove_callback(transformers.PrinterCallback)
        trainer.train(resume_from_checkpoint=str(latest) if latest else None)
    return [(int(entry["step"]), entry["loss"]) for entry in trainer.state.log_history if "loss" in entry]


def _part_size(lesson: TrainModule, course: TrainContext) -> int:
    """How many examples fit in memory at once, going by what one of them keeps for the backward pass."""
    example = lesson.batch(np.random.default_rng(0), 1)
    kept: dict[int, int] = {}

    def count(tensor: torch.Tensor) -> torch.Tensor:
        kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor.detach()

    with torch.autograd.graph.saved_tensors_hooks(count, lambda tensor: tensor):
        lesson.train()({name: values.to(course.device) for name, values in example.items()})
    for weights in lesson.parameters():
        kept.pop(weights.untyped_storage().data_ptr(), None)
    # Still to come: the gradients, and AdamW's two moments.
    reserved = 3 * sum(weights.nbytes for weights in lesson.parameters() if weights.requires_grad)
    fitting = (free_bytes(course.device) - reserved) // (_HEADROOM * sum(kept.values()))
    return max(1, min(int(fitting), _PART_ON_A_CPU if course.device.type == "cpu" else course.plan.batch))


class _InParts(transformers.Trainer):
    """Accumulates the gradient over parts of a batch, so that an update is the same whatever their size."""

    part_size: int | None

    def training_step(self, model: torch.nn.Module, inputs: Batch, *args: Any, **kwargs: Any) -> torch.Tensor:
        step, batch = super().training_step, inputs["batch"]
        if self.part_size is None:
            return step(model, inputs, *args, **kwargs)
        parts = zip(*(values.split(self.part_size) for values in batch.values()), strict=True)
        inputs_of_parts: list[Batch] = [{"batch": dict(zip(batch, part, strict=True))} for part in parts]
        return torch.stack([step(model, one, *args, **kwargs) for one in inputs_of_parts]).sum()


class _OnOneDevice(TrainingArguments):
    @property
    def n_gpu(self) -> int:
        """With more, the Trainer would take several of our batches for one."""
        return min(int(super().n_gpu), 1)


class _Batches(torch.utils.data.Dataset[Batch]):
    def __init__(self, lesson: TrainModule, course: TrainContext) -> None:
        self._lesson, self._course = lesson, course

    def __len__(self) -> int:
        return self._course.plan.steps

    def __getitem__(self, step: int) -> Batch:
        return self._lesson.batch(np.random.default_rng([self._course.seed, step]), self._course.plan.batch)


class _Pupil(torch.nn.Module):
    """A lesson as the Trainer wants it. Frozen weights, which may be billions, stay out of saved states."""

    def __init__(self, lesson: TrainModule) -> None:
        super().__init__()
        self.lesson = lesson
        trained = {name for name, weights in self.named_parameters() if weights.requires_grad}
        self._kept = trained | {name for name, _ in self.named_buffers()}
        self._keys_to_ignore_on_save = [name for name in super().state_dict() if name not in self._kept]

    def forward(self, batch: Batch) -> dict[str, torch.Tensor]:
        return {"loss": self.lesson(batch)}

    def state_dict(self, *args: Any, **kwargs: Any) -> Any:
        whole = super().state_dict(*args, **kwargs)
        return {name: weights.contiguous() for name, weights in whole.items() if name in self._kept}

    def tie_weights(self) -> None:
        """The Trainer calls this after loading a partial state. Loading in place has kept the ties."""


class _Watcher(transformers.TrainerCallback):
    def __init__(self, after_step: Callable[[int], None], show: Callable[[int, float], None]) -> None:
        self._after_step, self._show, self._saved_at = after_step, show, time.monotonic()

    def on_step_end(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any
    ) -> None:
        self._after_step(state.global_step)
        self._show(state.global_step, 0)
        control.should_log |= state.global_step == state.max_steps
        control.should_save = time.monotonic() - self._saved_at >= SAVE_EVERY_SECONDS

    def on_log(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **more: Any
    ) -> None:
        if not math.isfinite(more["logs"].get("loss", 0)):
            raise RunStoppedError(
                f"the loss is no longer finite at step {state.global_step}: train into another folder with "
                "a lower --learning-rate"
            )

    def on_save(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any
    ) -> None:
        Path(str(args.output_dir), f"checkpoint-{state.global_step}", _WHOLE).touch()
        self._saved_at = time.monotonic()
