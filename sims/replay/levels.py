"""From a trace's own unit to decibels, refusing values that contradict that unit."""

import numpy as np
from numpy.typing import NDArray

from hil.drivers.arms import Floats
from hil.sims.replay import names
from hil.sims.replay.settings import ReplaySettings
from hil.sims.replay.table import TraceError
from hil.sims.replay.trace import Trace

_MAX_DB = 400.0
_WILD_DB = 100.0  # No receiver's readings leave a gap so wide under their highest.
_ENOUGH_TO_JUDGE = 100
_MAX_MARKS = 20


def levels_db(trace: Trace, settings: ReplaySettings) -> Floats:
    values, linear = trace.values, settings.unit == "linear"
    for mark in settings.no_data:  # To the six digits that a message shows.
        values = np.where(np.isclose(values, mark, rtol=1e-5, atol=0), np.nan, values)

    def refuse(wrong: NDArray[np.bool_], cause: str, key: str) -> None:
        if wrong.any():
            moment, arm = divmod(int(wrong.argmax()), values.shape[1])
            raise TraceError(trace.place(moment, arm), f"{values[moment, arm]:g} {cause}", key)

    def refuse_wild(wild: NDArray[np.bool_], cause: str, other_unit: str) -> None:
        marks = [*settings.no_data, *np.unique(values[wild & np.isfinite(values)])]
        mend = f"set no_data: [{', '.join(f'{mark:g}' for mark in marks[:_MAX_MARKS])}]"
        mend = mend if 0 < len(marks) <= _MAX_MARKS else "leave its cell empty"
        refuse(
            wild, f"{cause}; if it was not measured, {mend}{other_unit}", "unit" if other_unit else "no_data"
        )

    zero = values == (0 if linear else -np.inf)
    if linear:
        refuse_wild(values < 0, "is no linear power", "; if the values are decibels, set unit: dB")
        refuse(np.isinf(values), "is no power; leave a cell empty if it was not measured", "file")
    else:
        wild = (np.abs(values) > _MAX_DB) & ~zero
        other_unit = "" if (values < 0).any() else "; if the values are linear, set unit: linear"
        refuse_wild(wild, "is too large for decibels", other_unit)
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
    highest = levels == np.nanmax(levels)
    next_db = np.nanmax(levels, where=~highest, initial=-np.inf)
    if settings.check_unit and next_db > -np.inf and np.nanmax(levels) > max(next_db, 0) + _WILD_DB:
        refuse_wild(highest, f"is over {_WILD_DB:g} dB above every other value", "")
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
    elif names.says(heading, {"amplitude", "magnitude", "volts"}) and not names.says(heading, names.POWER):
        return "the header says that the values are amplitudes, and linear means power, their square"
    elif names.says(heading, names.DB):
        return "the header says that the values are decibels, not linear"
    elif names.says(heading, names.USUALLY_DB) and not said_linear and 3 < values.max() < 100:
        return f"'{heading[:40]}' of at most {values.max():.3g} looks like decibels, not linear"
    return None
