"""One measurement a line: in one table that names each line's arm, or in a file for each arm."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from hil.drivers.arms import Floats, Integers
from hil.sims.replay import names
from hil.sims.replay.labels import label_columns
from hil.sims.replay.settings import ReplaySettings
from hil.sims.replay.table import Table, TraceError, refuse_too_large
from hil.sims.replay.trace import Trace, group_rows, position_columns, positions_in

_LEAST_FILL = 0.5  # An emptier grid of moments by arms means that the wrong columns were taken for its axes.
_MAX_COLUMNS = 16


def is_long(table: Table, settings: ReplaySettings) -> bool:
    if settings.layout:
        return settings.layout == "long"
    if settings.arm_column is not None or settings.value_column is not None:
        return True
    numbers = table.whole_lines().numbers
    numbered = [names.form(name) for name in table.names or [] if names.is_numbered(name)]
    if not 2 <= len(table.columns) <= _MAX_COLUMNS or len(numbers) < 4 or len(set(numbered)) < len(numbered):
        return False
    if any(len(np.unique(numbers[:, column])) < len(numbers) for column in _named_arm_columns(table)):
        return True
    # With no names to go by: labels repeat, and either run through one cycle or fill a grid.
    if table.lines is None:
        return False
    repeating = [len(np.unique(column)) <= 0.7 * len(column) for column in numbers.T[:-1]]
    if any(_cycles(column) for column in numbers.T[:-1][repeating]) and not _cycles(numbers[:, -1]):
        return True
    if not all(repeating):
        return False
    moments, arms = group_rows(numbers[:, :-2]), group_rows(numbers[:, -2:-1])
    shape = moments.max() + 1, arms.max() + 1
    once_each = len(np.unique(moments * shape[1] + arms)) == len(numbers)
    return bool(min(shape) > 1 and once_each and len(numbers) >= 0.75 * shape[0] * shape[1])


def _cycles(column: Floats) -> bool:
    period = len(np.unique(column))
    return 1 < period <= len(column) / 2 and np.array_equal(column[period:], column[:-period])


def _named_arm_columns(table: Table) -> list[int]:
    return [
        column
        for column, name in enumerate(table.names or [])
        if names.says(name, names.ARM) and not names.says(name, names.POWER | {"best"})
        if names.words_in(name)
        <= names.ARM | names.ANGLE | {"id", "index", "idx", "no", "number", "tx", "rx"}
        if not names.is_numbered(name)
    ]


def _value_column(table: Table, candidates: list[int], settings: ReplaySettings) -> int:
    if settings.value_column is not None:
        return table.find(settings.value_column, "value_column")
    for words in (names.POWER, names.MEAN):
        candidates = [column for column in candidates if names.says(table.name(column), words)] or candidates
    if len(candidates) != 1:
        choices = ", ".join(map(table.describe, candidates[:_MAX_COLUMNS] or table.columns[:_MAX_COLUMNS]))
        raise TraceError(
            table.path, f"set value_column to the one that holds the power: {choices}", "value_column"
        )
    return candidates[0]


def _arm_column(table: Table, candidates: list[int], settings: ReplaySettings) -> int:
    if settings.arm_column is not None:
        return table.find(settings.arm_column, "arm_column")
    named = [column for column in _named_arm_columns(table) if column in candidates]
    if len(named) == 1:
        return named[0]
    # Otherwise it is the last, provided that it is also swept fastest.
    candidates = [column for column in candidates if np.ptp(table.numbers[:, column]) != 0]
    changes = np.count_nonzero(np.diff(table.numbers[:, candidates], axis=0), axis=0)
    if (
        named
        or not candidates
        or changes[-1] < changes.max()
        or names.says(table.name(candidates[-1]), names.MOMENT - names.NEUTRAL)
    ):
        choices = ", ".join(map(table.describe, named or candidates))
        raise TraceError(table.path, f"set arm_column to the one that names the arm: {choices}", "arm_column")
    return candidates[-1]


def long_trace(table: Table, settings: ReplaySettings) -> Trace:
    table = table.whole_lines()
    named_as_power = [column for column in table.columns if names.says(table.name(column), names.POWER)]
    value = _value_column(table, named_as_power or [table.columns[-1]], settings)
    others = [
        column for column in table.columns if column not in (value, *named_as_power, *position_columns(table))
    ]
    arm = _arm_column(table, others, settings)
    keys = [column for column in others if column != arm]
    if settings.label_columns is not None:
        keys = label_columns(table, settings)
    _refuse_unlabelled(table, [arm, *keys])

    distinct, arms = np.unique(table.numbers[:, arm], return_inverse=True)
    arm_names = [table.spell(arm, number) for number in distinct]
    if arm in table.words:
        angles = names.angles_deg(arm_names)
        order = names.natural_order(arm_names) if angles is None else angles.argsort().tolist()
        arms, arm_names = np.argsort(order)[arms], [arm_names[at] for at in order]
    if keys:
        moments = _moments(table.numbers[:, keys], is_text=keys[0] in table.words)
    elif _cycles(table.numbers[:, arm]) or len(distinct) == len(arms):
        moments = np.arange(len(arms)) // len(distinct)
    else:
        raise TraceError(
            table.path, "no column tells the sweeps apart, and the arms do not repeat in one order"
        )

    source = _grid(moments, arms, table.place, settings)
    positions = positions_in(table)
    return Trace(
        np.where(source < 0, np.nan, table.values([value])[source, 0]),
        lambda moment, at: table.place(source[moment, at], value),
        "long",
        [table.name(value)],
        arm_names,
        table.name(arm),
        None if positions is None else positions[source.max(axis=1)],
    )


def per_arm_trace(tables: list[Table], settings: ReplaySettings) -> Trace:
    """Rows are matched by their label columns, or by their order where there are none."""
    tables = [_upright(table).whole_lines() for table in tables]
    first = tables[0]
    keys = label_columns(first, settings)
    value = _value_column(first, [column for column in first.columns if column not in keys], settings)
    keys = [column for column in keys if column != value and not names.says(first.name(column), names.ARM)]
    for table in tables:
        if _layouts_differ(table, first, value):
            raise TraceError(table.path, f"its columns differ from those of {first.path.name}")
    lengths = [len(table.numbers) for table in tables]
    starts = np.cumsum(lengths) - lengths
    refuse_too_large(first.path, sum(lengths))
    arms = np.repeat(np.arange(len(tables)), lengths)
    rows = np.arange(len(arms)) - starts[arms]

    codes: dict[str, int] = {}
    labels = [_shared_labels(table, keys, codes) for table in tables]
    if all(np.array_equal(labelled, labels[0], equal_nan=True) for labelled in labels):
        moments = rows
    elif keys:
        for table in tables:
            _refuse_unlabelled(table, keys)
        moments = _moments(np.concatenate(labels), is_text=bool(codes))
    else:
        odd = next(table for table in tables if len(table.numbers) != lengths[0])
        cause = f"it has {len(odd.numbers)} rows and {first.path.name} has {lengths[0]}"
        raise TraceError(odd.path, f"{cause}, with no label column to match them by")

    source = _grid(moments, arms, lambda at: tables[arms[at]].place(rows[at]), settings)
    positions = [found for table in tables if (found := positions_in(table)) is not None]
    return Trace(
        np.where(source < 0, np.nan, np.concatenate([table.values([value]) for table in tables])[source, 0]),
        lambda moment, arm: tables[arm].place(rows[source[moment, arm]], value),
        "file-per-arm",
        [first.name(value)],
        [table.path.stem for table in tables],
        positions=np.concatenate(positions)[source.max(axis=1)] if len(positions) == len(tables) else None,
    )


def _upright(table: Table) -> Table:
    """MATLAB saves a vector as a row."""
    is_vector = table.lines is None and len(table.numbers) == 1
    return replace(table, numbers=table.numbers.T) if is_vector else table


def _layouts_differ(table: Table, first: Table, value: int) -> bool:
    """Only the value's name may differ from file to file, and only by a number."""
    return table.columns != first.columns or any(
        table.name(at).lower() != first.name(at).lower()
        for at in first.columns
        if at != value or names.form(table.name(at)) != names.form(first.name(at))
    )


def _shared_labels(table: Table, keys: list[int], codes: dict[str, int]) -> Floats:
    """The label columns, with the same number for the same text in every file."""
    labels = table.numbers[:, keys]
    for at, column in enumerate(keys):
        if column in table.words:
            if not table.is_text(column):
                table.values([column])
            labels[:, at] = [
                codes.setdefault(table.spell(column, cell), len(codes)) for cell in labels[:, at]
            ]
    return labels


def _refuse_unlabelled(table: Table, columns: list[int]) -> None:
    for row, at in np.argwhere(~np.isfinite(table.numbers[:, columns]))[:1]:
        raise TraceError(table.place(row, columns[at]), "the label is missing")
    table.values([column for column in columns if not table.is_text(column)])


def _moments(keys: Floats, is_text: bool) -> Integers:
    """Each line's moment: in the order of a single numeric key, or else in the file's."""
    if keys.shape[1] > 1 or is_text:
        return group_rows(keys)
    distinct, moments = np.unique(keys[:, 0], return_inverse=True)
    steps = np.sign(np.diff(keys[:, 0]))
    counts_down = steps.sum() < 0 and np.count_nonzero(steps < 0) >= 2 * np.count_nonzero(steps > 0)
    return np.asarray(len(distinct) - 1 - moments if counts_down else moments)


def _grid(
    moments: Integers, arms: Integers, place: Callable[[int], str], settings: ReplaySettings
) -> Integers:
    """(moments, arms): which line holds each measurement, or -1."""
    shape = int(moments.max()) + 1, int(arms.max()) + 1
    if len(arms) <= _LEAST_FILL * shape[0] * shape[1] and settings.label_columns is None:
        cause = f"only {len(arms):,} values fill {shape[0]:,} moments by {shape[1]:,} arms"
        mend = "set label_columns to those that are equal throughout a sweep, or layout if the table is wide"
        raise TraceError(place(0), f"{cause}; {mend}", "label_columns")
    refuse_too_large(place(0), shape[0] * shape[1])
    source, lines = np.full(shape, -1), np.arange(len(arms))
    source[moments, arms] = lines
    for line in np.flatnonzero(source[moments, arms] != lines)[:1]:
        again = place(source[moments[line], arms[line]])
        raise TraceError(
            again, f"this moment and arm were already measured at {place(line)}", "label_columns"
        )
    return source
