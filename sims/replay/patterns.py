"""The cells of the surface patterns that a trace's arms stand for."""

import codecs
from pathlib import Path
from typing import Annotated

import numpy as np
from pydantic import Field, TypeAdapter, ValidationError

from hil.drivers.arms import Phases
from hil.sims.replay.table import Trace, TraceError

_Cells = Annotated[str, Field(pattern=r"^(0[xX][0-9a-fA-F]{1,64}|[01]{1,256})$")]
_PATTERNS = TypeAdapter(dict[str, _Cells])


def read_patterns(path: Path, trace: Trace) -> Phases:
    """Each arm's cells as phases of 0 or pi, from JSON that maps the arms' names to hexadecimal or bits."""
    try:
        patterns = _PATTERNS.validate_json(path.read_bytes().removeprefix(codecs.BOM_UTF8))
    except OSError as error:
        raise TraceError(path, f"it cannot be read: {error.strerror}", "patterns") from None
    except ValidationError as error:
        place = ", pattern ".join(map(str, [path, *error.errors()[0]["loc"]]))
        form = 'JSON that maps each arm\'s name to at most 256 cells, as {"1": "0xF0F0"} or {"1": "0110"}'
        raise TraceError(place, f"this is not {form}", "patterns") from None
    rows: list[str] = []
    for name in trace.arm_names or map(str, range(trace.values.shape[1])):
        if name not in patterns:
            raise TraceError(path, f"it has no pattern for the arm '{name}'", "patterns")
        prefix, _, digits = patterns[name].lower().rpartition("x")
        rows.append(f"{int(digits, 16):0{4 * len(digits)}b}" if prefix else digits)
        if len(rows[-1]) != len(rows[0]):
            cause = f"pattern '{name}' has {len(rows[-1])} cells, and the first has {len(rows[0])}"
            raise TraceError(path, cause, "patterns")
    phases_rad = np.pi * np.array([list(row) for row in rows], dtype=np.float64)
    # The first weight is the path that misses the surface, which tells a pattern from its inverse.
    return Phases(phases_rad, np.exp(1j * np.pad(phases_rad, ((0, 0), (1, 0)))))
