"""From a trace's own unit to decibels, refusing values that contradict that unit."""

import numpy as np
from numpy.typing import NDArray

from hil.drivers.arms import Floats
from hil.sims.replay import names
from hil.sims.replay.settings import ReplaySettings
from hil.sims.replay.table import Trace, TraceError

_MAX_DB = 400.0  # Beyond any receiver's range, in any unit of decibels.
_OUTLIER_DB = 100.0  # No receiver's readings leave a gap so wide under their highest.
_HIGH_DB = 50.0  # Below it, a wide gap may be an ideal beam's peak over its nulls.
_LEAST_VALUES = 100  # So many decibels do not all lie between 0 and 1 by chance.
_MAX_MARKS = 20  # Listed in one message.


def levels_db(trace: Trace, settings: ReplaySettings) -> Floats:
    """(moments, arms) in decibels, NaN where nothing was measured."""
    values, linear = trace.values, settings.unit == "linear"
    for mark in settings.no_data:  # To the six digits that a message shows.
        values = np.where(np.isclose(values, mark, rtol=1e-5, atol=0), np.nan, values)

    def refuse(wrong: NDArray[np.bool_], cause: str, key: str) -> None:
        if wrong.any():
            moment, arm = divmod(int(wrong.argmax()), values.shape[1])
            raise TraceError(trace.place(moment, arm), f"{values[moment, arm]:g} {cause}", key)

    def refuse_outliers(outliers: NDArray[np.bool_], cause: str, other_unit: str) -> None:
        marks = [*settings.no_data, *np.unique(values[outliers & np.isfinite(values)])]
        remedy = f"set no_data: [{', '.join(f'{mark:g}' for mark in marks[:_MAX_MARKS])}]"
        remedy = remedy if 0 < len(marks) <= _MAX_MARKS else "leave its cell empty"
        key = "unit" if other_unit else "no_data"
        refuse(outliers, f"{cause}; if it was not measured, {remedy}{other_unit}", key)

    zero = values == (0 if linear else -np.inf)
    if linear:
        refuse_outliers(values < 0, "is no linear power", "; if the values are decibels, set unit: dB")
        refuse(np.isinf(values), "is no power; leave a cell empty if it was not measured", "file")
    else:
        outliers = (np.abs(values) > _MAX_DB) & ~zero
        other_unit = "" if (values < 0).any() else "; if the values are linear, set unit: linear"
        refuse_outliers(outliers, "is too large for decibels", other_unit)
    if settings.zeros is None:
        remedy = "set zeros: no-data if it was not measured, or zeros: weakest if it was too weak to measure"
        refuse(zero, f"is zero power, which has no level in decibels; {remedy}", "zeros")

    measured = ~(zero | np.isnan(values))
    if not measured.any():
        raise TraceError(settings.file[0], "it holds no measurement")
    conflict = settings.check_unit and _unit_conflict(values[measured], trace.headings, settings.unit)
    if conflict:
        raise TraceError(settings.file[0], f"{conflict}; change unit, or set check_unit: false", "unit")
    levels = np.ascontiguousarray(np.where(measured, values, np.nan))
    if linear:
        levels = 10 * np.log10(levels)
    highest = levels == np.nanmax(levels)
    next_db = np.nanmax(levels, where=~highest, initial=-np.inf)
    if settings.check_unit and next_db > -np.inf and np.nanmax(levels) > max(next_db + _OUTLIER_DB, _HIGH_DB):
        refuse_outliers(highest, f"is over {_OUTLIER_DB:g} dB above every other value", "")
    if settings.zeros == "weakest":
        levels[zero] = np.nanmin(levels)
    return levels


def _unit_conflict(values: Floats, headings: list[str], unit: str) -> str | None:
    """Why the unit is probably wrong, though the values are possible in it."""
    heading = " ".join(headings[:8])
    named_linear = names.has_word(heading, {"linear", "lin", "mw", "watts"})
    named_amplitude = names.has_word(heading, {"amplitude", "magnitude", "volts"})
    if unit != "linear":
        if named_linear and not names.has_word(heading, names.DB):
            return f"the header says that the values are linear, not {unit}"
        if len(values) >= _LEAST_VALUES and values.min() > 0 and values.max() < 1:
            return f"every value lies between 0 and 1, as linear power would, not {unit}"
    elif named_amplitude and not names.has_word(heading, names.POWER):
        return "the header says that the values are amplitudes, and linear means power, their square"
    elif names.has_word(heading, names.DB):
        return "the header says that the values are decibels, not linear"
    elif names.has_word(heading, names.USUALLY_DB) and not named_linear and 3 < values.max() < 100:
        return f"'{heading[:40]}' of at most {values.max():.3g} looks like decibels, not linear"
    return None
