"""OpenVLA as a policy, with the image steps of upstream's Bridge and LIBERO evaluations."""

from collections.abc import Mapping
from typing import Generic, Literal, TypedDict, TypeVar

import numpy as np

from vlaprobe.adapters import images
from vlaprobe.adapters.action_statistics import check_actions
from vlaprobe.adapters.embodiments import EMBODIMENTS, preset_of
from vlaprobe.adapters.openvla import origin
from vlaprobe.adapters.openvla.config import IMAGE_SIZE
from vlaprobe.adapters.openvla.files import STATISTICS_FILE, ModelFiles, Source
from vlaprobe.adapters.openvla.model import Model, OpenVLA
from vlaprobe.adapters.presets import read_size
from vlaprobe.core.arrays import Floats, Pixels
from vlaprobe.core.errors import InputError, UnknownNameError
from vlaprobe.core.observation import Observation
from vlaprobe.core.policy import Policy
from vlaprobe.records import Record, reading

_REMEDIES = {  # for statistics that do not fit each preset
    "bridge": "If the model was fine-tuned on LIBERO, add preset=libero",
    "libero": "preset=libero needs a LIBERO fine-tune's statistics; name them with statistics=FILE",
}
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
        if preset not in (None, *_REMEDIES):
            raise UnknownNameError("preset", preset, _REMEDIES)
        # Whatever the small files can refuse is refused before the weights are downloaded.
        oft = self._model_class.oft
        files = ModelFiles.open(source, revision=revision, base=base, statistics=statistics, oft=oft)
        self._statistics = files.statistics(dataset)
        self._preset = preset or preset_of(self._statistics.dataset) or "bridge"
        self._embodiment = embodiment = EMBODIMENTS[self._preset]
        check_actions(
            self._statistics, self._preset, named=dataset is not None, remedy=_REMEDIES.get(self._preset, "")
        )
        conventions = embodiment.conventions | embodiment.overrides.get("openvla", {})
        self.action_space, self.robot = conventions["action_space"], conventions["robot"]
        self.cameras = {"main": read_size(embodiment.render_size)}
        self.crop = _trained_with_crops(files, usual=embodiment.cropped) if crop is None else crop
        self._configure(files)
        self.model = self._model_class(files, dtype=dtype, device=device, fused=fused)
        self.max_batch = self.model.max_batch
        self._checkpoints = {"checkpoint": files.checkpoint.identity()}
        if files.lora:
            self._checkpoints["base"] = files.base.identity()

    def _configure(self, files: ModelFiles) -> None:
        """Settle a subclass's own settings, before the weights are downloaded."""

    def prepare_frame(self, camera: str, frame: Pixels) -> Pixels:
        frame = frame[:, ::-1] if self._embodiment.conventions["mirror"] else frame
        frame = images.resize(images.jpeg_round_trip(frame), (IMAGE_SIZE, IMAGE_SIZE))
        return images.centre_crop(frame) if self.crop else frame

    def _robot_actions(self, actions: Floats) -> Floats:
        # The model's gripper value is 0 closed and 1 open, as Bridge's is. LIBERO's is 1 closed and -1 open.
        if self.action_space == "libero":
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


def _trained_with_crops(files: ModelFiles, *, usual: bool) -> bool:
    """Return whether to crop, going by the best evidence there is. Refuse a fine-tune that gives none."""
    checkpoint = files.checkpoint
    if origin.has_optional_file(checkpoint, RECORD_FILE, "add crop=true or crop=false"):
        with reading(checkpoint.path(RECORD_FILE)):
            return FineTuneRecord.model_validate(checkpoint.json(RECORD_FILE)).crop
    if origin.named_as_augmented(checkpoint):
        return True
    # Upstream's LIBERO evaluation crops by default. A run's name without --image_aug casts doubt on that.
    if usual and origin.named_dataset(checkpoint) is None:
        return True
    if files.lora or STATISTICS_FILE in checkpoint.files or origin.sign_of_fine_tuning(checkpoint):
        raise InputError(
            f"{checkpoint.source} is a fine-tune, and nothing in it says whether it was trained with image "
            "augmentation. Add crop=true if it was, which is the default of OpenVLA's finetune.py, or "
            "crop=false if it was not"
        )
    return False
