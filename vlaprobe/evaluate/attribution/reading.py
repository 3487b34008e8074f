"""All that the rules read in one episode's motion."""

from typing import NamedTuple

from vlaprobe.evaluate.attribution.commitment import Commitment
from vlaprobe.evaluate.attribution.destinations import destination_commitment
from vlaprobe.evaluate.attribution.gestures import Gesture, find_gestures
from vlaprobe.evaluate.attribution.motion import Motion
from vlaprobe.evaluate.attribution.objects import object_commitments
from vlaprobe.evaluate.attribution.purpose import Purpose


class Reading(NamedTuple):
    gestures: list[Gesture]
    objects: list[Commitment]  # in order; the first stands
    destination: Commitment | None


def read_motion(motion: Motion) -> Reading:
    gestures, purpose = find_gestures(motion), Purpose(motion)
    objects = object_commitments(motion, gestures, purpose)
    return Reading(gestures, objects, destination_commitment(motion, gestures, purpose, objects))
