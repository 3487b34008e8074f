"""A policy from pixels: finds the named colour in the image and carries that cube to the named place.

vlaprobe run examples/colour_picker.py:ColourPicker --out runs/colour
"""

import numpy as np

import vlaprobe as vp

CHANNELS = {"red": 0, "green": 1, "blue": 2}
PLACES = {"tray": (0.42, 0.0), "left": (0.30, 0.178), "right": (0.30, -0.178)}  # these never move
# The main camera, from docs/scene.md: its position, then its right, up and forward axes.
EYE = np.array([0.0, -0.16, 0.36])
RIGHT, UP, FORWARD = np.array([[0.4839, -0.8751, 0.0], [0.6026, 0.3332, 0.7252], [0.6346, 0.3509, -0.6885]])
HALF_HEIGHT = np.tan(np.radians(42.1 / 2))
GRASP_HEIGHT, TRAVEL_HEIGHT, STEPS_PER_MOVE = 0.015, 0.08, 4


def locate(image: np.ndarray, channel: int) -> np.ndarray:
    """The x and y of the cube of this colour."""
    rows, columns = np.nonzero(image[..., channel] / 2 > np.delete(image, channel, axis=2).max(axis=2))
    down, across = 2 * (np.array([rows.mean(), columns.mean()]) + 0.5) / image.shape[:2] - 1
    ray = FORWARD + HALF_HEIGHT * (4 / 3 * across * RIGHT - down * UP)
    return (EYE + ray * (GRASP_HEIGHT - EYE[2]) / ray[2])[:2]


class ColourPicker(vp.Policy):
    cameras = {"main": (224, 224)}

    def act(self, obs: vp.Observation) -> vp.Reply:
        """Looks once, and answers with the whole motion as one chunk."""
        chunks = np.zeros((len(obs), 7, STEPS_PER_MOVE, 7))
        for i, instruction in enumerate(obs.instruction):
            words = instruction.lower().split()
            channel = next((CHANNELS[word] for word in words if word in CHANNELS), None)
            place = next((PLACES[word] for word in words if word in PLACES), None)
            if channel is None or place is None:
                continue  # a word that it does not know: it stays put
            cube = locate(obs.images["main"][i], channel)
            high, low = (*cube, TRAVEL_HEIGHT), (*cube, GRASP_HEIGHT)
            over, down = (*place, TRAVEL_HEIGHT), (*place, GRASP_HEIGHT + 0.005)
            path = np.array([obs.ee_pos[i], high, low, low, high, over, down, down])
            chunks[i, :, :, :3] = np.diff(path, axis=0)[:, None] / STEPS_PER_MOVE
            chunks[i, :, :, 6] = np.array([1, 1, 0, 0, 0, 0, 1])[:, None]
        return vp.Reply(chunks.reshape(len(obs), -1, 7), done=[True] * len(obs))
