"""Keeps one frequency of a table that sweeps several, as a network analyser's export does."""

import numpy as np

from hil.sims.replay import names
from hil.sims.replay.labels import frequency_column, label_columns
from hil.sims.replay.settings import ReplaySettings
from hil.sims.replay.table import Table

_HERTZ = {"ghz": 1e9, "mhz": 1e6, "khz": 1e3, "hz": 1.0}


def at_frequency(table: Table, settings: ReplaySettings) -> Table:
    """The rows at `frequency_hz`. Frequencies are moments or arms only where a setting says so."""
    column, wanted_hz = frequency_column(table), settings.frequency_hz
    if column is None:
        if wanted_hz:
            raise table.error("no single column is named as a frequency", "frequency_hz")
        return table
    table = table.whole_lines()
    cells = table.values([column])[:, 0]
    # With no unit in its name, only one scale makes a small number a radio carrier.
    implied = 1e9 if np.nanmax(cells) < 300 else 1e6 if np.nanmax(cells) < 1e6 else 1
    units = names.words_in(table.name(column)) & _HERTZ.keys()
    hertz = cells * (_HERTZ[min(units)] if units else implied)
    span = f"{table.describe(column)} runs from {np.nanmin(hertz):.12g} to {np.nanmax(hertz):.12g} Hz"
    if wanted_hz is None:
        given = label_columns(table, settings) if settings.label_columns else []
        given += [table.find(settings.arm_column, "arm_column")] if settings.arm_column else []
        if column in given or np.nanmin(hertz) == np.nanmax(hertz):
            return table
        remedy = (
            "set frequency_hz to the one to play, or list the column in label_columns to play each in turn"
        )
        raise table.error(f"{span}; {remedy}", "frequency_hz")
    nearest_hz = hertz[np.nanargmin(np.abs(hertz - wanted_hz))]
    if not np.isclose(nearest_hz, wanted_hz, rtol=1e-6):
        raise table.error(f"{span}; set frequency_hz to the nearest, {nearest_hz:.12g}", "frequency_hz")
    table.values([at for at in table.texts if not table.is_text(at)])
    return table.only_rows(hertz == nearest_hz)
