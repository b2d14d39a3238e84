"""When a policy finds the best arm, loses it and finds it again. Time is counted in the policy's own steps."""

import collections
from collections.abc import Mapping

import numpy as np

from hil.drivers.arms import Floats

WINDOW_STEPS = 10
AGREEING_STEPS = 8  # Fewer than all, so that a probe or a noisy reading changes nothing.
_WINDOW = np.ones(WINDOW_STEPS, np.float32)
# A period out of alignment: its length in steps, and whether it ended in a recovery or with the trial.
Misalignment = tuple[int, bool]


def alignment(
    shortfall_db: Floats, aligned_db: float
) -> tuple[dict[str, float], collections.Counter[Misalignment]]:
    """When a policy first aligned, and its later misalignments. An unmeasured step counts only as time."""
    measured = np.flatnonzero(~np.isnan(shortfall_db))
    if len(measured) < WINDOW_STEPS:
        return {}, collections.Counter()
    close = shortfall_db[measured] <= aligned_db
    agreeing = np.correlate(close.astype(np.float32), _WINDOW)
    close = close[: len(agreeing)]
    found = close & (agreeing >= AGREEING_STEPS)
    lost = ~close & (agreeing <= WINDOW_STEPS - AGREEING_STEPS)
    decided = np.flatnonzero(found | lost)
    states = np.concatenate(([False], found[decided]))
    changes = measured[decided[states[1:] != states[:-1]]]  # Found, lost, found, ...
    if not len(changes):
        return {"aligned": 0.0}, collections.Counter()
    losses, recoveries = changes[1::2], changes[2::2]
    lengths = np.append(recoveries, len(shortfall_db))[: len(losses)] - losses
    spells = collections.Counter(
        (length, index < len(recoveries)) for index, length in enumerate(lengths.tolist())
    )
    return {"aligned": 1.0, "align_ttis": float(changes[0])}, spells


def recovery_curve(spells: Mapping[Misalignment, int]) -> tuple[Floats, Floats]:
    """Lengths, and the share of losses made good within each, by Kaplan and Meier's estimate (1958).

    Leaving out the periods that never ended would make giving up look like recovering fast.
    """
    lengths = sorted({length for length, _ in spells})
    recovered, cut_off = (
        np.array([spells.get((n, ended), 0) for n in lengths], dtype=float) for ended in (True, False)
    )
    at_risk = (recovered + cut_off)[::-1].cumsum()[::-1]
    return np.array(lengths, dtype=float), 1 - np.cumprod(1 - recovered / at_risk)
