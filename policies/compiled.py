"""The one way in which this package uses numba."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])

_TYPES = {
    "int": numba.int64,
    "float": numba.float64,
    "ints": numba.int64[::1],
    "floats": numba.float64[::1],
    "ints2": numba.int64[:, ::1],
    "floats2": numba.float64[:, ::1],
    "floats3": numba.float64[:, :, ::1],
}
# Sums may be reordered so that they vectorise; infinities keep their meaning.
_OPTIONS: dict[str, Any] = {"fastmath": {"reassoc", "contract", "nsz"}, "error_model": "numpy"}


def compiled(arguments: str) -> Callable[[Function], Function]:
    """Compile at import, for these argument types alone, so that no call can stall on the compiler."""
    signature = tuple(_TYPES[word] for word in arguments.split())

    def compile_now(function: Function) -> Function:
        try:
            return cast(Function, numba.njit(signature, cache=True, **_OPTIONS)(function))
        except (RuntimeError, OSError):  # neither the package nor the user's cache folder can be written
            return cast(Function, numba.njit(signature, **_OPTIONS)(function))

    return compile_now


def helper(function: Function) -> Function:
    """For functions that only compiled code calls."""
    return cast(Function, numba.njit(**_OPTIONS)(function))
