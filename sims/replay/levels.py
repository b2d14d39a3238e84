"""From a trace's own unit to decibels, refusing values that contradict that unit."""

import numpy as np
from numpy.typing import NDArray

from hil.drivers.arms import Floats
from hil.sims.replay import names
from hil.sims.replay.settings import ReplaySettings
from hil.sims.replay.table import TraceError
from hil.sims.replay.trace import Trace

_MAX_DB = 400.0
_ENOUGH_TO_JUDGE = 100


def levels_db(trace: Trace, settings: ReplaySettings) -> Floats:
    values, linear = trace.values, settings.unit == "linear"

    def refuse(wrong: NDArray[np.bool_], cause: str, key: str) -> None:
        if wrong.any():
            moment, arm = divmod(int(wrong.argmax()), values.shape[1])
            raise TraceError(trace.place(moment, arm), f"{values[moment, arm]:g} {cause}", key)

    zero = values == (0 if linear else -np.inf)
    if linear:
        refuse(values < 0, "is no linear power; if the values are decibels, set unit: dB", "unit")
        refuse(np.isinf(values), "is no power; leave a cell empty if it was not measured", "file")
    else:
        cause = "is too large for decibels; set unit: linear, or leave a cell empty if it was not measured"
        refuse((np.abs(values) > _MAX_DB) & ~zero, cause, "unit")
    if settings.zeros is None:
        mend = "set zeros: no-data if it was not measured, or zeros: weakest if it was too weak to measure"
        refuse(zero, f"is zero power, which has no level in decibels; {mend}", "zeros")

    measured = ~(zero | np.isnan(values))
    if not measured.any():
        raise TraceError(settings.file[0], "it holds no measurement")
    if settings.check_unit and (
        doubt := _doubt(values[measured], " ".join(trace.headings[:8]), settings.unit)
    ):
        raise TraceError(settings.file[0], f"{doubt}; change unit, or set check_unit: false", "unit")
    levels = np.ascontiguousarray(np.where(measured, values, np.nan))
    if linear:
        levels = 10 * np.log10(levels)
    if settings.zeros == "weakest":
        levels[zero] = np.nanmin(levels)
    return levels


def _doubt(values: Floats, heading: str, unit: str) -> str | None:
    """Why the unit is probably wrong, though the values are possible in it."""
    said_linear = names.says(heading, {"linear", "lin", "mw", "watts"})
    if unit != "linear":
        if said_linear and not names.says(heading, names.DB):
            return f"the header says that the values are linear, not {unit}"
        if len(values) >= _ENOUGH_TO_JUDGE and values.min() > 0 and values.max() < 1:
            return f"every value lies between 0 and 1, as linear power would, not {unit}"
    elif names.says(heading, names.DB):
        return "the header says that the values are decibels, not linear"
    elif names.says(heading, names.USUALLY_DB) and not said_linear and 3 < values.max() < 100:
        return f"'{heading[:40]}' of at most {values.max():.3g} looks like decibels, not linear"
    return None
