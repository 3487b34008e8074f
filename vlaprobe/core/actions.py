"""Bridge's action, `(dx, dy, dz, droll, dpitch, dyaw, grip)`: the one that worlds take and traces hold."""

from vlaprobe.core.arrays import Bools, Floats

ACTION_SIZE = 7
GRIP_OPENS_ABOVE = 0.5
EMPTY_BELOW = 0.1  # an opening this small holds nothing


def pinched(contacts: Bools, opening: Floats) -> Bools:
    """Whether each object is between the fingers. Shut fingers that push one both touch it too."""
    return contacts[..., 0] & contacts[..., 1] & (opening[:, None] > EMPTY_BELOW)
