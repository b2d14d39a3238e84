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
        known_db = values_db[~np.isnan(values_db)].clip(-_LIMIT_DB, _LIMIT_DB)
        if not len(known_db):
            return cls()
        bins = np.rint(known_db * _BINS_PER_DB).astype(np.int64)
        first = int(bins.min())
        return cls(first, np.bincount(bins - first))

    def add(self, other: "Histogram") -> None:
        start = other.first - self.first
        if start >= 0 and start + len(other.counts) <= len(self.counts):
            self.counts[start : start + len(other.counts)] += other.counts
            return
        parts = [part for part in (self, other) if len(part.counts)]
        first = min((part.first for part in parts), default=0)
        counts = np.zeros(max((part.first + len(part.counts) for part in parts), default=0) - first, np.int64)
        for part in parts:
            counts[part.first - first :][: len(part.counts)] += part.counts
        self.first, self.counts = first, counts

    def cdf(self) -> tuple[Floats, Floats]:
        """Each value that occurred, and the share of values up to it."""
        filled = np.flatnonzero(self.counts)
        return (self.first + filled) / _BINS_PER_DB, self.counts.cumsum()[filled] / self.counts.sum()

    def quantile(self, share: float) -> float:
        values_db, shares = self.cdf()
        return float(values_db[np.searchsorted(shares, share)]) if len(shares) else np.nan
