"""OpenVLA as a policy, with the image steps of upstream's Bridge and LIBERO evaluations."""

from collections.abc import Mapping
from typing import Generic, Literal, TypedDict, TypeVar

import numpy as np

from vlaprobe.adapters import images
from vlaprobe.adapters.action_statistics import BRIDGE_NAMES, Statistics, check_bridge_actions
from vlaprobe.adapters.openvla import origin
from vlaprobe.adapters.openvla.config import IMAGE_SIZE
from vlaprobe.adapters.openvla.files import STATISTICS_FILE, ModelFiles, Source
from vlaprobe.adapters.openvla.model import Model, OpenVLA
from vlaprobe.core.actions import ACTION_SIZE
from vlaprobe.core.arrays import Floats, Pixels
from vlaprobe.core.errors import InputError, UnknownNameError
from vlaprobe.core.policy import Observation, Policy
from vlaprobe.records import Record, reading

_BRIDGE_CAMERA = (480, 640)
_LIBERO_CAMERA = (256, 256)
RECORD_FILE = "vlaprobe.json"

ModelT = TypeVar("ModelT", bound=Model)


class FineTuneRecord(Record):
    """What `vlaprobe train` knows of a fine-tune, and upstream's files leave out."""

    format: Literal[1] = 1
    crop: bool


class Options(TypedDict, total=False):
    """The options that `openvla-oft:` shares with `openvla:`."""

    dataset: str | None
    preset: Literal["bridge", "libero"] | None
    dtype: str | None
    device: str | None
    crop: bool | None
    revision: str | None
    statistics: Source | None
    fused: bool


class BasePolicy(Policy, Generic[ModelT]):
    """The settings, image steps and gripper conventions that OpenVLA and OpenVLA-OFT share.

    Args:
        source: A folder or a hub id.
        dataset: The name of the action statistics.
        preset: The conventions for images and actions; LIBERO's if the dataset's name starts with `libero`.
        crop: Whether to keep the middle 90% of each image, for a model trained with random crops.

    The other arguments are those of `OpenVLA.load`.
    """

    _model_class: type[ModelT]

    def __init__(
        self,
        source: Source,
        *,
        dataset: str | None = None,
        preset: Literal["bridge", "libero"] | None = None,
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
        if preset not in (None, "bridge", "libero"):
            raise UnknownNameError("preset", preset, ["bridge", "libero"])
        # Whatever the small files can refuse is refused before the weights are downloaded.
        oft = self._model_class.oft
        files = ModelFiles.open(source, revision=revision, base=base, statistics=statistics, oft=oft)
        self._statistics = files.statistics(dataset)
        self._libero = preset == "libero" if preset else self._statistics.dataset.startswith("libero")
        if self._libero:
            _check_libero_actions(self._statistics, named=dataset is not None)
            self.action_space, self.robot = "libero", "panda"
        else:
            check_bridge_actions(
                self._statistics,
                named=dataset is not None,
                remedy="If the model was fine-tuned on LIBERO, add preset=libero",
            )
        self.crop = _trained_with_crops(files, libero=self._libero) if crop is None else crop
        self.cameras = {"main": _LIBERO_CAMERA if self._libero else _BRIDGE_CAMERA}
        self._configure(files)
        self.model = self._model_class(files, dtype=dtype, device=device, fused=fused)
        self.max_batch = self.model.max_batch
        self._checkpoints = {"checkpoint": files.checkpoint.identity()}
        if files.lora:
            self._checkpoints["base"] = files.base.identity()

    def _configure(self, files: ModelFiles) -> None:
        """Settle a subclass's own settings, before the weights are downloaded."""

    def prepare_frame(self, camera: str, frame: Pixels) -> Pixels:
        frame = frame[:, ::-1] if self._libero else frame  # its data sets hold mirror images
        frame = images.resize(images.jpeg_round_trip(frame), (IMAGE_SIZE, IMAGE_SIZE))
        return images.centre_crop(frame) if self.crop else frame

    def _robot_actions(self, actions: Floats) -> Floats:
        # The model's gripper value is 0 closed and 1 open, as Bridge's is. LIBERO's is 1 closed and -1 open.
        if self._libero:
            actions[..., -1] = np.sign(0.5 - actions[..., -1])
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


class OpenVLAPolicy(BasePolicy[OpenVLA]):
    """OpenVLA as a policy, named `openvla:SOURCE`. `BasePolicy` describes the arguments.

    Example:
        vp.run(OpenVLAPolicy("openvla/openvla-7b"), suite="cubes", out="runs/openvla")
    """

    _model_class = OpenVLA

    def act(self, obs: Observation) -> Floats:
        actions = self.model.predict(obs.images["main"], obs.instruction, self._statistics.dataset)
        return self._robot_actions(actions)


def _check_libero_actions(statistics: Statistics, *, named: bool) -> None:
    if len(statistics) != ACTION_SIZE:
        raise InputError(
            f"the actions of {statistics.dataset!r} are meant for another robot: they have "
            f"{len(statistics)} dimensions, and LIBERO's have {ACTION_SIZE}"
        )
    if statistics.dataset in BRIDGE_NAMES and not named:
        raise InputError(
            f"preset=libero needs a LIBERO fine-tune's statistics, and {statistics.dataset} is Bridge's "
            f"name. Add statistics=FILE, or dataset={statistics.dataset} to use that set anyway"
        )


def _trained_with_crops(files: ModelFiles, *, libero: bool) -> bool:
    """Return whether to crop, going by the best evidence there is. Refuse a fine-tune that gives none."""
    checkpoint = files.checkpoint
    if origin.has_optional_file(checkpoint, RECORD_FILE, "add crop=true or crop=false"):
        with reading(checkpoint.path(RECORD_FILE)):
            return FineTuneRecord.model_validate(checkpoint.json(RECORD_FILE)).crop
    if origin.named_as_augmented(checkpoint):
        return True
    # Upstream's LIBERO evaluation crops by default. A run's name without --image_aug casts doubt on that.
    if libero and origin.named_dataset(checkpoint) is None:
        return True
    if files.lora or STATISTICS_FILE in checkpoint.files or origin.sign_of_fine_tuning(checkpoint):
        raise InputError(
            f"{checkpoint.source} is a fine-tune, and nothing in it says whether it was trained with image "
            "augmentation. Add crop=true if it was, which is the default of OpenVLA's finetune.py, or "
            "crop=false if it was not"
        )
    return False
