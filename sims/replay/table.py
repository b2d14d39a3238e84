"""The two forms that data takes: a `Table` of one file's cells, and the `Trace` of moments by arms."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

from hil.drivers.arms import Floats, Integers
from hil.drivers.errors import SettingError
from hil.drivers.settings import nearest
from hil.sims.replay.names import LATITUDE, LONGITUDE, has_word
from hil.sims.replay.settings import Column

MAX_VALUES = 2**25  # 256 MiB as floats.


class TraceError(SettingError):
    """Something is wrong with a file. `key` is the setting that would put it right."""

    def __init__(self, place: object, cause: str, key: str = "file") -> None:
        super().__init__(f"{place}: {cause}", key)


def refuse_too_large(place: object, values: int) -> None:
    """Raise before more than `MAX_VALUES` values are allocated."""
    if values > MAX_VALUES:
        raise TraceError(place, f"this makes {values:,} values, and the limit is {MAX_VALUES:,}")


@dataclass(frozen=True)
class TextColumn:
    """A column with text in it. The table holds, for each of its cells, an index into `distinct`."""

    distinct: list[str]
    first_row: int  # The first that is not a number.
    mostly_text: bool  # Otherwise it is a column of numbers with a typing error in it.


@dataclass(frozen=True)
class Table:
    """One file's rows of data, and its header if it has one. Columns are numbered from 0."""

    path: Path
    numbers: Floats  # (rows, columns), NaN where a cell is empty.
    lines: Integers | None = None  # Each row's line, in a text file.
    names: list[str] | None = None
    texts: dict[int, TextColumn] = field(default_factory=dict)
    cut_short: bool = False  # The last line is incomplete; what it lacks is NaN.
    ends_empty: bool = False  # An empty last column was dropped, as a trailing separator makes one.
    ends_in_note: bool = False  # The line that is `cut_short` is words such as END, so nothing was lost.
    is_power: dict[int, bool] = field(default_factory=dict)  # By a row of units, where it gives one.

    @property
    def columns(self) -> range:
        """Every column's index."""
        return range(self.numbers.shape[1])

    def name(self, column: int) -> str:
        """A column's name; empty with no header."""
        return self.names[column] if self.names else ""

    def is_text(self, column: int) -> bool:
        """Whether a column holds text, and not numbers with a typing error among them."""
        return column in self.texts and self.texts[column].mostly_text

    def cell_text(self, column: int, number: float) -> str:
        """A number from a column, as the file has it."""
        if np.isnan(number):
            return ""
        return self.texts[column].distinct[int(number)] if column in self.texts else f"{number:.15g}"

    def column_text(self, column: int, most: int | None = None) -> list[str]:
        """A column's first `most` cells, as the file has them."""
        return [self.cell_text(column, number) for number in self.numbers[:most, column]]

    def columns_named(self, words: set[str]) -> list[int]:
        """The columns whose names hold any of these words."""
        return [column for column, name in enumerate(self.names or []) if has_word(name, words)]

    def position_columns(self) -> list[int]:
        """The columns named as latitude and longitude, or none."""
        latitudes, longitudes = self.columns_named(LATITUDE), self.columns_named(LONGITUDE)
        return latitudes + longitudes if len(latitudes) == len(longitudes) == 1 else []

    def error(self, cause: str, key: str = "file") -> TraceError:
        """An error about the file as a whole."""
        return TraceError(self.path, cause, key)

    def describe(self, column: int) -> str:
        """A column as messages name it."""
        return f"column {column + 1}" + (f" ('{self.name(column)}')" if self.name(column) else "")

    def place(self, row: int, column: int | None = None) -> str:
        """The file, line and column of a cell, for a message."""
        where = f"row {row + 1}" if self.lines is None else f"line {self.lines[row]}"
        return f"{self.path}, {where}" + ("" if column is None else f", {self.describe(column)}")

    def find(self, column: Column, key: str) -> int:
        """The column that a setting names."""
        if isinstance(column, int):
            if column - 1 not in self.columns:
                raise self.error(f"the columns are 1 to {len(self.columns)}, not {column}", key)
            return column - 1
        if self.names is None:
            raise self.error(f"there is no header to find '{column}' in; give its number", key)
        matches = [at for at in self.columns if self.names[at].casefold() == column.casefold()]
        if not matches:
            raise self.error(f"no column is named '{column}'; {nearest(column, self.names[:50])}", key)
        if len(matches) > 1:
            raise self.error(f"several columns are named '{column}'; give its number", key)
        return matches[0]

    def values(self, columns: list[int]) -> Floats:
        """(rows, columns) of those that must hold numbers. Raises if any holds text."""
        for column in sorted(self.texts.keys() & columns):
            row = min(self.texts[column].first_row, len(self.numbers) - 1)
            text = self.cell_text(column, self.numbers[row, column])
            raise TraceError(self.place(row, column), f"'{text[:40]}' is not a number")
        return self.numbers[:, columns]

    def only_rows(self, rows: NDArray[np.bool_] | slice) -> Self:
        """The table without its other rows."""
        lines = None if self.lines is None else self.lines[rows]
        return replace(self, numbers=self.numbers[rows], lines=lines)

    def whole_lines(self) -> Self:
        """The table without a last line that was cut short."""
        return replace(self.only_rows(slice(-1)), cut_short=False) if self.cut_short else self

    def under_first_row(self) -> Self:
        """The table with its first row as the header."""
        names = [self.cell_text(at, number) or self.name(at) for at, number in enumerate(self.numbers[0])]
        texts = {at: replace(text, first_row=max(text.first_row - 1, 0)) for at, text in self.texts.items()}
        return replace(self.only_rows(slice(1, None)), names=names, texts=texts)


@dataclass(frozen=True)
class Trace:
    """What is played, and where in the files each value came from."""

    values: Floats  # (moments, arms) in the file's unit, NaN where there is no measurement.
    place: Callable[[int, int], str]  # Where a moment's value for an arm is written.
    layout: str
    headings: list[str]  # The names of the columns that hold the values.
    arm_names: list[str] | None
    arm_heading: str = ""
    positions: Floats | None = None  # (moments, 2) latitude and longitude.

    def if_transposed(self, fits: bool) -> str:
        """What to add to a message about a count that `fits` the table read the other way round."""
        other = {"row-per-moment": "row-per-arm", "row-per-arm": "row-per-moment"}.get(self.layout)
        hint = f"; that fits the trace only transposed, so it may need layout: {other}"
        return hint if fits and other else ""
