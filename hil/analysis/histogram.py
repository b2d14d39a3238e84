"""Counts on a fixed grid, so that distributions add up over trials in bounded memory."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np

from hil.drivers.arms import Floats, Integers

_BINS_PER_DB = 10
_LIMIT_DB = 500


@dataclass
class Histogram:
    """Of values on a log scale such as dB, each rounded to a tenth."""

    first: int = 0
    counts: Integers = field(default_factory=lambda: np.zeros(0, np.int64))

    @classmethod
    def of(cls, values_db: Floats) -> Self:
        """Count the values that are not NaN."""
        known_db = values_db[~np.isnan(values_db)].clip(-_LIMIT_DB, _LIMIT_DB)
        if not len(known_db):
            return cls()
        bins = np.rint(known_db * _BINS_PER_DB).astype(np.int64)
        first = int(bins.min())
        return cls(first, np.bincount(bins - first))

    def add(self, other: "Histogram") -> None:
        """Add another's counts, widening the grid as needed."""
        if not len(other.counts):
            return
        start = other.first - self.first if len(self.counts) else 0
        before, after = max(-start, 0), max(start + len(other.counts) - len(self.counts), 0)
        if before or after:
            self.first, self.counts = other.first - start - before, np.pad(self.counts, (before, after))
        self.counts[start + before :][: len(other.counts)] += other.counts

    def cdf(self) -> tuple[Floats, Floats]:
        """Each value that occurred, and the share of values up to it."""
        filled = np.flatnonzero(self.counts)
        return (self.first + filled) / _BINS_PER_DB, self.counts.cumsum()[filled] / self.counts.sum()

    def quantile(self, share: float) -> float:
        """The lowest value with this share of values at or below it; NaN if empty."""
        values_db, shares = self.cdf()
        return float(values_db[np.searchsorted(shares, share)]) if len(shares) else np.nan
