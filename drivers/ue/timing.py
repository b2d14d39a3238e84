"""Predicts a UE's next report from the stamps of its last ones, which delivery delay does not affect."""

import collections
import itertools
import math
from collections.abc import Sequence

_REPORTS = 40  # Enough for the tenth and ninetieth percentiles of their gaps.
_MARGIN = 1.05  # On a long gap, for one that is a little longer still.
_REGULAR = 1.25  # Reports are periodic if their long gaps are within this factor of their short ones.
_MOST_PERIODS = 3  # A long gap counts as at most this many usual ones.
_LEAST_JITTER_S = 0.002  # Of a timer in the UE's operating system.


def _quantile(ordered: Sequence[float], share: float) -> float:
    """Rounds down, so that among a few values one wild one does not count."""
    return ordered[int(share * (len(ordered) - 1))]


def _long_gap_s(gaps_s: Sequence[float]) -> float:
    # If a UE reports once for each arm, its gaps are our holds. The cap stops them lengthening each other.
    return min(_quantile(gaps_s, 0.9), _MOST_PERIODS * _quantile(gaps_s, 0.7))


class ReportTiming:
    """The period and the window of a UE's reports. All times are on the UE's clock."""

    def __init__(self) -> None:
        self._ends_s: collections.deque[float] = collections.deque(maxlen=_REPORTS)
        self._windows_s: collections.deque[float] = collections.deque(maxlen=_REPORTS // 2)

    def add(self, end_s: float, window_s: float) -> None:
        """Take in a report's stamp and the length of its window."""
        self._ends_s.append(end_s)
        self._windows_s.append(window_s)

    def longest_wait_s(self) -> float | None:
        """How long a whole window takes to come at the worst phase, nine times in ten. None if unknown."""
        if not (gaps_s := self._gaps_s()):
            return None
        return _quantile(sorted(self._windows_s), 0.8) + _long_gap_s(gaps_s)

    def first_end_s(self, start_s: float, least_end_s: float) -> float | None:
        """When a window from after `start_s` to after `least_end_s` will have ended, nine times in ten.

        Lost reports widen the gaps, so that on a lossy link there is time for a second one.
        """
        if not (gaps_s := self._gaps_s()):
            return None
        last_s = max(self._ends_s)
        earliest_s = max(start_s + _quantile(sorted(self._windows_s), 0.8), least_end_s)
        short_s, usual_s, long_s = _quantile(gaps_s, 0.1), _quantile(gaps_s, 0.5), _long_gap_s(gaps_s)
        at_any_phase_s = earliest_s + _MARGIN * long_s
        if len(gaps_s) < _REPORTS // 8 or long_s > _REGULAR * short_s:
            return at_any_phase_s
        ahead = max(1.0, (earliest_s - last_s) / usual_s + 1)
        jitter_s = _LEAST_JITTER_S + (long_s - short_s) * math.sqrt(ahead)
        periods = math.ceil((earliest_s + jitter_s - last_s) / usual_s)
        return min(at_any_phase_s, last_s + periods * usual_s + jitter_s)

    def _gaps_s(self) -> list[float]:
        return sorted(later - earlier for earlier, later in itertools.pairwise(sorted(set(self._ends_s))))
