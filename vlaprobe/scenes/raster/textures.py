"""2D textures: mipmaps, and bilinear sampling from the level that fits a pixel."""

from typing import Any

import mujoco
import numpy as np
from PIL import Image

from vlaprobe.core.arrays import Ints, Pixels
from vlaprobe.scenes.raster.jit import HALF, ONE, TINY, ZERO, f32, i32, inlined, kernel, unsigned
from vlaprobe.scenes.raster.structs import Struct
from vlaprobe.scenes.raster.vectors import (
    Matrix,
    Vector,
    along,
    dot,
    load,
    matrix,
    plus,
    scaled,
    store,
    vector,
)

# A pixel averages four samples, which blurs as well, so they read from a finer level than one sample would.
SHARPNESS = f32(0.9)


def texture_image(model: mujoco.MjModel, texture: int) -> Pixels:
    """Return a texture's RGB values as OpenGL multiplies them in."""
    height, width, channels = model.tex_height[texture], model.tex_width[texture], model.tex_nchannel[texture]
    start = model.tex_adr[texture]
    data = model.tex_data[start : start + height * width * channels].reshape(height, width, channels)
    image: Pixels = data[..., [0, 1, 2] if channels >= 3 else [0, 0, 0]]
    is_2d = model.tex_type[texture] == mujoco.mjtTexture.mjTEXTURE_2D
    if is_2d and model.tex_colorspace[texture] == mujoco.mjtColorSpace.mjCOLORSPACE_SRGB:
        level = np.arange(256) / 255
        linear = np.where(level <= 0.04045, level / 12.92, ((level + 0.055) / 1.055) ** 2.4)
        image = np.rint(255 * linear).astype(np.uint8)[image]
    return image


def size_bits(image: Pixels) -> tuple[int, int]:
    """Return log2 of a mipmap's width and height, which are powers of two so that a mask can wrap."""
    return (image.shape[1] - 1).bit_length(), (image.shape[0] - 1).bit_length()


def mipmap(image: Pixels) -> Ints:
    """Return a mipmap in which each texel is packed with its right-hand neighbour, for one read of both.

    Level 0, of `n` texels, comes first, and level `k` starts at `2n - (2n >> k)`.
    """
    width_bits, height_bits = size_bits(image)
    room = 2 << (width_bits + height_bits)
    pairs = np.zeros(room, np.int64)
    copy = Image.fromarray(image).resize((1 << width_bits, 1 << height_bits), Image.Resampling.BICUBIC)
    for level in range(max(width_bits, height_bits) + 1):
        start = room - (room >> level)
        packed = np.asarray(copy, np.int64) @ (1, 1 << 8, 1 << 16)
        pairs[start : start + packed.size] = (packed | np.roll(packed, -1, axis=1) << 32).ravel()
        copy = copy.reduce(2)
    return pairs


@inlined
def _unpack(texel: int) -> Vector:
    return f32(i32(texel & 255)), f32(i32(texel >> 8 & 255)), f32(i32(texel >> 16 & 255))


@inlined
def _mix(a: Vector, b: Vector, share: float) -> Vector:
    return plus(scaled(a, ONE - share), b, share)


@inlined
def _two_to(power: int) -> int:
    """Return `2 ** power`, at least 1. The casts and the mask keep LLVM to 32-bit lanes."""
    return i32(1 << (max(i32(power), i32(0)) & 31))


@inlined
def _wrap(index: int, size: int) -> int:
    return i32(i32(index) & i32(size - 1))


@inlined
def _level(work: Struct, i: int, texel_axes: Matrix, pixel_width: float, pixel_height: float) -> int:
    """Return the mipmap level that fits a pixel. `texel_axes` measure a step on the geom in texels."""
    direction, normal = load(work.camera_rays.direction, i), load(work.normal, i)
    slide = scaled(along(texel_axes, direction), ONE / max(-dot(direction, normal), f32(1e-3)))
    # One pixel's step to the right and upwards, slid along the line of sight back onto the surface.
    right = scaled(plus(along(texel_axes, (ONE, ZERO, ZERO)), slide, normal[0]), pixel_width)
    up = scaled(plus(along(texel_axes, (ZERO, ONE, ZERO)), slide, normal[1]), pixel_height)
    square = max(dot(right, right), dot(up, up))
    area: Any = np.float32(square * work.camera_rays.distance[i] * work.camera_rays.distance[i] + TINY)
    return i32(i32(i32(area.view(np.int32) >> 23) - 127) >> 1)  # half of the float's exponent


@kernel
def locate_texels(work: Struct, texture: Struct, placed: Struct) -> None:
    """Turn `work.uv` into the four texels around each sample, and the sample's place between them."""
    width_bits, height_bits = texture.width_bits, texture.height_bits
    room_bits, top_level = width_bits + height_bits + 1, max(width_bits, height_bits)
    repeat_u, repeat_v = texture.repeat[0], texture.repeat[1]
    shift_u, shift_v = texture.shift[0], texture.shift[1]
    axes, density = matrix(placed.axes), scaled(vector(texture.texels_per_metre), SHARPNESS)
    texel_axes = scaled(axes[0], density[0]), scaled(axes[1], density[1]), scaled(axes[2], density[2])
    pixel_width, pixel_height = work.pixel_size[0], work.pixel_size[1]
    for i in range(work.count):
        level = min(max(_level(work, i, texel_axes, pixel_width, pixel_height), i32(0)), top_level)
        width, height = _two_to(width_bits - level), _two_to(height_bits - level)
        x = (work.uv[0, i] * repeat_u + shift_u) * f32(width) - HALF
        y = (work.uv[1, i] * repeat_v + shift_v) * f32(height) - HALF
        column, row = np.floor(x), np.floor(y)
        work.uv[0, i], work.uv[1, i] = x - column, y - row
        start = i32(_two_to(room_bits) - _two_to(room_bits - level) + _wrap(i32(column), width))
        work.pair_index[0, i] = start + i32(_wrap(i32(row), height) * width)
        work.pair_index[1, i] = start + i32(_wrap(i32(row) + 1, height) * width)


@kernel
def apply_texture(work: Struct, index: int, texels: Ints) -> None:
    """Tint a geom's samples. Reading the texels has a loop of its own, so that blending them is SIMD."""
    for i in range(work.count):
        work.pair[0, i] = texels[unsigned(work.pair_index[0, i])]
        work.pair[1, i] = texels[unsigned(work.pair_index[1, i])]
    for i in range(work.count):
        above = _mix(_unpack(i32(work.pair[0, i])), _unpack(i32(work.pair[0, i] >> 32)), work.uv[0, i])
        below = _mix(_unpack(i32(work.pair[1, i])), _unpack(i32(work.pair[1, i] >> 32)), work.uv[0, i])
        if work.camera_rays.geom[i] == index:
            store(work.tint, i, _mix(above, below, work.uv[1, i]))
