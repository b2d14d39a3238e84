"""Tells a table's labels, such as a time column or a header of angles, from its measurements."""

from collections import Counter
from enum import Enum, auto

import numpy as np

from hil.drivers.arms import Floats
from hil.sims.replay import names
from hil.sims.replay.settings import ReplaySettings
from hil.sims.replay.table import Table, TraceError

_LONG_RUN = 8  # So many measurements are seldom in order by chance.
_SAMPLE = 1000


class _Verdict(Enum):
    MEASURED = auto()
    UNCLEAR = auto()
    LABELS = auto()


def _judge(edge: Floats, rest: Floats, from_text: bool) -> _Verdict:
    """Whether a row or column of numbers is an axis. `rest` holds the rows or columns after it, as rows."""
    rest = rest[:_SAMPLE]
    measured = rest[np.isfinite(rest)]
    if not (known := np.isfinite(edge)).all():  # An axis with a gap is at best unclear.
        is_measured = (
            2 * known.sum() <= len(edge) or _judge(edge[known], rest, from_text) is _Verdict.MEASURED
        )
        return _Verdict.MEASURED if is_measured else _Verdict.UNCLEAR
    if len(edge) < 3 or not len(measured):
        return _Verdict.MEASURED
    steps = np.diff(edge)
    if edge[0] == edge[-1] or not (np.all(steps >= 0) or np.all(steps <= 0)):
        return _Verdict.MEASURED
    margin = np.ptp(measured) / 2
    apart = edge.min() < measured.min() - margin or edge.max() > measured.max() + margin
    even, long = _is_even(edge), len(edge) >= _LONG_RUN
    if even and _is_even(rest[0]) and not apart:
        return _Verdict.MEASURED  # A ramp among ramps.
    if not from_text:  # Arrays seldom carry their axes.
        return _Verdict.UNCLEAR if apart and long else _Verdict.MEASURED
    from_zero = names.counts_up(edge) or edge.min() <= 0 <= edge.max()
    if (apart and even and (from_zero or long)) or (long and names.counts_up(edge)):
        return _Verdict.LABELS
    rounded = even or (np.all(steps != 0) and np.all(edge % 0.5 == 0))
    if (rounded and (apart or from_zero)) or (long and (apart or even or (from_zero and np.all(steps != 0)))):
        return _Verdict.UNCLEAR
    return _Verdict.UNCLEAR if np.abs(edge).min() > 1e6 and apart else _Verdict.MEASURED  # Clock times.


def _is_even(numbers: Floats) -> bool:
    steps = np.diff(numbers)
    return bool(
        np.isfinite(numbers).all() and steps[0] and np.allclose(steps, steps.mean(), rtol=0.1, atol=0)
    )


def with_header(table: Table, settings: ReplaySettings) -> Table:
    """The table under its first row of numbers, if that is a header."""
    if settings.header is False or len(table.numbers) < 2:
        return table
    if settings.header and table.names is None:
        return table.under_first_row()
    numeric = [column for column in table.columns if column not in table.words]
    numbers, from_text = table.numbers[: _SAMPLE + 1, numeric], table.lines is not None
    verdicts = {_judge(numbers[0, skip:], numbers[1:, max(skip, 1) :], from_text) for skip in (0, 1)}
    corner = table.spell(0, table.numbers[0, 0])
    if table.names is None and from_text and _heads_labels(table, corner):
        verdicts.add(_Verdict.LABELS)
    if _Verdict.LABELS in verdicts:
        return table.under_first_row()
    if _Verdict.UNCLEAR in verdicts and table.names is None:
        cause = "this may be a header of angles or beam numbers; set header: true or header: false"
        raise TraceError(table.place(0), cause, "header")
    return table


def _heads_labels(table: Table, corner: str) -> bool:
    """Whether the top left cell, empty or a title, stands over row labels and beside numbers in order."""
    across, down = np.diff(table.numbers[0, 1:]), table.numbers[1:, 0]
    if table.words.keys() - {0} or not len(across) or not (np.all(across > 0) or np.all(across < 0)):
        return False
    if table.is_text(0):
        titled = names.says(corner, names.ARM | names.MOMENT | names.ANGLE) and not names.is_numbered(corner)
        return not corner or titled
    return not corner and len(down) > 1 and _is_even(down)


def frequency_column(table: Table) -> int | None:
    """The one column that is named as a frequency or, with no header, holds round carriers in hertz."""
    if table.names:
        found = [
            column
            for column, name in enumerate(table.names)
            if names.says(name, names.FREQUENCY) and not names.is_numbered(name)
            if names.words_in(name) <= names.FREQUENCY | {"f", "carrier", "center", "centre", "stimulus"}
            if not table.is_text(column)
        ]
    else:
        cells = table.whole_lines().numbers[:_SAMPLE, :-1]
        carriers = (cells >= 1e8) & (cells < 1e12) & (cells == cells.round(-4))
        found = np.flatnonzero(carriers.all(axis=0)).tolist() if table.lines is not None else []
    return found[0] if len(found) == 1 and np.isfinite(table.numbers[:, found[0]]).any() else None


def label_columns(table: Table, settings: ReplaySettings) -> list[int]:
    """The columns that say when or where a row was measured, or which arm it is."""
    if settings.label_columns is not None:
        return [table.find(column, "label_columns") for column in settings.label_columns]
    forms = Counter(names.form(name) for name in table.names or [] if names.is_numbered(name))
    usual, count = forms.most_common(1)[0] if forms else (None, 0)
    arms_are_numbered = count > 1
    labels: list[int] = []
    frequency = frequency_column(table)
    for column in table.columns:
        name = table.name(column)
        like_an_arm = arms_are_numbered and names.form(name) == usual
        if like_an_arm and (column or usual != "#"):  # A corner may be filled with a number, as in MATLAB.
            continue
        is_text = table.is_text(column) and (name or column == len(labels))
        if table.names and not column and not name and not is_text and _is_like_the_rest(table):
            cause = "column 1 may be unnamed labels; set label_columns: [1] if so, or [] if it is measured"
            raise TraceError(table.path, cause, "label_columns")
        if is_text or column == frequency or _is_named_as_label(table, column):
            labels.append(column)
            continue
        verdict = _Verdict.MEASURED
        if column == len(labels) and column not in table.words:
            after = [at for at in table.columns[column + 1 :][:_SAMPLE] if at not in table.words]
            whole = table.whole_lines().numbers
            verdict = _judge(whole[:, column], whole[:, after[-8:]].T, table.lines is not None)
            if (
                verdict is _Verdict.MEASURED
                and table.lines is not None
                and not name
                and _is_odd(whole, column)
            ):
                verdict = _Verdict.UNCLEAR
        named_apart = arms_are_numbered and not like_an_arm
        if verdict is _Verdict.LABELS or (verdict is _Verdict.UNCLEAR and named_apart):
            labels.append(column)
        elif verdict is _Verdict.UNCLEAR or named_apart:
            listed = ", ".join(str(at + 1) for at in [*labels, column])
            mend = f"set label_columns: [{listed}] if so, or [{listed.rpartition(', ')[0]}] if it is measured"
            cause = f"{table.describe(column)} may be an index, a time or another label; {mend}"
            raise TraceError(table.path, cause, "label_columns")
    return labels


def _is_like_the_rest(table: Table) -> bool:
    """Whether the first column lies among the measurements, and is in no order that an axis would have."""
    numbers = table.whole_lines().numbers[:_SAMPLE]
    first, rest = numbers[:, 0], numbers[:, 1:][np.isfinite(numbers[:, 1:])]
    if len(first) < 2 or not len(rest) or names.counts_up(first) or (len(first) > 2 and _is_even(first)):
        return False
    in_order = len(first) >= _LONG_RUN and np.all(np.diff(first) >= 0)
    return not in_order and bool(np.any(np.abs(first - rest.mean()) <= np.ptp(rest))) and first[0] != 0


def _is_odd(numbers: Floats, column: int) -> bool:
    """Whether a column is empty, as a spreadsheet's margin is, or holds counts beside values that are none."""
    cells, last = numbers[:_SAMPLE, column], numbers[:_SAMPLE, -1]
    counts = len(cells) >= _LONG_RUN and np.all((cells >= 0) & (cells == cells.round()))
    return bool(
        np.isnan(numbers[:, column]).all() or (counts and np.any((last < 0) | (last > np.floor(last))))
    )


def _is_named_as_label(table: Table, column: int) -> bool:
    name = table.name(column)
    if table.names and column == 0 and name in ("", "Unnamed: 0"):
        return True
    label_words = names.MOMENT | names.ARM | names.ANGLE
    if column == 0 and names.says(name, names.MOMENT) and not names.is_numbered(name):
        return True  # The top left cell may also give the unit of the whole table.
    if names.is_numbered(name) or names.says(name, names.POWER):
        return False
    # `beam_a` and `beam_b` are arms, though a column named `beam` is a label.
    alike = sum(
        names.says(other, names.words_in(name) & names.ARM) for other in (table.names or [])[:_SAMPLE]
    )
    bare = names.words_in(name) <= label_words | {"best", "no", "number"}
    return names.says(name, label_words) and (bare or alike < 2)
