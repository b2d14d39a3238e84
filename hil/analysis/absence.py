"""Finds the trials in which the source was absent, and tells that from a policy that could not hear it.

Silence alone shows nothing: a beam may have a null on the source, and a weak surface starts under the noise.
"""

import contextlib
import itertools
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from hil.analysis.blocks import Block
from hil.drivers.arms import Floats, Integers

if TYPE_CHECKING:
    from hil.analysis.digest import Digest

_HEARD, _SILENT, _UNREPORTED, _FAULTED = range(4)
_SILENT_STATUSES = ["no-value", "below-range"]
_FEWEST_SILENT_STEPS = 5
_CLEAR_DB = 10.0  # A reading this far over the silent ones is not a signal that flickers at the threshold.
_NO_SERVICE_DBM = -120.0  # Stands for the level at which a UE that gives no value lost its cell.
_STEADY_STEPS = 8  # A policy hears steadily if most of this many steps are clear.
_SLOW_START_SHARE = 0.25  # Where a search can take this much of a trial, it can also fail.
_ALIKE_DB = 2.0  # Means of noise alone agree within this, whatever the arms.
_DEEP_FALL_DB = 30.0  # More than a blockage takes from every arm.
_NOISE_SCATTER_DB = 6.0  # Of one point of a curve of noise.


class Reception:
    """Whether each step of a trial heard the source, in the order played."""

    def __init__(self) -> None:
        self._pieces: list[tuple[Integers, Integers, Floats, Integers]] = []

    def add(self, block: Block, frame: pl.DataFrame, owners: Sequence[Integers], levels_db: Floats) -> None:
        """The next steps. `owners` holds each policy's rows."""
        states, status = np.full(frame.height, _HEARD, np.int8), frame["status"]
        if frame["reward_db"].has_nulls():
            states[np.isnan(levels_db) & (status != "clipped").to_numpy()] = _FAULTED
            states[(status == "no-report").to_numpy()] = _UNREPORTED
            states[status.is_in(_SILENT_STATUSES).to_numpy()] = _SILENT
        states[~frame["detected"].fill_null(True).to_numpy() & (status == "ok").to_numpy()] = _SILENT
        policies = np.zeros(frame.height, np.int16)
        for policy, rows in enumerate(owners):
            policies[rows] = policy
        arms = np.broadcast_to(
            np.uint64(0), frame.height
        )  # Unknown: most blocks need not pay for their arms.
        if len(_stretches(states[states != _FAULTED] != _HEARD)):
            with contextlib.suppress(pl.exceptions.PolarsError):
                arms = pl.read_ndjson(block.text, schema={"arm": pl.String})["arm"].hash().to_numpy()
        self._pieces.append((states, policies, levels_db.astype(np.float32), arms))

    def figures(self) -> dict[str, float]:
        """`absent_steps` in which the source is shown to be absent, and the steps before it was first heard.

        Those are `first_heard_step`, as the policy that heard it counts them; -1 if it never was.
        """
        if not any(np.any((piece[0] == _SILENT) | (piece[0] == _UNREPORTED)) for piece in self._pieces):
            return {}
        states, policies, levels_db, arms = map(np.concatenate, zip(*self._pieces, strict=True))
        levels_db = np.where(np.isnan(levels_db) & (states == _HEARD), np.inf, levels_db)  # Clipped.
        levels_db = np.nan_to_num(levels_db, nan=_NO_SERVICE_DBM, posinf=np.inf)
        clear_db = levels_db[states == _SILENT].max(initial=-np.inf) + _CLEAR_DB
        silent = np.pad(states == _SILENT, 1, constant_values=True)
        false_alarms = (states == _HEARD) & silent[:-2] & silent[2:] & (levels_db < clear_db)
        kept = (states != _FAULTED) & ~false_alarms
        states, policies, levels_db, arms = (each[kept] for each in (states, policies, levels_db, arms))
        heard = states == _HEARD
        if not heard.any():
            return {"first_heard_step": -1}
        heard_db = np.where(heard, levels_db, -np.inf)
        by_arm, by_policy = _Readings(arms, heard_db), _Readings(policies, heard_db)
        absent_steps = 0
        for start, stop in _stretches(~heard).tolist():
            # Reports are lost with the link too, so their lack tells only when it takes most of the trial.
            few = np.count_nonzero(states[start:stop] == _SILENT) < _FEWEST_SILENT_STEPS
            if few and 2 * (stop - start) <= len(states):
                continue
            clear_db = levels_db[start:stop].max() + _CLEAR_DB
            steady = by_policy.clear_around(start, stop, clear_db, _STEADY_STEPS)
            vouching = [arm for arm in by_arm.clear_around(start, stop, clear_db, 1) if arm]
            # One policy on one arm may have been left behind by the channel, which is that policy's loss.
            shared = start == 0 or len(np.unique(policies[start:stop])) == len(by_policy.keys)
            if len(steady) >= 2 or len(vouching) >= (1 if shared else 2):
                absent_steps += stop - start
        first = int(heard.argmax())
        own_steps = np.count_nonzero(policies[:first] == policies[first])
        return {"absent_steps": absent_steps, "first_heard_step": int(own_steps)}


class _Readings:
    """A trial's readings, sorted by a key such as the arm. One that was not heard is minus infinity."""

    def __init__(self, keys: Integers, heard_db: Floats) -> None:
        self.keys, self._codes = np.unique(keys, return_inverse=True)
        order = np.argsort(self._codes, kind="stable")
        self._places = self._codes[order] * len(keys) + order
        self._heard_db = heard_db[order]

    def clear_around(self, start: int, stop: int, clear_db: float, count: int) -> list[int]:
        """The keys of a stretch of steps whose `count` nearest readings are mostly clear, before and after it.

        A stretch at the trial's start or end has one side only.
        """
        codes, total = np.unique(self._codes[start:stop]), len(self._codes)
        clear = np.ones(len(codes), bool)
        for edge, offsets, has_side in (
            (start, -1 - np.arange(count), start > 0),
            (stop, np.arange(count), stop < total),
        ):
            near = np.searchsorted(self._places, codes * total + edge)[:, None] + offsets
            inside = near.clip(0, total - 1)
            own = (near == inside) & (self._places[inside] // total == codes[:, None])
            if has_side:
                clear &= np.mean(own & (self._heard_db[inside] >= clear_db), axis=1) > 0.5
        return list(self.keys[codes[clear]].tolist())


def _stretches(flags: np.ndarray) -> Integers:
    """The start and stop of each long run of true flags."""
    edges = np.flatnonzero(np.diff(flags, prepend=False, append=False)).reshape(-1, 2)
    return edges[edges[:, 1] - edges[:, 0] >= _FEWEST_SILENT_STEPS]


def absences(
    trials: Sequence[Sequence["Digest"]], swept_db: Sequence[float], by_level: bool
) -> list[str | None]:
    """For each of a condition's trials in turn, whether its source was absent: `throughout`, `partly` or None.

    `swept_db` is each trial's lowest sweep score. With `by_level`, the meter may have no way to report silence.
    """
    found = ["partly" if trial[0].figures.get("absent_steps") else None for trial in trials]
    means_db = np.array([[each.figures.get("reward_db", math.nan) for each in trial] for trial in trials])
    noise_db = np.fmax.reduce(means_db, axis=1)
    silent = np.array([_never_heard(trial) for trial in trials])
    if by_level:
        silent |= _flat_and_low(means_db) & ["detected_share" not in trial[0].figures for trial in trials]
    silent &= ~(np.array(swept_db) >= np.nan_to_num(noise_db, nan=_NO_SERVICE_DBM) + _CLEAR_DB)
    slow_start = any(
        trial[0].figures.get("first_heard_step", 0) > _SLOW_START_SHARE * trial[0].figures["steps"]
        for trial, absence in zip(trials, found, strict=True)
        if not absence
    )
    for is_silent, run in itertools.groupby(range(len(trials)), silent.__getitem__):
        indices = list(run)
        neighbours = {-1: indices[0] - 1, 0: indices[-1] + 1}  # By the end of their curves that adjoins.
        neighbours = {end: index for end, index in neighbours.items() if 0 <= index < len(trials)}
        if not is_silent or (slow_start and not any(found[index] for index in neighbours.values())):
            continue
        for index in indices:
            found[index] = "throughout"
        for end, index in neighbours.items():
            if any(_silent_at(digest, end, np.fmax.reduce(noise_db[indices])) for digest in trials[index]):
                found[index] = "partly"
    return found


def _never_heard(trial: Sequence["Digest"]) -> bool:
    """Curves kept by older releases have only the share of steps in which a radio detected the source."""
    first = trial[0].figures.get("first_heard_step")
    return first == -1 or all(each.figures.get("detected_share") == 0 for each in trial)


def _flat_and_low(means_db: Floats) -> np.ndarray:
    """Trials in which all policies read alike, and two of them far less than they can.

    A channel that weakens keeps the policies apart. If they never were apart, only a much deeper fall tells.
    """
    usual_db = -np.sort(-means_db, axis=0)[(len(means_db) - 1) // 8]
    fall_db = _CLEAR_DB if np.ptp(usual_db) > 2 * _ALIKE_DB else _DEEP_FALL_DB
    fallen = np.count_nonzero(means_db <= usual_db - fall_db, axis=1)
    return np.asarray((np.ptp(means_db, axis=1) <= _ALIKE_DB) & (fallen >= 2))


def _silent_at(digest: "Digest", end: int, noise_db: float) -> bool:
    """Whether a policy that heard the source in this trial reads only noise at one end of it."""
    if (curve_db := digest.curves.get("reward_db")) is None:
        return False
    if math.isnan(noise_db):
        return bool(np.isnan(curve_db[end]))
    return bool(curve_db[end] <= noise_db + _NOISE_SCATTER_DB and np.nanmax(curve_db) >= noise_db + _CLEAR_DB)
