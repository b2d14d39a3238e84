"""Finds the trials in which the source was absent, and tells that from a policy that could not find it.

Silence alone shows nothing: a beam may have a null on the source, and a weak surface starts under the noise.
"""

import contextlib
import itertools
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from hil.analysis.blocks import LineBlock
from hil.drivers.arms import Floats, Integers

if TYPE_CHECKING:
    from hil.analysis.trial_metrics import TrialMetrics

_DETECTED, _SILENT, _UNREPORTED, _FAULTED = range(4)
_SILENT_STATUSES = ["no-value", "below-range"]
_FEWEST_SILENT_STEPS = 5
_CLEAR_DB = 10.0  # A reading this far over the silent ones is not a signal that flickers at the threshold.
_DEEP_FALL_DB = 28.0  # More than a blockage takes. A lesser fall into silence may be part of the experiment.
_NO_SERVICE_DBM = -120.0  # Stands for the level at which a UE that gives no value lost its cell.
_STEADY_STEPS = 8  # A policy detects it steadily if most of this many steps are clear.
_SLOW_START_SHARE = 0.25  # Where a search can take this much of a trial, it can also fail.
_ALIKE_DB = 2.0  # Means of noise alone agree within this, whatever the arms.
_NOISE_SCATTER_DB = 6.0  # Of one point of a curve of noise.


class SignalPresence:
    """Whether each step of a trial detected the source, in the order played."""

    def __init__(self) -> None:
        self._pieces: list[tuple[np.ndarray, ...]] = []
        self._plays_patterns = False

    def add(self, block: LineBlock, frame: pl.DataFrame, owners: list[Integers], levels_db: Floats) -> None:
        """The next steps. `owners` holds each policy's rows."""
        states, status = np.full(frame.height, _DETECTED, np.int8), frame["status"]
        if frame["reward_db"].has_nulls():
            states[np.isnan(levels_db) & (status != "clipped").to_numpy()] = _FAULTED
            states[(status == "no-report").to_numpy()] = _UNREPORTED
            states[status.is_in(_SILENT_STATUSES).to_numpy()] = _SILENT
        states[~frame["detected"].fill_null(True).to_numpy() & (status == "ok").to_numpy()] = _SILENT
        policies = np.zeros(frame.height, np.int16)
        for policy, rows in enumerate(owners, 1):
            policies[rows] = policy
        # Unknown, so that most blocks need not pay for parsing their arms.
        arms = np.broadcast_to(np.uint64(0), frame.height)
        if len(_stretches(states[states != _FAULTED] != _DETECTED)):
            with contextlib.suppress(pl.exceptions.PolarsError):
                texts = pl.read_ndjson(block.text, schema={"arm": pl.String})["arm"]
                arms, self._plays_patterns = texts.hash().to_numpy(), texts.str.starts_with("[").any()
        self._pieces.append((states, policies, levels_db.astype(np.float32), arms))

    def figures(self) -> dict[str, float]:
        """What the trial's stretches of silence show. Nothing, if it has none.

        `absent` is certain. `absent_at_start` and `absent_at_end` rest on less, so they count only at the ends
        of a campaign. `first_heard_step` is in the steps of the policy that detected it first, or -1 if none did.
        """
        if not any(np.any((piece[0] == _SILENT) | (piece[0] == _UNREPORTED)) for piece in self._pieces):
            return {}
        states, policies, levels_db, arms = map(np.concatenate, zip(*self._pieces, strict=True))
        levels_db = np.where(np.isnan(levels_db) & (states == _DETECTED), np.inf, levels_db)  # Clipped.
        levels_db = np.nan_to_num(levels_db, nan=_NO_SERVICE_DBM, posinf=np.inf)
        clear_db = levels_db[states == _SILENT].max(initial=-np.inf) + _CLEAR_DB
        silent = np.pad(states == _SILENT, 1, constant_values=True)
        false_alarms = (states == _DETECTED) & silent[:-2] & silent[2:] & (levels_db < clear_db)
        kept = (states != _FAULTED) & ~false_alarms
        states, policies, levels_db, arms = (each[kept] for each in (states, policies, levels_db, arms))
        detected = states == _DETECTED
        if not detected.any():
            return {"first_heard_step": -1} if len(states) >= _FEWEST_SILENT_STEPS else {}
        detected_db = np.where(detected, levels_db, -np.inf)
        by_arm, by_policy = _ReadingsByKey(arms, detected_db), _ReadingsByKey(policies, detected_db)
        first = int(detected.argmax())
        figures: dict[str, float] = {"first_heard_step": int(np.sum(policies[:first] == policies[first]))}
        for start, stop in _stretches(~detected).tolist():
            # Reports are lost with the link too, so their lack counts only when it takes most of the trial.
            is_long = 2 * (stop - start) > len(states)
            if not is_long and np.count_nonzero(states[start:stop] == _SILENT) < _FEWEST_SILENT_STEPS:
                continue
            clear_db = levels_db[start:stop].max() + _CLEAR_DB
            deep_db = max(clear_db, float(np.median(levels_db[start:stop])) + _DEEP_FALL_DB)
            (clear_arms, clear_policies), (deep_arms, deep_policies) = (
                (
                    by_arm.clear_around(start, stop, over_db, 1),
                    by_policy.clear_around(start, stop, over_db, _STEADY_STEPS),
                )
                for over_db in (clear_db, deep_db)
            )
            # One policy on one arm that stays silent may have been left behind by the channel.
            shared = len(np.unique(policies[start:stop])) == by_policy.count
            fewest_arms = 1 if shared or stop < len(states) else 2
            clear = clear_arms >= fewest_arms or clear_policies >= 2
            if deep_arms >= fewest_arms or deep_policies >= 2 or (clear and is_long and shared):
                figures["absent"] = 1
            # Patterns seldom come again.
            elif clear or deep_arms or (deep_policies and self._plays_patterns):
                at_edges = {"absent_at_start": start == 0, "absent_at_end": stop == len(states)}
                figures |= {name: 1 for name, at_edge in at_edges.items() if at_edge}
        return figures


class _ReadingsByKey:
    """A trial's readings by a key such as the arm, where 0 is unknown. Silence reads minus infinity."""

    def __init__(self, keys: Integers, detected_db: Floats) -> None:
        self._keys, self._codes = np.unique(keys, return_inverse=True)
        self.count = len(self._keys)
        order = np.argsort(self._codes, kind="stable")
        self._places = self._codes[order] * len(keys) + order
        self._detected_db = detected_db[order]

    def clear_around(self, start: int, stop: int, clear_db: float, count: int) -> int:
        """How many keys in a stretch of steps have `count` nearest readings that are mostly clear on each side.

        A stretch at the trial's start or end has one side only.
        """
        codes, total = np.unique(self._codes[start:stop]), len(self._codes)
        clear = self._keys[codes] != 0
        for edge, offsets, has_side in (
            (start, -1 - np.arange(count), start > 0),
            (stop, np.arange(count), stop < total),
        ):
            near = np.searchsorted(self._places, codes * total + edge)[:, None] + offsets
            inside = near.clip(0, total - 1)
            own = (near == inside) & (self._places[inside] // total == codes[:, None])
            if has_side:
                clear &= np.mean(own & (self._detected_db[inside] >= clear_db), axis=1) > 0.5
        return int(np.count_nonzero(clear))


def _stretches(flags: np.ndarray) -> Integers:
    """The start and stop of each long run of true flags."""
    edges = np.flatnonzero(np.diff(flags, prepend=False, append=False)).reshape(-1, 2)
    return edges[edges[:, 1] - edges[:, 0] >= _FEWEST_SILENT_STEPS]


def find_absent_source(
    trials: Sequence[Sequence["TrialMetrics"]], swept_db: Sequence[float], by_level: bool
) -> list[str | None]:
    """For each of a condition's trials in turn, whether its source was absent: `throughout`, `partly` or None.

    `swept_db` is each trial's lowest sweep score. With `by_level`, the meter may have no way to report silence.
    """
    found = ["partly" if trial[0].figures.get("absent") else None for trial in trials]
    for index, name in ((0, "absent_at_start"), (-1, "absent_at_end")):
        if trials[index][0].figures.get(name):
            found[index] = "partly"
    means_db = np.array([[each.figures.get("reward_db", math.nan) for each in trial] for trial in trials])
    noise_db = np.fmax.reduce(means_db, axis=1)
    silent = np.array([_never_detected(trial) for trial in trials])
    if by_level:
        silent |= _flat_and_low(means_db) & ["detected_share" not in trial[0].figures for trial in trials]
    silent &= ~(np.array(swept_db) >= np.nan_to_num(noise_db, nan=_NO_SERVICE_DBM) + _CLEAR_DB)
    # The first trial to detect anything may be slow only because the source came late.
    usual = [
        trials[index][0].figures for index in range(len(trials)) if not silent[index] and not found[index]
    ]
    usual = usual[1:] if silent[0] and len(usual) > 1 else usual
    slow_start = any(each.get("first_heard_step", 0) > _SLOW_START_SHARE * each["steps"] for each in usual)
    for is_silent, run in itertools.groupby(range(len(trials)), silent.__getitem__):
        indices = list(run)
        neighbours = {-1: indices[0] - 1, 0: indices[-1] + 1}  # By the end of their curves that adjoins.
        neighbours = {end: index for end, index in neighbours.items() if 0 <= index < len(trials)}
        if not is_silent or (slow_start and not any(found[index] for index in neighbours.values())):
            continue
        for index in indices:
            found[index] = "throughout"
        for end, index in neighbours.items():
            if any(_silent_at(metrics, end, np.fmax.reduce(noise_db[indices])) for metrics in trials[index]):
                found[index] = "partly"
    return found


def _never_detected(trial: Sequence["TrialMetrics"]) -> bool:
    """Curves kept by older releases have only the share of steps in which a radio detected the source."""
    first = trial[0].figures.get("first_heard_step")
    return first == -1 or all(each.figures.get("detected_share") == 0 for each in trial)


def _flat_and_low(means_db: Floats) -> np.ndarray:
    """Trials in which all policies read alike, and two of them far less than they can.

    A channel that weakens keeps the policies apart. If they never were apart, only a much deeper fall shows it.
    """
    usual_db = -np.sort(-means_db, axis=0)[(len(means_db) - 1) // 8]
    fall_db = _CLEAR_DB if np.ptp(usual_db) > 2 * _ALIKE_DB else _DEEP_FALL_DB
    fallen = np.count_nonzero(means_db <= usual_db - fall_db, axis=1)
    return np.asarray((np.ptp(means_db, axis=1) <= _ALIKE_DB) & (fallen >= 2))


def _silent_at(metrics: "TrialMetrics", end: int, noise_db: float) -> bool:
    """Whether a policy that detected the source in this trial reads only noise at one end of it."""
    if (curve_db := metrics.curves.get("reward_db")) is None:
        return False
    if math.isnan(noise_db):
        return bool(np.isnan(curve_db[end]))
    return bool(curve_db[end] <= noise_db + _NOISE_SCATTER_DB and np.nanmax(curve_db) >= noise_db + _CLEAR_DB)
