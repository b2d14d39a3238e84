"""Which files make up a trace, and reading each into a table."""

import fnmatch
import math
import re
import zlib
from collections import Counter
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hil.drivers.settings import nearest
from hil.sims.replay.names import natural_order
from hil.sims.replay.settings import ReplaySettings
from hil.sims.replay.table import Table, TraceError, refuse_too_large

_MAX_BYTES = 2**28  # Text takes up to 20 times its size in memory.
_MAX_FILES = 4096
_TEXT_SUFFIXES = (".csv", ".tsv", ".txt", ".dat")
_MATLAB_NUMBERS = re.compile(r"double|single|u?int\d+")


def trace_files(given: tuple[Path, ...], exclude: tuple[str, ...]) -> list[Path]:
    """The files in the order given, and each pattern's in natural order."""
    groups = [[path] if path.exists() else _matches(path) for path in given]
    for pattern in exclude:
        kept = [[path for path in group if not fnmatch.fnmatch(path.name, pattern)] for group in groups]
        if kept == groups:
            raise TraceError(given[0], f"no file's name matches '{pattern}'; try '*{pattern}*'", "exclude")
        groups = kept
    paths = [path for group in groups for path in group]
    if not 0 < len(paths) <= _MAX_FILES:
        raise TraceError(given[0], f"a trace takes 1 to {_MAX_FILES:,} files, not {len(paths):,}")
    path, count = Counter(paths).most_common(1)[0]
    if count > 1:
        raise TraceError(path, "the file is given twice")
    for group in filter(None, groups):
        _refuse_odd_names(group)
    _refuse_bytes(given[0], sum(path.stat().st_size for path in paths))
    return paths


def _matches(pattern: Path) -> list[Path]:
    if any("**" in part and part != "**" for part in pattern.parts):
        raise TraceError(pattern, "'**' stands for any folders, so it cannot be part of a name; use '*'")
    folder = next(parent for parent in pattern.parents if parent.exists())  # Its name is no pattern.
    paths = [path for path in folder.glob(str(pattern.relative_to(folder))) if not path.name.startswith(".")]
    if not paths:
        raise TraceError(pattern, "there is no such file")
    return [paths[at] for at in natural_order([str(path) for path in paths])]


def _refuse_odd_names(paths: list[Path]) -> None:
    """A pattern that finds numbered files easily catches one more, which would pass for an arm."""
    templates = [re.sub(r"[-+]?\d+(\.\d+)?", "#", path.name) for path in paths]
    usual, count = Counter(templates).most_common(1)[0]
    if 1 < count < len(paths):
        odd = [path for path, template in zip(paths, templates, strict=True) if template != usual]
        listed = ", ".join(sorted({path.name for path in odd})[:5])
        remedy = f"set exclude: [{listed}], or list the files if it is an arm"
        raise TraceError(odd[0], f"its name is unlike the others ({usual}); {remedy}")


def _refuse_bytes(path: Path, size: int) -> None:
    if size > _MAX_BYTES:
        raise TraceError(path, f"this is {size:,} bytes, and the limit is {_MAX_BYTES:,}")


def read_table(path: Path, settings: ReplaySettings, prefix: str = "") -> Table:
    """A file's cells. `prefix` starts the names of the settings that a message gives."""
    variable, variable_key = settings.variable, f"{prefix}variable"
    suffix = path.suffix.lower()
    if not path.is_file():
        raise TraceError(path, "this is not a file" if path.exists() else "there is no such file")
    if suffix not in (".npy", ".mat", *_TEXT_SUFFIXES):
        raise TraceError(path, f"save it as .npy, .mat or text ({', '.join(_TEXT_SUFFIXES)})")
    if variable is not None and suffix != ".mat":
        raise TraceError(path, "only a .mat file has variables", variable_key)
    _refuse_bytes(path, path.stat().st_size)
    try:
        if suffix in _TEXT_SUFFIXES:
            from hil.sims.replay.delimited import read_delimited  # Loads polars and CleverCSV.

            return read_delimited(path, settings, prefix)
        array = _read_npy(path) if suffix == ".npy" else _read_mat(path, variable, variable_key)
        return _array_table(path, array, settings)
    except OSError as error:
        raise TraceError(path, f"it cannot be read: {error.strerror or error}") from None


def _read_npy(path: Path) -> NDArray[Any]:
    try:
        # Mapping never unpickles, and checks the shape that the file claims against its size.
        return np.lib.format.open_memmap(path, mode="r")
    except (ValueError, SyntaxError, TokenError) as error:
        raise TraceError(path, f"this is not a whole .npy array of plain numbers ({error})") from None


def _read_mat(path: Path, variable: str | None, key: str) -> NDArray[Any]:
    from scipy.io import matlab  # Slow to import.

    try:
        listed = matlab.whosmat(path)
        shapes = {name: shape for name, shape, kind in listed if _MATLAB_NUMBERS.fullmatch(kind)}
        variable = _choose_variable(path, shapes, variable, key)
        refuse_too_large(path, math.prod(shapes[variable]))
        return np.asarray(matlab.loadmat(path, variable_names=[variable])[variable])
    except TraceError:
        raise
    except NotImplementedError:
        raise TraceError(path, "version 7.3 files are not read; in MATLAB, save it with '-v7'") from None
    except (matlab.MatReadError, ValueError, TypeError, IndexError, zlib.error) as error:
        raise TraceError(path, f"this is not a whole MATLAB file ({error})") from None


def _choose_variable(path: Path, shapes: dict[str, tuple[int, ...]], variable: str | None, key: str) -> str:
    if variable in shapes:
        return variable
    if variable is not None:
        raise TraceError(path, f"no numeric variable is named '{variable}'; {nearest(variable, shapes)}", key)
    if not shapes:
        raise TraceError(path, "it holds no numeric array outside a struct or cell")
    dimensions = {name: min(2, sum(size > 1 for size in shape)) for name, shape in shapes.items()}
    candidates = [name for name in shapes if dimensions[name] == max(dimensions.values())]
    if len(candidates) > 1:
        raise TraceError(path, f"set {key} to one of {', '.join(candidates)}", key)
    return candidates[0]


def _array_table(path: Path, array: NDArray[Any], settings: ReplaySettings) -> Table:
    if array.dtype.kind not in "fiu":
        hint = "; save the power, abs(x)**2" if array.dtype.kind == "c" else ""
        raise TraceError(path, f"it holds {array.dtype} values, not real numbers{hint}")
    refuse_too_large(path, array.size)
    if not array.ndim or not array.size:
        raise TraceError(path, f"its shape is {array.shape}, not rows by columns")
    shape = array.shape
    if settings.arm_axis:
        if settings.arm_axis > array.ndim or settings.layout == "row-per-arm":
            raise TraceError(path, f"set arm_axis to 1 to {array.ndim}, and no layout", "arm_axis")
        array = np.moveaxis(array, settings.arm_axis - 1, -1).reshape(-1, shape[settings.arm_axis - 1])
    elif array.ndim > 2:
        array = np.atleast_1d(array.squeeze())
    if array.ndim > 2 and settings.layout == "row-per-moment":
        array = array.reshape(-1, array.shape[-1])
    elif array.ndim > 2 and settings.layout != "row-per-arm":
        remedy = f"set arm_axis to the axis of the arms, such as arm_axis: {len(shape)} for {shape[-1]} arms"
        raise TraceError(path, f"its shape is {shape}; {remedy}", "arm_axis")
    return Table(path, np.array(array, dtype=np.float64).reshape(len(array), -1))
