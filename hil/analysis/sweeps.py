"""Reference sweeps, which stand in for the best arm where nothing knows it."""

import mmap
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import orjson

from hil.drivers.arms import Floats


class Sweep(NamedTuple):
    end_tti: int
    policy: str | None  # None where all policies share it.
    best_arm: int | None
    score_db: float | None


def sweep_of(event: Mapping[str, Any]) -> Sweep:
    return Sweep(event["tti"] + event["ttis"], event["policy"], event["best_arm"], event["score_db"])


def scored(sweeps: Iterable[Sweep], label: str) -> list[Sweep]:
    """Those that a policy is held against, in order."""
    usable = (sweep for sweep in sweeps if sweep.score_db is not None and sweep.policy in (None, label))
    return sorted(usable, key=lambda sweep: sweep.end_tti)


def latest(sweeps: list[Sweep], ttis: Floats) -> tuple[Floats, Floats]:
    """For each step, the score and the age in TTIs of the last sweep before it."""
    ends = np.array([np.nan, *(sweep.end_tti for sweep in sweeps)])
    scores_db = np.array([np.nan, *(sweep.score_db for sweep in sweeps)], dtype=float)
    index = np.searchsorted(ends[1:], ttis, "right")
    return scores_db[index], ttis - ends[index]


def recent_sweeps(events_file: Path, keys: Mapping[str, int], labels: Iterable[str]) -> list[Sweep]:
    """Those of a trial that has just ended. Read backwards, as the file grows with every trial."""
    sweeps: list[Sweep] = []
    unopened = set(labels)
    with events_file.open("rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as text:
        end = text.rfind(b"\n")
        while unopened and end > 0:
            start = text.rfind(b"\n", 0, end)
            event, end = orjson.loads(text[start + 1 : end]), start
            if event["kind"] == "reference" and keys.items() <= event.items():
                sweeps.append(sweep_of(event))
                if event["tti"] == 0:
                    unopened = unopened - {event["policy"]} if event["policy"] else set()
    return sweeps
