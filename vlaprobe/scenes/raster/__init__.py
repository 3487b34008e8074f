"""The built-in camera: a tiled rasteriser over a MuJoCo model's geoms that needs no OpenGL."""

from vlaprobe.scenes.raster.rasteriser import Poses, Rasteriser

__all__ = ["Poses", "Rasteriser"]
