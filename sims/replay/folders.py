"""A file for each arm and moment, sorted into folders by one of the two."""

from pathlib import Path

import numpy as np

from hil.sims.replay import names
from hil.sims.replay.long import per_arm_trace
from hil.sims.replay.settings import ReplaySettings
from hil.sims.replay.table import Table, TraceError
from hil.sims.replay.trace import Trace


def is_in_folders(paths: list[Path]) -> bool:
    """Whether several names of files recur from folder to folder."""
    return 1 < len({path.name for path in paths}) < len(paths)


def folders_trace(tables: list[Table], settings: ReplaySettings) -> Trace:
    """Each moment's files are read as a file for each arm, and the moments are joined in order."""
    folders = [table.path.parent for table in tables]
    root = next(parent for parent in folders[0].parents if all(at.is_relative_to(parent) for at in folders))
    by_folder, by_file = [str(at.relative_to(root)) for at in folders], [table.path.stem for table in tables]
    layout = settings.layout
    if layout not in ("folder-per-moment", "folder-per-arm"):
        per_moment = names.says(by_folder[0], names.MOMENT - names.NEUTRAL) or names.says(
            by_file[0], names.ARM
        )
        per_arm = names.says(by_folder[0], names.ARM) or names.says(by_file[0], names.MOMENT - names.NEUTRAL)
        if per_moment == per_arm:
            cause = "its folders may be moments or arms; set layout: folder-per-moment or folder-per-arm"
            raise TraceError(root, cause, "layout")
        layout = "folder-per-arm" if per_arm else "folder-per-moment"
    arms, moments = (by_folder, by_file) if layout == "folder-per-arm" else (by_file, by_folder)
    grid = dict(zip(zip(moments, arms, strict=True), tables, strict=True))
    arm_names, parts = list(dict.fromkeys(arms)), []
    for moment in dict.fromkeys(moments):
        for arm in arm_names:
            if (moment, arm) not in grid:
                raise TraceError(root, f"'{moment}' has no file for the arm '{arm}'; add it, or set exclude")
        parts.append(per_arm_trace([grid[moment, arm] for arm in arm_names], settings))
    rows = [(part, row) for part in parts for row in range(len(part.values))]
    positions = [part.positions for part in parts if part.positions is not None]
    return Trace(
        np.concatenate([part.values for part in parts]),
        lambda moment, arm: rows[moment][0].place(rows[moment][1], arm),
        layout,
        [part.headings[0] for part in parts],
        arm_names,
        positions=np.concatenate(positions) if len(positions) == len(parts) else None,
    )
