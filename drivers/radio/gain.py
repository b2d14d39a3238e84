"""Chooses a radio's receive gain, and bounds the reward of a capture that clips. No hardware is touched."""

import math

import numpy as np

from hil.drivers.arms import Complexes
from hil.drivers.capabilities import Reading

BACK_OFF_DB = 10  # One step after a capture has clipped, and one step back.
# A lowered gain goes back up once this many captures in a row have had this much headroom.
QUIET_CAPTURES, QUIET_HEADROOM_DB = 200, 35.0
POWER_METRICS = ("tone_power", "rsrp")


class ReceiveGain:
    """The gain in force, and the nominal one to which powers are referred, which it never exceeds by itself."""

    def __init__(self, fixed_db: int | None, default_db: int) -> None:
        self.is_fixed = fixed_db is not None
        self.nominal_db = self.db = default_db if fixed_db is None else fixed_db
        self._quiet_captures = 0

    @property
    def to_nominal(self) -> float:
        """The factor that makes samples what they would be at the nominal gain."""
        return float(10 ** ((self.nominal_db - self.db) / 20))

    def limited_db(self, wanted_db: float, lowest_db: int) -> int:
        """The gain that may be set in place of the wanted one."""
        return self.db if self.is_fixed else min(max(math.floor(wanted_db), lowest_db), self.nominal_db)

    @property
    def has_room_to_rise(self) -> bool:
        """A burst, or a UE's pass by the source, must not cost gain for good."""
        return self._quiet_captures == QUIET_CAPTURES

    def record_headroom(self, headroom_db: float) -> None:
        """Count the captures in a row that are far from clipping."""
        quiet = headroom_db > QUIET_HEADROOM_DB
        self._quiet_captures = self._quiet_captures % QUIET_CAPTURES + 1 if quiet else 0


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
