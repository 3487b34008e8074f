"""OpenVLA-OFT as a policy, with the conventions of upstream's LIBERO evaluation."""

from collections.abc import Mapping
from typing import Literal, Unpack

from pydantic import PositiveInt

from vlaprobe.adapters.openvla import origin
from vlaprobe.adapters.openvla.files import ModelFiles, Source
from vlaprobe.adapters.openvla.oft_model import OpenVLAOFT, state_size
from vlaprobe.adapters.openvla.policy import BasePolicy, Options
from vlaprobe.core.arrays import Floats
from vlaprobe.core.errors import InputError, UnknownNameError
from vlaprobe.core.observation import Observation

_CHUNKS = {"libero": 8, "bridge": 5}  # upstream fixes these in its source, so no checkpoint records them


class OpenVLAOFTPolicy(BasePolicy[OpenVLAOFT]):
    """OpenVLA-OFT as a policy, named `openvla-oft:SOURCE`. Each chunk runs whole.

    Args:
        source: A folder or a hub id.
        cameras: The cameras that the model was trained with, unless its name shows them.
        chunk: The chunk length in training; by default the one in its name, else upstream's for the robot.
        options: Those of `OpenVLAPolicy`, except `base`.

    Example:
        policy = OpenVLAOFTPolicy("moojink/openvla-7b-oft-finetuned-libero-goal")
        vp.run(policy, suite="libero-goal", out="runs/oft")
    """

    _model_class = OpenVLAOFT

    def __init__(
        self,
        source: Source,
        *,
        cameras: Literal["main", "main+wrist"] | None = None,
        chunk: PositiveInt | None = None,
        **options: Unpack[Options],
    ) -> None:
        if cameras not in (None, "main", "main+wrist"):
            raise UnknownNameError("cameras", cameras, ["main", "main+wrist"])
        self._asked = cameras, chunk
        super().__init__(source, **options)

    def _configure(self, files: ModelFiles) -> None:
        (cameras, chunk), checkpoint = self._asked, files.checkpoint
        if cameras is None and not origin.named_with_wrist(checkpoint):
            raise InputError(
                f"nothing in {checkpoint.source} says how many images it was trained with. Add cameras=main "
                "if --num_images_in_input was 1, or cameras=main+wrist if it was 2"
            )
        self.cameras = dict.fromkeys((cameras or "main+wrist").split("+"), self.cameras["main"])
        self._state = self._embodiment.states[self._preset]
        self.chunk = chunk or origin.named_chunk(checkpoint) or _CHUNKS[self._preset]
        if (size := state_size(files)) not in (0, self._state.size):
            raise InputError(
                f"{checkpoint.source} takes a robot state of {size} values, and preset={self._preset} gives "
                f"{self._state.size}"
            )

    def act(self, obs: Observation) -> Floats:
        chunks = self.model.predict(
            obs.images["main"],
            obs.instruction,
            self._statistics.dataset,
            wrist_images=obs.images.get("wrist"),
            states=self._state.encode(obs) if self.model.state_size else None,
            chunk=self.chunk,
        )
        return self._robot_actions(chunks)

    def provenance(self) -> Mapping[str, object]:
        record = {**super().provenance(), "chunk": self.chunk, "film": self.model.film}
        if self.model.state_size:
            proprio = self.model.files.statistics(self._statistics.dataset, "proprio")
            record["proprio"] = [values.tolist() for values in (*proprio.bounds(), proprio.mask)]
        return record
