"""OpenVLA as a policy, with the image steps of upstream's Bridge and LIBERO evaluations."""

import warnings
from collections.abc import Mapping
from typing import Literal

import numpy as np

from vlaprobe.adapters import images
from vlaprobe.adapters.action_statistics import check_bridge_actions
from vlaprobe.adapters.openvla.config import IMAGE_SIZE
from vlaprobe.adapters.openvla.files import STATISTICS_FILE, ModelFiles, Source
from vlaprobe.adapters.openvla.model import OpenVLA
from vlaprobe.adapters.policy import Observation, Policy
from vlaprobe.arrays import Floats, Pixels
from vlaprobe.errors import InputError
from vlaprobe.records import Record, reading
from vlaprobe.scenes.actions import ACTION_SIZE

_BRIDGE_CAMERA = (480, 640)
_LIBERO_CAMERA = (256, 256)
_AUGMENTED = "--image_aug"  # upstream's fine-tuning puts this in the run folder's name
RECORD_FILE = "vlaprobe.json"


class FineTuneRecord(Record):
    """What `vlaprobe train` knows of a fine-tune, and upstream's files leave out."""

    format: Literal[1] = 1
    crop: bool


class OpenVLAPolicy(Policy):
    """`crop` keeps the middle 90% of the picture, for a model trained with random crops.

    `dataset` names the action statistics; one that starts with `libero` brings LIBERO's conventions.
    The other arguments are those of `OpenVLA.load`.
    """

    def __init__(
        self,
        source: Source,
        *,
        dataset: str | None = None,
        dtype: str | None = None,
        device: str | None = None,
        crop: bool | None = None,
        revision: str | None = None,
        base: Source | None = None,
        statistics: Source | None = None,
        fused: bool = True,
    ) -> None:
        if not isinstance(crop, bool | None):
            raise InputError(f"crop must be true or false, not {crop!r}")
        # Whatever the small files can refuse is refused before the weights are downloaded.
        files = ModelFiles.open(source, revision=revision, base=base, statistics=statistics)
        self._statistics = files.statistics(dataset)
        self._libero = self._statistics.dataset.startswith("libero") and len(self._statistics) == ACTION_SIZE
        if self._libero:
            self.action_space, self.robot = "libero", "panda"
        else:
            check_bridge_actions(self._statistics, named=dataset is not None)
        # Upstream's LIBERO checkpoints were trained with random crops.
        self.crop = (self._libero or _trained_with_crops(files)) if crop is None else crop
        self.model = OpenVLA(files, dtype=dtype, device=device, fused=fused)
        self.cameras = {"main": _LIBERO_CAMERA if self._libero else _BRIDGE_CAMERA}
        self.max_batch = self.model.max_batch
        self._checkpoints = {"checkpoint": files.checkpoint.identity()}
        if files.lora:
            self._checkpoints["base"] = files.base.identity()

    def prepare_frame(self, camera: str, frame: Pixels) -> Pixels:
        frame = frame[:, ::-1] if self._libero else frame  # its data sets hold mirror images
        frame = images.resize(images.jpeg_round_trip(frame), (IMAGE_SIZE, IMAGE_SIZE))
        return images.centre_crop(frame) if self.crop else frame

    def act(self, obs: Observation) -> Floats:
        actions = self.model.predict(obs.images["main"], obs.instruction, self._statistics.dataset)
        # The model's gripper value is 0 closed and 1 open, as Bridge's is. LIBERO's is 1 closed and -1 open.
        if self._libero:
            actions[:, -1] = np.sign(0.5 - actions[:, -1])
        return actions

    def provenance(self) -> Mapping[str, object]:
        return {
            **self._checkpoints,
            "dataset": self._statistics.dataset,
            "q01": self._statistics["q01"].tolist(),
            "q99": self._statistics["q99"].tolist(),
            "mask": self._statistics.mask.tolist(),
            "crop": self.crop,
            "dtype": str(self.model.dtype).removeprefix("torch."),
            "device": self.model.device.type,
            "fused": self.model.fused,
        }


def _trained_with_crops(files: ModelFiles) -> bool:
    if RECORD_FILE in files.checkpoint.files:
        with reading(files.checkpoint.path(RECORD_FILE)):
            return FineTuneRecord.model_validate(files.checkpoint.json(RECORD_FILE)).crop
    if _AUGMENTED in files.checkpoint.name:
        return True
    if files.lora or STATISTICS_FILE in files.checkpoint.files:
        warnings.warn(
            f"{files.checkpoint.source} is a fine-tune that does not say whether it was trained with image "
            "augmentation, so pictures are not cropped; pass crop=true if it was, or crop=false",
            stacklevel=3,
        )
    return False
