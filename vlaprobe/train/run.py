"""One training in its folder: begun, taken up again, or found finished."""

import logging
from collections.abc import Collection, Mapping

import accelerate  # noqa: F401  (the Trainer would ask for it only once the data is made)
import transformers
from threadpoolctl import threadpool_limits

from vlaprobe.train.folder import TrainingFolder
from vlaprobe.train.loop import teach
from vlaprobe.train.module import Preparation, TrainContext, TrainModule


def complete(
    folder: TrainingFolder,
    lesson: Preparation,
    course: TrainContext,
    settings: Mapping[str, object],
    kept: Collection[int],
) -> None:
    """`settings` must be those of any training in the folder. The steps in `kept` are also saved."""
    folder.check(settings)
    if folder.finished:  # it may be read-only, so it is not locked
        folder.check_sources()
    else:
        with folder.locked(), threadpool_limits(course.workers):
            if not folder.finished:  # another may have ended just before the lock was taken
                _train(folder, lesson, course, settings, kept)
    for step in sorted(kept):
        if not folder.kept(step).exists():
            logging.getLogger("vlaprobe").warning(
                "step %d was not kept: training had already passed it", step
            )


def _train(
    folder: TrainingFolder,
    lesson: Preparation,
    course: TrainContext,
    settings: Mapping[str, object],
    kept: Collection[int],
) -> None:
    def after_step(step: int) -> None:
        if step in kept:
            lesson.steps_done = step
            folder.keep(step, lesson.save)

    transformers.set_seed(course.seed)
    lesson.prepare(course)
    folder.begin({**settings, **lesson.provenance()}, lesson.footprints())
    losses = teach(lesson, course, folder.states, after_step) if isinstance(lesson, TrainModule) else []
    lesson.steps_done = course.plan.steps
    folder.finish(lesson.save, losses)
