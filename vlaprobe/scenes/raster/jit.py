"""How the kernels are compiled.

Loops over a packet's samples are written for LLVM to turn into SIMD code. They stay in float32 (a bare
literal would widen them), choose with conditional expressions, and read whatever is constant into local
tuples first.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np
from numba.extending import register_jitable

Function = TypeVar("Function", bound=Callable[..., Any])

# No kernel allocates, so `_nrt=False` drops the atomic reference counts on every array passed around.
# Numba has no public option for that.
OPTIONS: dict[str, Any] = {"fastmath": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}

f32 = cast(Callable[[float], float], np.float32)
i32 = cast(Callable[[float], int], np.int32)
unsigned = cast(Callable[[float], int], np.uint64)  # such an index needs no check for counting from the end

ZERO, HALF, ONE = f32(0), f32(0.5), f32(1)
# Fast maths rules out infinities, so these stand in for them and keep divisors from zero.
HUGE, TINY = f32(1e30), f32(1e-15)
# Numba compiles a kernel again for each literal argument, but not for these.
YES, NO = cast(bool, np.True_), cast(bool, np.False_)


def kernel(function: Function) -> Function:
    """Make a function callable from compiled code."""
    return register_jitable(**OPTIONS)(function)


def inlined(function: Function) -> Function:
    """Make a kernel for use inside SIMD loops, which a real call would break."""
    return register_jitable(forceinline=True, **OPTIONS)(function)
