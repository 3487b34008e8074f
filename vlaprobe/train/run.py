"""Runs one training in its folder: begins it, resumes it, or finds it finished."""

import logging
from collections.abc import Collection, Mapping

import transformers
from threadpoolctl import threadpool_limits

from vlaprobe.train.folder import TrainingFolder
from vlaprobe.train.loop import train
from vlaprobe.train.module import ModelBuilder, TrainContext, TrainModule


def run_training(
    folder: TrainingFolder,
    module: ModelBuilder,
    context: TrainContext,
    settings: Mapping[str, object],
    keep: Collection[int],
) -> None:
    """Finish the training in `folder`, which must have these `settings`, and save the steps in `keep` too."""

    def after_step(step: int) -> None:
        module.steps_done = step
        if step in keep:
            folder.save_step(step, module.save)

    folder.check(settings)
    if folder.finished:  # it may be read-only, so it is not locked
        folder.check_sources()
    else:
        with folder.locked(), threadpool_limits(context.workers):
            if not folder.finished:  # another may have ended just before the lock was taken
                transformers.set_seed(context.seed)
                module.prepare(context)
                folder.begin({**settings, **module.provenance()}, module.sources)
                losses = (
                    train(module, context, folder.states, after_step)
                    if isinstance(module, TrainModule)
                    else {}
                )
                module.steps_done = context.config.steps
                folder.finish(module.save, losses)
    for step in sorted(keep):
        if not folder.step_folder(step).exists():
            logging.getLogger("vlaprobe").warning(
                "step %d was not kept: training had already passed it", step
            )
