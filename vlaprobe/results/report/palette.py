"""The outcomes' colours, in the order in which bars stack them.

They differ in lightness as well as hue, so that colour-blind readers and grey printers tell them apart.
"""

from typing import NamedTuple


class Swatch(NamedTuple):
    """How an outcome is coloured, and what a legend says of it."""

    fill: str
    ink: str  # for text on the fill
    meaning: str


LOOKS = {
    "success": Swatch("#a9d3ee", "#11212e", "the named object rests in the named destination"),
    "grounding": Swatch("#c8451b", "#ffffff", "it chose another goal than the named one"),
    "planning": Swatch("#5b4aa8", "#ffffff", "its plan could not reach the goal"),
    "control": Swatch("#f5c142", "#11212e", "every choice that it showed was right, and it still failed"),
    "undetermined": Swatch("#7f8891", "#ffffff", "its motion shows no choice"),
    "error": Swatch("#1c2127", "#ffffff", "the policy or the simulator broke; not a failure"),
    "missing": Swatch("#ffffff", "#11212e", "not played yet"),
}
