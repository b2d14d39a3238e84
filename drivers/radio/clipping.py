"""What a clipped capture still tells: a lower bound on its reward."""

import numpy as np

from hil.drivers.arms import Complexes
from hil.drivers.capabilities import Reading

POWER_METRICS = ("tone_power", "rsrp")


def clipped_sum(streams: Complexes) -> Complexes:
    """The sum of receivers that were clipped, then scaled by 1 or more. It is no stronger than their true sum.

    That holds sample by sample, since |clip(a) + clip(b)| <= |a + b|, but only if both clip at one level.
    """
    return np.asarray((streams.real.clip(-1, 1) + 1j * streams.imag.clip(-1, 1)).sum(axis=0))


class LowerBound:
    """Clipping only lowers a power. It ruins an SNR or a rate, so those go by the strongest unclipped one."""

    def __init__(self, metric: str) -> None:
        self._metric = metric
        self._strongest_power_db = self._its_reward_db = -np.inf

    def record(self, unclipped: Reading) -> None:
        """Remember this reading if it is the strongest so far."""
        if unclipped.reward_db is not None and (power_db := _power_db(unclipped)) > self._strongest_power_db:
            self._strongest_power_db, self._its_reward_db = power_db, unclipped.reward_db

    def at_least_db(self, clipped: Reading) -> float:
        """From what was read in a `clipped_sum`. The noise is taken not to have risen."""
        if self._metric in POWER_METRICS:
            return _power_db(clipped)
        assert clipped.reward_db is not None
        # Clipping a tone takes its noise away too, unless the noise is the stronger.
        read_db = min(clipped.reward_db, 0.0) if self._metric == "tone_snr" else clipped.reward_db
        # None of these falls faster than the power does.
        return max(read_db, self._its_reward_db - max(self._strongest_power_db - _power_db(clipped), 0))


def _power_db(reading: Reading) -> float:
    details = reading.details or {}
    return float(details["power_db" if "power_db" in details else "rsrp_db"])
