"""Reads CSV as labs save it: finds the separator, then the header and the data among titles and empty rows."""

import csv
import re
from dataclasses import replace
from pathlib import Path
from typing import TypeAlias

import numpy as np
import polars as pl
from clevercsv import Detector
from numpy.typing import NDArray

from hil.drivers.arms import Floats, Integers
from hil.sims.replay.labels import is_monotonic
from hil.sims.replay.names import ARM, has_word
from hil.sims.replay.settings import ReplaySettings
from hil.sims.replay.table import Table, TextColumn, TraceError, refuse_too_large

Flags: TypeAlias = NDArray[np.bool_]

_SEPARATORS = "\t;|, "
_SAMPLE_CHARACTERS = 10_000  # CleverCSV is slow on more, and a few lines decide.
_FINAL_NOTE = re.compile(r'[\t;|,]"?[^\W\d][^\t;|,]*$')
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|\.\d+)(e[-+]?\d+)?|nan|n/?a|-*", re.IGNORECASE)
_BETWEEN_CELLS = "\x1f"
_NO_VALUE = ["", "-", "--", "NA", "N/A", "n/a", "#N/A", "null", "NULL", "None"]
_UNIT = re.compile(
    r"[(\[]?(dB.{0,4}|[munµμ]?[Ws]|sec(onds)?|min|m|[kMG]?Hz|deg(rees)?|rad|°|lin(ear)?|UTC|units?|#|-*)[)\]]?",
    re.IGNORECASE,
)
_POWER_UNIT = re.compile(r"[(\[]?((?i:dB\D{0,6}|lin(ear)?)|[pnuµμm]?W)[)\]]?")
_GROUPED = r"^[-+]?[1-9]\d{{0,2}}({}\d{{3}})+"  # With the mark between thousands.
_HEAD_LINES = 200  # Titles and the header are looked for in so many lines.
_MAX_TEXT_COLUMNS = 64  # No table has so many columns of labels.


def read_delimited(path: Path, settings: ReplaySettings, prefix: str) -> Table:
    """A text file's table. `prefix` starts the names of the settings that a message gives."""
    encoding = settings.encoding
    try:
        text = path.read_text(encoding, errors="replace").removeprefix("\ufeff")
    except LookupError:
        raise TraceError(path, f"unknown encoding '{encoding}'", "encoding") from None
    except UnicodeError as error:
        remedy = "Unicode text with no byte-order mark needs its order, as in encoding: utf-16-le"
        raise TraceError(path, f"this is not {encoding} text ({error}); {remedy}", "encoding") from None
    text = text.replace("\N{MINUS SIGN}", "-").replace("\N{NO-BREAK SPACE}", " ")
    if "\0" in text:
        cause = f"this is not {encoding} text; for Unicode text set encoding: utf-16"
        raise TraceError(path, cause, "encoding")
    try:
        return _TextGrid(path, text, settings, prefix).table()
    except csv.Error as error:
        raise TraceError(path, f"this is not a table: {error}") from None


def _find_separator(path: Path, head: list[str], key: str) -> str:
    """CleverCSV's choice for a file's first lines, if their numbers bear it out. Empty for one column."""
    sample = [re.sub(r" *([\t;|,]) *|( )+", r"\1\2", line[:_SAMPLE_CHARACTERS].strip(" ")) for line in head]
    # Titles, comments and the header are ignored, unless there is nothing else.
    lines = list(filter(_is_mostly_numbers, sample)) or sample
    lines = lines[-min(20, 2 + _SAMPLE_CHARACTERS // len(lines[-1])) :]
    present = [mark for mark in _SEPARATORS if 2 * sum(mark in line for line in lines) >= len(lines)]
    if len(present) < 2:
        found = "".join(present)
    else:
        dialect = Detector().detect("\n".join(lines), present, method="consistency")
        found = (dialect and dialect.delimiter) or ""
        # Values end a line, so the right separator leaves the longest run of numbers there.
        runs = {separator: sum(_final_numbers(line, separator) for line in lines) for separator in present}
        if runs.get(found, -1) < max(runs.values()):
            choices = " or ".join(map(repr, present)).replace("'", '"')
            raise TraceError(path, f"its cells may be divided in several ways; set {key}: {choices}", key)
    if found == "," and all(re.fullmatch(r"[-+]?\d+,\d+|[^,]*", line) for line in head):
        cause = f"'{lines[-1]}' may be two numbers or one"
        raise TraceError(path, f'{cause}; set {key}: "," for two, or {key}: ";" for one', key)
    return found


def _is_mostly_numbers(line: str) -> bool:
    return sum(map(str.isdigit, line)) > sum(map(str.isalpha, line)) and not line.startswith(("#", "%", "!"))


def _final_numbers(line: str, separator: str) -> int:
    cells = [cell.strip(' "') for cell in _FINAL_NOTE.sub("", line).split(separator)]
    texts = [at for at, cell in enumerate(cells) if not _NUMBER.fullmatch(cell)]
    return sum(map(bool, cells[max(texts, default=-1) + 1 :]))


def _split(path: Path, text: str, separator: str | None, key: str) -> tuple[pl.Series, Integers]:
    """Each line's cells, and its number. Lines with nothing in them are left out."""
    lines = pl.Series([text]).str.split("\n").explode()
    filled = lines.str.contains(r"""[^\s,;|"]""")
    lines = lines.filter(filled)
    separator = separator or _find_separator(path, lines.head(_HEAD_LINES).to_list(), key) or _BETWEEN_CELLS
    if separator == " ":
        lines = lines.str.strip_chars("# ").str.replace_all(" +", " ")
    refuse_too_large(path, int(lines.str.count_matches(separator, literal=True).sum()) + len(lines))
    if '"' in text:
        quoted = lines.str.contains('"', literal=True).arg_true()
        readers = (csv.reader([line], delimiter=separator, skipinitialspace=True) for line in lines[quoted])
        unquoted = [_BETWEEN_CELLS.join(next(reader)) for reader in readers]
        lines = lines.str.replace_all(separator, _BETWEEN_CELLS, literal=True).scatter(quoted, unquoted)
        separator = _BETWEEN_CELLS
    return lines.str.split(separator), filled.arg_true().to_numpy().astype(np.int64) + 1


class _TextGrid:
    """Every filled line of a file, padded or cut to the usual number of cells."""

    def __init__(self, path: Path, text: str, settings: ReplaySettings, prefix: str) -> None:
        self._path, self._settings = path, settings
        if not re.search(r"\d", text):
            raise TraceError(path, "it holds no numbers")
        self._ends_in_newline = text.endswith("\n")
        rows, self._lines = _split(path, text, settings.separator, f"{prefix}separator")
        self._widths = rows.list.len().to_numpy().astype(np.int64)
        self._starts = np.cumsum(self._widths) - self._widths
        self._cells = rows.explode().str.strip_chars()
        if settings.decimal:
            mark = "." if settings.decimal == "," else ","
            grouped = self._cells.str.contains(_GROUPED.format(re.escape(mark)) + r"([.,]\d+)?$")
            self._cells = self._cells.str.replace_all(mark, "", literal=True).zip_with(grouped, self._cells)
        numbers, is_text = self._parse()

        # The usual width is that which holds most numbers, so many titles cannot outweigh a short table.
        self._filled = np.add.reduceat(~np.isnan(numbers) | is_text, self._starts, dtype=np.int64)
        self._counts = np.add.reduceat(~np.isnan(numbers), self._starts, dtype=np.int64)
        if not self._counts.any():
            raise TraceError(path, "no cell holds just a number; units belong in the header")
        self._width = int(np.bincount(self._widths, self._counts).argmax())
        refuse_too_large(path, len(rows) * self._width)
        inside = np.arange(self._width) < self._widths[:, None]
        kept = np.arange(len(numbers)) < np.repeat(self._starts + self._width, self._widths)
        self._numbers, self._is_text = np.full(inside.shape, np.nan), np.zeros_like(inside)
        self._numbers[inside], self._is_text[inside] = numbers[kept], is_text[kept]

    def _parse(self) -> tuple[Floats, Flags]:
        """Each cell's number, and whether it is text."""
        has_comma = self._cells.str.contains(",", literal=True)
        cells = self._cells.str.replace(",", ".", literal=True) if has_comma.any() else self._cells
        numbers = cells.cast(pl.Float64, strict=False)
        self._has_comma = (has_comma & numbers.is_not_null()).to_numpy()
        is_text = numbers.is_null().to_numpy(writable=True)
        is_text[is_text.copy()] = ~cells.filter(is_text).is_in(_NO_VALUE).to_numpy()
        return numbers.to_numpy(), is_text

    def table(self) -> Table:
        later = slice(len(self._lines) // 2, None)
        mostly_text = self._is_text[later].sum(axis=0) > (~np.isnan(self._numbers[later])).sum(axis=0)
        first, names, is_power = self._header(self._first_data_row(~mostly_text), ~mostly_text)
        note = self._ends_in_newline and not mostly_text[0] and not re.search(r"\d", "".join(self._row(-1)))
        cut_short = self._blank_cut_cell(first, ~mostly_text)
        self._refuse_ragged(first, len(self._lines) - cut_short)
        self._refuse_mixed_marks(first)

        numbers, is_text = self._numbers[first:], self._is_text[first:]
        present = is_text | ~np.isnan(numbers)
        texts = {}
        for column in np.flatnonzero(is_text.any(axis=0))[:_MAX_TEXT_COLUMNS].tolist():
            cells = self._cells[self._starts[first:][present[:, column]] + column]
            distinct, first_text = cells.unique(maintain_order=True), int(is_text[:, column].argmax())
            numbers[present[:, column], column] = cells.cast(pl.Enum(distinct)).to_physical().to_numpy()
            texts[column] = TextColumn(distinct.to_list(), first_text, bool(mostly_text[column]))
        # A separator at the end of each line makes a column that is not there.
        used = present.any(axis=0) | (np.array(names or "") != "")
        width = 1 + int(np.flatnonzero(used).max(initial=0))
        table = Table(self._path, numbers[:, :width], self._lines[first:], names and names[:width], texts)
        table = replace(table, cut_short=cut_short, ends_empty=width < self._width)
        table = replace(table, ends_in_note=note, is_power=is_power)
        if len(texts) == _MAX_TEXT_COLUMNS:
            table.values([column for column in texts if not mostly_text[column]] or list(texts))
        return table

    def _row(self, row: int) -> list[str]:
        return self._cells.slice(int(self._starts[row]), int(self._widths[row])).to_list()

    def _place(self, row: int) -> str:
        return f"{self._path}, line {self._lines[row]}"

    def _first_data_row(self, numeric: Flags) -> int:
        """The first line that is well filled with numbers, or the sparser ones that lead up to it."""
        fits = (self._widths >= self._width) & (self._counts > 0) & ~self._is_text[:, numeric].any(axis=1)
        if not fits.any():
            typos = np.argwhere(self._is_text & numeric)
            row, column = typos[-1] if len(typos) else (-1, 0)
            raise TraceError(self._place(row), f"'{self._row(row)[column][:40]}' is not a number")
        fits |= self._filled == 0
        first = int((fits & (2 * self._counts > self._counts[fits].max())).argmax())
        while first and fits[first - 1]:
            first -= 1
        return first

    def _header(self, first: int, numeric: Flags) -> tuple[int, list[str] | None, dict[int, bool]]:
        """The first row of data, its columns' names with any units from a row under them, and which are powers.

        What stands above those is a title, unless it looks like damaged data.
        """
        for row in range(max(first - _HEAD_LINES, 0), first):
            self._refuse_damaged(row, numeric)
        # A header of numbers, or a row of dashes for units, was taken for the first row of data.
        for row in range(max(first - 1, 1), min(first + 2, len(self._lines) - 1)):
            units, names = (self._row(row) + [""] * self._width)[: self._width], self._names(row - 1)
            alike = row < first and self._width > 2 and len(set(units[1:])) == 1
            kinds = {at: bool(_POWER_UNIT.fullmatch(u)) for at, u in enumerate(units) if u.strip("-")}
            powers = any(numeric[at] and kinds[at] for at in kinds) and (row < first or not self._counts[row])
            # A header such as "time;beam;dBm" may stand under a title, which is no row of names.
            powers = powers and self._widths[row - 1] >= self._width - bool(names and names[0])
            powers = powers and not has_word(" ".join(units), ARM)
            are_units = powers or alike or all(map(_UNIT.fullmatch, units))
            if names and are_units and (row <= first or self._filled[row]):
                names = [f"{a} {b.strip('-')}".strip() for a, b in zip(names, units, strict=True)]
                return row + 1, names, kinds if powers else {}
        return first, self._names(first - 1) if first else None, {}

    def _refuse_damaged(self, row: int, numeric: Flags) -> None:
        typos = np.flatnonzero(self._is_text[row] & numeric)
        found = np.flatnonzero(~np.isnan(self._numbers[row]))
        if not len(typos) and len(found) > 1:
            self._refuse_ragged(row, row + 1)
        if not 0 < len(typos) <= len(found) or len(found) + len(typos) < numeric.sum():
            return
        if not self._counts[row + 1]:  # A title such as "Carrier;28", over the header.
            return
        # A header may have numbers for names, but they are in order, follow its words and have no header above.
        text = self._row(row)[typos[0]]
        in_order = is_monotonic(self._numbers[row, found]) and typos[0] < found[0]
        if not in_order or re.match(r"[-+]?\.?\d|#.*[!?]", text) or (row and self._names(row - 1)):
            raise TraceError(f"{self._place(row)}, column {typos[0] + 1}", f"'{text[:40]}' is not a number")

    def _names(self, row: int) -> list[str] | None:
        names = self._row(row)
        names[0] = names[0].lstrip("#% ")
        if len(names) == self._width - 1 > 1:
            # Either the data's lines end in a separator, or the row labels have no name, as R writes them.
            last_is_empty = np.isnan(self._numbers[row:, -1]).all() and not self._is_text[row:, -1].any()
            names = [*names, ""] if last_is_empty and names[-1] else ["", *names]
        if len(names) < self._width or any(names[self._width :]):
            return None
        names = names[: self._width]
        return names if all(names[1:]) or 2 * sum(map(bool, names)) > self._width else None

    def _blank_cut_cell(self, first: int, numeric: Flags) -> bool:
        """Whether the last line is cut short. Its last cell is then dropped: -6 may have been -63.5."""
        column = int(self._widths[-1]) - 1
        if column == self._width - 1 and not self._ends_in_newline and numeric[column] and self._row(-1)[-1]:
            above = first + np.flatnonzero(~np.isnan(self._numbers[first:-1, column]))[-_HEAD_LINES:]
            lengths = [len(cell) for cell in self._cells[self._starts[above] + column]]
            cut = self._is_text[-1, column] or (len(lengths) >= 4 and len(self._row(-1)[-1]) < min(lengths))
        else:
            cut = column < self._width - 1
        if cut:
            self._numbers[-1, column], self._is_text[-1, column] = np.nan, False
            self._is_text[-1, numeric] = False
        return bool(cut)

    def _refuse_ragged(self, start: int, stop: int) -> None:
        rows = slice(start, stop)
        inside = (self._is_text[rows] | ~np.isnan(self._numbers[rows])).sum(axis=1)
        spills = (self._widths[rows] > self._width) & (self._filled[rows] > inside)
        for row in start + np.flatnonzero((self._widths[rows] < self._width) | spills)[:1]:
            cause = f"it has {self._widths[row]} cells, and the others {self._width}"
            raise TraceError(self._place(row), cause)

    def _refuse_mixed_marks(self, first: int) -> None:
        """Beside a decimal point, the comma of 1,234 may group thousands, and the other way round."""
        start = int(self._starts[first])
        if not self._has_comma[start:].any():
            return
        cells, with_comma = self._cells[start:], start + int(self._has_comma[start:].argmax())
        pointed = cells.str.contains(r"^[-+]?\d*\.\d+([eE][-+]?\d+)?$")
        shown = [start + int(pointed.arg_true()[0]), with_comma] if pointed.any() else [with_comma]
        place = self._place(int(np.searchsorted(self._starts, max(shown), side="right")) - 1)
        quoted = " and ".join(f"'{self._cells[cell]}'" for cell in shown)
        if pointed.any():
            remedy = "save it with one, or set decimal if the other groups thousands"
            raise TraceError(place, f"{quoted} use different decimal marks; {remedy}")
        grouped = cells.filter(self._has_comma[start:]).str.contains(_GROUPED.format(",") + "$")
        if self._settings.unit == "linear" and not self._settings.decimal and grouped.all():
            remedy = 'set decimal: "," if it is a fraction, or decimal: "." if it is a whole number'
            raise TraceError(place, f"the comma of {quoted} may group thousands; {remedy}", "decimal")
