"""Detects the gestures and commitments in one episode's motion."""

from typing import NamedTuple

from vlaprobe.evaluate.attribution.commitment import Commitment
from vlaprobe.evaluate.attribution.destinations import destination_commitment
from vlaprobe.evaluate.attribution.gestures import Gesture, find_gestures
from vlaprobe.evaluate.attribution.motion import Motion
from vlaprobe.evaluate.attribution.objects import object_commitments
from vlaprobe.evaluate.attribution.wandering import Wandering


class MotionEvents(NamedTuple):
    """The gestures in a motion, and the commitments that they add up to."""

    gestures: list[Gesture]
    objects: list[Commitment]  # in order; the first stands
    destination: Commitment | None


def detect_events(motion: Motion) -> MotionEvents:
    """Return the gestures and commitments in a motion."""
    gestures, wandering = find_gestures(motion), Wandering(motion)
    objects = object_commitments(motion, gestures, wandering)
    return MotionEvents(gestures, objects, destination_commitment(motion, gestures, wandering, objects))
