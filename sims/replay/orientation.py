"""Whether a wide table's rows are moments or arms. Played the wrong way round, it would still look right."""

import itertools
import re

import numpy as np

from hil.sims.replay import names
from hil.sims.replay.settings import ReplaySettings
from hil.sims.replay.table import Table, TraceError

_MOMENT = names.MOMENT - names.NEUTRAL
_USUAL_ARMS = 64
_SAMPLE = 1000


def layout_of(table: Table, labels: list[int], headings: list[str], settings: ReplaySettings) -> str:
    """A row for each moment, unless the file says otherwise. Where it only hints so, it is refused."""
    if not headings or names.says(headings[0], names.ARM):
        return "row-per-moment"
    leading = list(itertools.takewhile(labels.__contains__, table.columns))
    if any(names.says(table.name(at), _MOMENT) and not _names_arms(table.name(at)) for at in leading):
        # Other labels, such as a pan or the serving beam, then belong to the moment. But a corner named
        # "time" may as well head the first row as the first column.
        timed = [0] if names.says(table.name(0), names.TIME) else []
        if any(_lists_arms(table, column) for column in timed):
            return "row-per-arm"
        doubt = _doubt_of_header(headings) or _doubt_of_labels(table, timed)
    else:
        over_moments = bool(leading) and names.says(headings[0], _MOMENT)
        over_times = names.are_times(headings) and (bool(leading) or names.have_time_units(headings))
        if over_moments or over_times or any(_lists_arms(table, at) for at in leading):
            return "row-per-arm"
        doubt = (
            _doubt_of_header(headings)
            or _doubt_of_labels(table, leading + [at for at in labels if _lists_arms(table, at)])
            or (_doubt_of_pairs(table, headings) if leading else None)
            or _doubt_of_azimuths(table, leading or [0], settings)
            or (_doubt_of_shape(table, headings, settings) if leading else None)
        )
    if doubt:
        raise TraceError(table.path, f"{doubt}; set layout: row-per-arm or row-per-moment", "layout")
    return "row-per-moment"


def _cells(table: Table, column: int) -> list[str]:
    return [table.spell(column, number) for number in table.numbers[:_SAMPLE, column]]


def _names_arms(name: str) -> bool:
    return names.says(name, names.ARM) and not names.says(name, {"best"})


def _lists_arms(table: Table, column: int) -> bool:
    """Not so under a corner such as `beam/time`, nor where arms repeat, as the serving beam does."""
    name, cells = table.name(column), _cells(table, column)
    if names.says(name, {"best"}) or len(set(cells)) < len(cells):
        return False
    return _names_arms(cells[0]) or (_names_arms(name) and not names.says(name, _MOMENT))


def _doubt_of_header(headings: list[str]) -> str | None:
    if names.says(headings[0], _MOMENT) or names.are_times(headings):
        return f"'{headings[0][:40]}' may name a moment or an arm"
    try:
        numbers = np.array([re.sub(r"[ (\[]+dB.*", "", heading) for heading in headings], dtype=float)
    except ValueError:
        return None
    # Arms are numbered in whole steps, and their angles in degrees stay within a turn.
    least_step = np.diff(numbers).min(initial=np.inf)
    unlike_arms = least_step < 1 or (numbers[-1] > 360 and not names.counts_up(numbers))
    if unlike_arms and numbers[0] >= 0 and least_step > 0:
        return f"the header runs from {headings[0]} to {headings[-1]}, as times would"
    return None


def _doubt_of_labels(table: Table, columns: list[int]) -> str | None:
    for column in columns:
        if names.says(table.name(column), names.ANGLE) or names.angles_deg(_cells(table, column)) is not None:
            return f"{table.describe(column)} holds angles, which may be the beams' or a turntable's"
        if _names_arms(table.name(column)):
            return f"{table.describe(column)} may say which arm each row is"
    return None


def _doubt_of_pairs(table: Table, headings: list[str]) -> str | None:
    cell = _cells(table, 0)[0]
    is_pair = re.fullmatch(r"[(\[]?#( ?[;,|] ?#)+[)\]]?", names.form(cell).replace("°", ""))
    doubt = f"'{cell}' may be a beam's two angles or a place"
    return doubt if is_pair and names.angles_deg(headings) is None else None


def _doubt_of_azimuths(table: Table, columns: list[int], settings: ReplaySettings) -> str | None:
    if (given_deg := settings.azimuth_deg) and len(table.numbers) > 2:
        for column in columns:
            if set(table.numbers[[0, -1], column]) == {given_deg[0], given_deg[-1]}:
                return f"{table.describe(column)} runs over the angles of azimuth_deg"
    return None


def _doubt_of_shape(table: Table, headings: list[str], settings: ReplaySettings) -> str | None:
    """A few labelled rows of very many values, where nothing tells what either are."""
    rows, cells = len(table.numbers), _cells(table, 0)
    # A corner that names something unknown, over bare numbers, is a hint at any size.
    corner = table.name(0)
    unknown = len(corner) > 2 and not names.says(corner, names.MOMENT) and all(map(str.isdigit, headings))
    if len(headings) <= max(0 if unknown else _USUAL_ARMS, 2 * rows) or len(headings) == len(
        settings.azimuth_deg or ()
    ):
        return None
    if names.angles_deg(headings) is not None or names.are_times(cells) or names.says(cells[0], _MOMENT):
        return None
    return f"{table.describe(0)} may count {rows:,} arms, over {len(headings):,} moments"
