"""The built-in camera: a tiled rasteriser over a MuJoCo model's geoms that needs no OpenGL."""

from vlaprobe.scenes.raster.poses import Poses
from vlaprobe.scenes.raster.rasteriser import Rasteriser
from vlaprobe.scenes.raster.scenery import ASPECT

__all__ = ["ASPECT", "Poses", "Rasteriser"]
