"""Changes that can be made to a running scene, to see how a policy responds."""

from dataclasses import dataclass


@dataclass(frozen=True)
class MoveObject:
    """Put an object's centre at `position`, in the frame of `Frame.object_poses`, and leave it at rest."""

    name: str
    position: tuple[float, float, float]
    turn: float = 0.0  # radians to add to its yaw


@dataclass(frozen=True)
class RemoveObject:
    """Put an object far out of sight and reach. It keeps its orientation, and its row in every frame."""

    name: str


@dataclass(frozen=True)
class PlaceInGripper:
    """Put an object between closed fingers. From then on, only friction holds it."""

    name: str


@dataclass(frozen=True)
class SwapObjects:
    """Exchange the places of two objects. An environment receives this as a removal and two moves."""

    first: str
    second: str


Edit = MoveObject | RemoveObject | PlaceInGripper
EDITS: tuple[type, ...] = (MoveObject, RemoveObject, PlaceInGripper)
FAR_AWAY = -100.0  # the x of a removed object, in metres
