"""A file's cells, whatever its format, and where each came from."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

from hil.drivers.arms import Floats, Integers
from hil.drivers.errors import SettingError
from hil.drivers.settings import nearest
from hil.sims.replay.settings import Column

MAX_VALUES = 2**25


class TraceError(SettingError):
    """Something is wrong with a file. `key` is the setting that would mend it."""

    def __init__(self, place: object, cause: str, key: str = "file") -> None:
        super().__init__(f"{place}: {cause}", key)


def refuse_too_large(place: object, values: int) -> None:
    if values > MAX_VALUES:
        raise TraceError(place, f"this makes {values:,} values, and the limit is {MAX_VALUES:,}")


@dataclass(frozen=True)
class Words:
    """A column with text in it. The table holds, for each of its cells, an index into `distinct`."""

    distinct: list[str]
    first_row: int  # The first that is not a number.
    mostly_text: bool  # Otherwise it is a column of numbers with a slip in it.


@dataclass(frozen=True)
class Table:
    path: Path
    numbers: Floats  # (rows, columns), NaN where a cell is empty.
    lines: Integers | None = None  # Each row's line, in a text file.
    names: list[str] | None = None
    words: dict[int, Words] = field(default_factory=dict)
    cut_short: bool = False  # The last line is incomplete; what it lacks is NaN.

    @property
    def columns(self) -> range:
        return range(self.numbers.shape[1])

    def name(self, column: int) -> str:
        return self.names[column] if self.names else ""

    def is_text(self, column: int) -> bool:
        return column in self.words and self.words[column].mostly_text

    def spell(self, column: int, number: float) -> str:
        """A number from a column, as the file has it."""
        if np.isnan(number):
            return ""
        return self.words[column].distinct[int(number)] if column in self.words else f"{number:.15g}"

    def describe(self, column: int) -> str:
        return f"column {column + 1}" + (f" ('{self.name(column)}')" if self.name(column) else "")

    def place(self, row: int, column: int | None = None) -> str:
        where = f"row {row + 1}" if self.lines is None else f"line {self.lines[row]}"
        return f"{self.path}, {where}" + ("" if column is None else f", {self.describe(column)}")

    def find(self, column: Column, key: str) -> int:
        """The column that a setting names."""
        if isinstance(column, int):
            if column - 1 not in self.columns:
                raise TraceError(self.path, f"the columns are 1 to {len(self.columns)}, not {column}", key)
            return column - 1
        if self.names is None:
            raise TraceError(self.path, f"there is no header to find '{column}' in; give its number", key)
        matches = [at for at in self.columns if self.names[at].casefold() == column.casefold()]
        if not matches:
            raise TraceError(
                self.path, f"no column is named '{column}'; {nearest(column, self.names[:50])}", key
            )
        if len(matches) > 1:
            raise TraceError(self.path, f"several columns are named '{column}'; give its number", key)
        return matches[0]

    def values(self, columns: list[int]) -> Floats:
        """Columns that must hold numbers."""
        for column in sorted(self.words.keys() & columns):
            row = min(self.words[column].first_row, len(self.numbers) - 1)
            text = self.spell(column, self.numbers[row, column])
            raise TraceError(self.place(row, column), f"'{text[:40]}' is not a number")
        return self.numbers[:, columns]

    def only_rows(self, rows: NDArray[np.bool_] | slice) -> Self:
        """The table without its other rows."""
        lines = None if self.lines is None else self.lines[rows]
        return replace(self, numbers=self.numbers[rows], lines=lines)

    def whole_lines(self) -> Self:
        return replace(self.only_rows(slice(-1)), cut_short=False) if self.cut_short else self

    def under_first_row(self) -> Self:
        """The table with its first row as the header."""
        names = [
            self.spell(column, number) or self.name(column) for column, number in enumerate(self.numbers[0])
        ]
        words = {at: replace(text, first_row=max(text.first_row - 1, 0)) for at, text in self.words.items()}
        return replace(self.only_rows(slice(1, None)), names=names, words=words)
