"""One table with a row for each moment, or a row for each arm."""

import numpy as np

from hil.sims.replay import names
from hil.sims.replay.labels import label_columns
from hil.sims.replay.orientation import layout_of
from hil.sims.replay.settings import ReplaySettings
from hil.sims.replay.table import Table, TraceError
from hil.sims.replay.trace import Trace, positions_in


def wide_trace(table: Table, settings: ReplaySettings) -> Trace:
    labels = label_columns(table, settings)
    for column in table.words.keys() & labels:
        if names.words_in(last := table.spell(column, table.numbers[-1, column])) & names.SUMMARY:
            raise TraceError(table.place(-1), f"'{last}' sums up the other rows; remove it")
    columns = sorted(set(table.columns) - set(labels))
    headings = [table.name(column) for column in columns]
    layout = settings.layout or layout_of(table, labels, headings, settings)
    if layout == "row-per-arm":
        arm_names, heading = None, ""
        for column in labels:  # Of a number and an angle, the angle says more.
            spelled = [table.spell(column, number) for number in table.numbers[:, column]]
            if arm_names is None or names.angles_deg(spelled, table.name(column)) is not None:
                arm_names, heading = spelled, table.name(column)
        values = table.values(columns).T
        if table.cut_short and np.isnan(values[:, -1]).all():
            raise TraceError(
                table.place(-1), "this is a note or an arm with no values; remove or complete it"
            )
        return Trace(
            values,
            lambda moment, arm: table.place(arm, columns[moment]),
            layout,
            headings,
            arm_names,
            heading,
        )

    table = table.whole_lines()
    return Trace(
        table.values(columns),
        lambda moment, arm: table.place(moment, columns[arm]),
        layout,
        headings,
        headings if table.names else None,
        positions=positions_in(table),
    )
