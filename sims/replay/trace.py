"""Measurements as moments by arms, however the files arranged them."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from hil.drivers.arms import Floats, Integers
from hil.sims.replay import names
from hil.sims.replay.table import Table


@dataclass(frozen=True)
class Trace:
    values: Floats  # (moments, arms) in the file's unit, NaN where there is no measurement.
    place: Callable[[int, int], str]  # Where a moment's value for an arm is written.
    layout: str
    headings: list[str]  # The names of the columns that hold the values.
    arm_names: list[str] | None
    arm_heading: str = ""
    positions: Floats | None = None  # (moments, 2) latitude and longitude.

    def if_transposed(self, fits: bool) -> str:
        """What to add to a complaint about a count that `fits` the table read the other way round."""
        other = {"row-per-moment": "row-per-arm", "row-per-arm": "row-per-moment"}.get(self.layout)
        return (
            f"; that fits the trace only transposed, so it may need layout: {other}" if fits and other else ""
        )


def position_columns(table: Table) -> list[int]:
    """The columns named as latitude and longitude, or none."""
    found = [
        [column for column, name in enumerate(table.names or []) if names.says(name, words)]
        for words in (names.LATITUDE, names.LONGITUDE)
    ]
    return found[0] + found[1] if len(found[0]) == len(found[1]) == 1 else []


def positions_in(table: Table) -> Floats | None:
    columns = position_columns(table)
    return table.values(columns) if columns else None


def group_rows(keys: Floats) -> Integers:
    """Numbers the distinct rows of `keys` from 0, in the order in which they first appear."""
    groups = np.zeros(len(keys), dtype=np.int64)
    first = np.zeros(1, dtype=np.int64)
    for column in keys.T:
        distinct, codes = np.unique(column, return_inverse=True)
        _, first, groups = np.unique(groups * len(distinct) + codes, return_index=True, return_inverse=True)
    return np.asarray(first.argsort().argsort()[groups])
