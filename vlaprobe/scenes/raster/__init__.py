"""The built-in camera: a tiled rasteriser over a MuJoCo model's geoms that needs no OpenGL."""

from vlaprobe.scenes.raster.model import ASPECT
from vlaprobe.scenes.raster.poses import Poses
from vlaprobe.scenes.raster.rasteriser import Rasteriser

__all__ = ["ASPECT", "Poses", "Rasteriser"]
