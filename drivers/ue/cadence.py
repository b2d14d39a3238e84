"""Learns a UE's rhythm from its reports' own stamps, which delivery delay does not touch."""

import collections
import itertools
import math
from collections.abc import Sequence

_REPORTS = 40
_MARGIN = 1.05
_REGULAR = 1.25
_MOST_PERIODS = 3
_LEAST_JITTER_S = 0.002


def _quantile(ordered: Sequence[float], share: float) -> float:
    """Rounds down, so that among a few values one wild one does not count."""
    return ordered[int(share * (len(ordered) - 1))]


class Cadence:
    """All times are on the UE's clock."""

    def __init__(self) -> None:
        self._ends_s: collections.deque[float] = collections.deque(maxlen=_REPORTS)
        self._windows_s: collections.deque[float] = collections.deque(maxlen=_REPORTS // 2)

    def note(self, end_s: float, window_s: float) -> None:
        self._ends_s.append(end_s)
        self._windows_s.append(window_s)

    def first_end_s(self, start_s: float) -> float | None:
        """When a window that begins after `start_s` will have ended, nine times in ten. None if unknown.

        Lost reports widen the gaps, so that on a lossy link there is time for a second one.
        """
        ends_s = sorted(set(self._ends_s))
        gaps_s = sorted(later - earlier for earlier, later in itertools.pairwise(ends_s))
        if not gaps_s:
            return None
        earliest_s = start_s + _quantile(sorted(self._windows_s), 0.8)
        short_s, usual_s, long_s = (_quantile(gaps_s, share) for share in (0.1, 0.5, 0.9))
        # A UE that reports once for each arm makes our own holds its gaps, which must not feed on themselves.
        long_s = min(long_s, _MOST_PERIODS * _quantile(gaps_s, 0.7))
        at_any_phase_s = earliest_s + _MARGIN * long_s
        if len(gaps_s) < _REPORTS // 8 or long_s > _REGULAR * short_s:
            return at_any_phase_s
        ahead = max(1.0, (earliest_s - ends_s[-1]) / usual_s + 1)
        jitter_s = _LEAST_JITTER_S + (long_s - short_s) * math.sqrt(ahead)
        periods = math.ceil((earliest_s + jitter_s - ends_s[-1]) / usual_s)
        return min(at_any_phase_s, ends_s[-1] + periods * usual_s + jitter_s)
