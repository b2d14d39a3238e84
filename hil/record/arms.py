"""Decodes recorded arms into angles or cells."""

import math
from typing import Any

import numpy as np

from hil.drivers.arms import Floats
from hil.record.schema import RecordedArms

_FLAT_DEG = 0.01  # Points are recorded to six decimals, which leaves far less than this in a constant angle.


def split_arm(arm: Any, devices: int) -> list[Any]:
    """A step's arm as an index or a list of levels for each device. None for each, if it is not a pair."""
    if devices == 1:
        return [arm]
    return arm if isinstance(arm, list) and len(arm) == devices else [None] * devices


def without_patterns(arm: Any) -> list[int | None]:
    """A step's index for each device, and None for a pattern, which is too large to keep for many steps."""
    parts = arm if type(arm) is list and len(arm) == 2 else [arm]
    return [part if type(part) is int else None for part in parts]


def has_patterns(arms: RecordedArms) -> bool:
    """Whether an arm is a level for each cell, and not an index."""
    return arms["kind"] == "cells"


def is_arm_of(arms: RecordedArms, arm: Any) -> bool:
    """Whether one device's part of a recorded arm is an index in range, or a level for each cell."""
    if has_patterns(arms):
        return isinstance(arm, list) and len(arm) == arms["elements"] and set(map(type, arm)) == {int}
    return type(arm) is int and 0 <= arm < arms["size"]


def angles_deg(arms: RecordedArms) -> dict[str, Floats]:
    """`azimuth_deg` and `elevation_deg`, or `phase_1_deg` and so on, each (arms,). Empty with no geometry."""
    points = np.array(arms.get("points", []), dtype=float)
    if arms["kind"] == "phases":
        return {f"phase_{n}_deg": np.degrees(phases).round(3) % 360 for n, phases in enumerate(points.T, 1)}
    if arms["kind"] == "orientations":  # Where each pose points the boresight.
        x, y, z, w = points.T
        points = np.column_stack([1 - 2 * (y * y + z * z), 2 * (x * y + z * w), 2 * (x * z - y * w)])
    elif arms["kind"] != "directions":
        return {}
    x, y, z = points.T
    azimuth, elevation = np.degrees([np.arctan2(y, x), np.arctan2(z, np.hypot(x, y))])
    return {"azimuth_deg": azimuth, "elevation_deg": elevation}


def varying(angles: dict[str, Floats]) -> dict[str, Floats]:
    """Those of the angles that differ between arms."""
    return {name: values for name, values in angles.items() if np.ptp(values) > _FLAT_DEG}


def coordinates(arms: RecordedArms) -> dict[str, Floats]:
    """One or two angles that place each arm on a plot, or else its index as `arm`."""
    angles = angles_deg(arms) if arms["kind"] == "phases" else varying(angles_deg(arms))
    return angles if 1 <= len(angles) <= 2 else {"arm": np.arange(arms["size"], dtype=float)}


def axis_label(coordinate: str) -> str:
    """Such as "Phase 1 (°)" for `phase_1_deg`."""
    return coordinate.replace("_deg", " (°)").replace("_", " ").capitalize()


def cell_grid(arms: RecordedArms) -> tuple[int, int]:
    """A surface's own rows and columns if its cells lie on a grid; otherwise nearly a square."""
    cells = arms["elements"]
    columns, rows = (len({at[axis] for at in arms.get("positions") or []}) for axis in (1, 2))
    if rows * columns == cells:
        return rows, columns
    columns = math.ceil(math.sqrt(cells))
    return -(-cells // columns), columns
