"""The route map: where each UE went, coloured by what it received there. It needs no map tiles."""

from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from hil.analysis.blocks import read_blocks
from hil.analysis.results import trial_files
from hil.drivers.arms import Floats
from hil.drivers.geodesy import east_north_m
from hil.record.positions import fixes, shading
from hil.record.reader import read_lines
from hil.report.chart import Chart, ResultsView
from hil.report.style import DOTS, INK, MUTED, panel_grid, short

_MOST_POINTS = 5000  # For each policy.
_MOST_NAMED_UES = 8
_SCHEMA = {"policy": pl.String, "ue": pl.String, "tti": pl.Int64} | dict.fromkeys(
    ("lat", "lon", "rsrp_dbm", "reward_db"), pl.Float64
)


def route_map(view: ResultsView) -> Chart | None:
    """Of the condition's first trial that has positions; of a simulated run's first trial only."""
    run, devices = view.results.runs[0], view.results.conditions[view.condition]["bench"]["devices"]
    if all(device["driver"].startswith("sim-") for device in devices.values()):
        return None  # The simulator has no map, and looking for one would read a long record again.
    trials = run.manifest["experiment"]["trials"]
    files = [
        (index % trials, file)
        for index, (file, _) in trial_files(run).items()
        if index // trials == view.condition and file.parent.name == "steps"
    ]
    for trial, file in files[: 1 if run.manifest["simulated"] else None]:
        if any(b'"lat"' in block.text for block in read_blocks(file)):  # Far quicker than parsing.
            table, thinned = _read(file, view.labels)
            if table.height:
                return _chart(view, table, trial, thinned)
    return None


def _read(file: Path, labels: list[str]) -> tuple[pl.DataFrame, bool]:
    """A uniform sample of each policy's positions. Every nth could always hit, or always miss, a sweep."""
    random = np.random.default_rng(0)
    kept: dict[str, list[tuple[object, ...]]] = {label: [] for label in labels}
    seen = dict.fromkeys(labels, 0)
    for step in read_lines(file):
        for fix in fixes(step) if (label := step["policy"]) in labels else ():
            row = label, fix.ue or None, step["tti"], *fix[1:]
            seen[label] += 1
            if seen[label] <= _MOST_POINTS:
                kept[label].append(row)
            elif (place := int(random.random() * seen[label])) < _MOST_POINTS:
                kept[label][place] = row
    table = pl.DataFrame([row for rows in kept.values() for row in rows], _SCHEMA, orient="row")
    return table.sort("tti", maintain_order=True), max(seen.values()) > _MOST_POINTS


def _chart(view: ResultsView, table: pl.DataFrame, trial: int, thinned: bool) -> Chart:
    field, name = shading(table["rsrp_dbm"].count() > 0, view.results.metric.unit)
    degrees = table.select("lat", "lon").to_numpy()
    east_m, north_m = east_north_m(degrees, degrees[:1]).round(3).T
    table = table.select(
        "policy", "ue", "tti", "lat", "lon", east_m=east_m, north_m=north_m, **{field: field}
    )
    labels = [label for label in view.labels if label in table["policy"]]
    wide_m, high_m = (max(np.ptp(metres), 1.0) for metres in (east_m, north_m))
    columns = 1 if len(labels) == 1 or (len(labels) <= 3 and wide_m > 2 * high_m) else 2
    aspect = float(np.clip(high_m / wide_m, 0.3, 1.2))
    figure, panels = panel_grid(labels, columns, 0.2 + 2.9 * aspect / columns, margin_in=0.8)
    half_m = 0.56 * max(wide_m, high_m / aspect)
    starts = table.group_by("ue", maintain_order=True).first().head(_MOST_NAMED_UES)
    scale: dict[str, Any] = {"vmin": table[field].min(), "vmax": table[field].max()}
    for panel, label in zip(panels, labels, strict=True):
        own = table.filter(pl.col("policy") == label)
        known, lacking = own.drop_nulls(field), own.filter(pl.col(field).is_null())
        panel.scatter(east_m, north_m, 1, "#d9dee3", **DOTS)
        panel.scatter(lacking["east_m"], lacking["north_m"], 7, MUTED, marker="x", lw=0.4, rasterized=True)
        dots = panel.scatter(known["east_m"], known["north_m"], 7, known[field].to_numpy(), **DOTS, **scale)
        panel.scatter(starts["east_m"], starts["north_m"], 40, "none", edgecolors=INK, linewidths=0.7)
        for ue, *at in starts.drop_nulls("ue").select("ue", "east_m", "north_m").iter_rows():
            panel.annotate(short(ue, 12), (at[0], at[1]), (4, 4), textcoords="offset points", fontsize=6)
        panel.set(aspect="equal", xlim=_about(east_m, half_m), ylim=_about(north_m, aspect * half_m))
        panel.locator_params(nbins=4)
    figure.supxlabel("East (m)")
    figure.supylabel("North (m)")
    if table[field].count():
        figure.colorbar(dots, ax=panels, label=name, location="top", shrink=0.7, aspect=30)
    caption = " ".join(
        [f"Trial {trial}, in metres from {degrees[0, 0]:.6f}, {degrees[0, 1]:.6f}. A ring marks the start."]
        + ["Crosses are steps with no value."] * bool(table[field].null_count())
        + ["A random sample of the steps is drawn."] * thinned
    )
    return Chart("route", "Route", caption, figure, table if table["ue"].count() else table.drop("ue"))


def _about(metres: Floats, half_m: float) -> tuple[float, float]:
    middle_m = (metres.min() + metres.max()) / 2
    return middle_m - half_m, middle_m + half_m
