"""When a policy finds the best arm, loses it and finds it again."""

import math

import numpy as np

from hil.drivers.arms import Floats

WINDOW_STEPS = 10
AGREEING_STEPS = 8  # Fewer than all, so that a probe or a noisy reading changes nothing.


def alignment(shortfall_db: Floats, aligned_db: float) -> dict[str, float]:
    """Counted in the policy's own steps. An unmeasured step takes time, and is evidence for neither side."""
    measured = np.flatnonzero(~np.isnan(shortfall_db))
    if len(measured) < WINDOW_STEPS:
        return {}
    close = shortfall_db[measured] <= aligned_db
    agreeing = np.convolve(close.view(np.int8), np.ones(WINDOW_STEPS, np.int8), "valid")
    close = close[: len(agreeing)]
    found = close & (agreeing >= AGREEING_STEPS)
    lost = ~close & (agreeing <= WINDOW_STEPS - AGREEING_STEPS)
    decided = np.flatnonzero(found | lost)
    # Found, lost, found, ...
    changes = measured[decided[np.diff(found[decided], prepend=False)]]
    losses, recoveries = changes[1::2], changes[2::2]
    still_lost = len(losses) - len(recoveries)
    return {
        "aligned": float(len(changes) > 0),
        "align_ttis": float(changes[0]) if len(changes) else math.nan,
        "beam_losses": len(losses),
        "recoveries": len(recoveries),
        "lost_ttis": float(recoveries.sum() + still_lost * len(shortfall_db) - losses.sum()),
    }
