"""Learns level, amplitude, noise and lengthscale by marginal likelihood, a little in each step."""

import math
from collections import deque
from typing import NamedTuple

import numpy as np

from hil.policies.compiled import compiled
from hil.policies.gp import factor
from hil.policies.gp.covariance import Covariance, Rungs
from hil.policies.gp.readings import COUNT, SQUARES, TOTAL, Readings
from hil.policies.spaces import Floats, Integers

# Weak priors, each worth a few readings. They keep a run of similar readings from collapsing the amplitude.
PRIOR_AMPLITUDE_DB, PRIOR_AMPLITUDE_READINGS = 8.0, 6.0
PRIOR_NOISE_DB, PRIOR_NOISE_READINGS = 1.0, 1.0
PRIOR_LEVEL_READINGS = 0.2  # about the mean reading, for when the sites are too close together to tell
PRIOR_RUNGS = 1.5  # standard deviation of a lengthscale about the first rung
MIN_NOISE_DB = 0.1

NOISE_RATIOS = [2.0**power for power in range(-14, 3)]
# With the noise fixed, the ratio sets the amplitude, which must reach a lobe's height even from 0.001 dB of noise.
FIXED_NOISE_RATIOS = [2.0**power for power in range(-26, 3)]
BATCH_SITES = 40
FRESH_BATCHES = 4
REMEMBERED_SITES = 80
REMEMBERED_BATCHES = 24
MAX_REPEATS = 40  # counted in one batch, so that a settled arm does not outvote the rest
# A new shape must gain this much log likelihood to be worth a rebuild, and more as that grows dearer.
MIN_GAIN, SITES_PER_GAIN = 0.5, 70
MIN_REST = 30  # readings between rounds once a run is under way, and one more for each site


class Shape(NamedTuple):
    """The settings that a posterior must be rebuilt for. The noise ratio is (noise / amplitude)^2."""

    rungs: Rungs
    noise_ratio: float


class Fit(NamedTuple):
    shape: Shape
    level_db: float
    amplitude_db: float


class Known(NamedTuple):
    """Settings that are not to be learned."""

    level_db: float | None
    amplitude_db: float | None
    noise_db: float | None


@compiled("floats2 ints")
def _survey(sums: Floats, slots: Integers) -> tuple[float, float, float]:
    """Move the most-read site to the front. Returns the repeats, their mean squared scatter, and the mean."""
    count = total = scatter = 0.0
    for i in range(len(slots)):
        site = sums[slots[i]]
        count += site[COUNT]
        total += site[TOTAL]
        scatter += max(site[SQUARES] - site[TOTAL] ** 2 / site[COUNT], 0.0)
        if site[COUNT] > sums[slots[0], COUNT]:
            slots[0], slots[i] = slots[i], slots[0]
    repeats = count - len(slots)
    return repeats, scatter / max(repeats, 1.0), total / count


class Batch:
    """A few sites, frozen. Batches count as independent draws of the same GP."""

    def __init__(self, points: Integers, sums: Floats, slots: Integers, has_forgotten: bool) -> None:
        repeats, mean_scatter, self.mean_db = _survey(sums, slots)
        self.repeats = min(repeats, MAX_REPEATS)
        self.scatter = self.repeats * (mean_scatter + MIN_NOISE_DB**2)
        self.points, self.sums = points.take(slots, axis=0), sums.take(slots, axis=0)
        # Once a window has slid, its favourite arm is there because forgotten readings were high. Conditioning on
        # that arm keeps it from dragging the level up to the peak.
        self.given = int(has_forgotten)
        self.sites = len(slots) - self.given
        self.grams: dict[Rungs, Floats] = {}
        self.terms: dict[Shape, tuple[float, ...]] = {}


class Learner:
    """Hill-climbs over shapes in rounds; level and amplitude have closed forms for each shape.

    A round scores the present shape and its neighbours on the newest sites, and on batches kept from earlier
    windows, since one short window says little. Work is counted in operations, never timed, so runs repeat: each
    piece of it returns its rough cost in microseconds.
    """

    def __init__(self, covariance: Covariance, readings: Readings, known: Known) -> None:
        self.known = known
        self._covariance = covariance
        self._readings = readings
        self._coordinates = readings.points.shape[1]
        self._remembered: deque[Batch] = deque(maxlen=REMEMBERED_BATCHES)
        self._remembered_at = 0
        self._remembering = False
        self._frozen = (readings.points, readings.sums, False)
        self._uncut: list[Integers] = []
        self._batches: list[Batch] = []
        self._waiting: list[Shape] = []
        self._scores: list[tuple[float, Fit]] = []
        self._next_round = 0
        self._work = np.zeros((BATCH_SITES + 3, BATCH_SITES))

        amplitude_db, noise_db = known.amplitude_db or PRIOR_AMPLITUDE_DB, known.noise_db or PRIOR_NOISE_DB
        ratio = (noise_db / amplitude_db) ** 2
        self._ratios = NOISE_RATIOS
        if known.noise_db:
            self._ratios = [ratio] if known.amplitude_db else FIXED_NOISE_RATIOS
        ratio = min(self._ratios, key=lambda other: abs(math.log(other / ratio)))
        shape = Shape(covariance.first_rungs, ratio)
        self.first_fit = Fit(shape, 0.0, self._known_amplitude_db(shape) or amplitude_db)
        self._idle = known.level_db is not None and not self._neighbours(shape)

    def advance(self, shape: Shape, budget: float) -> Fit | None:
        """Spend about `budget` microseconds. At the end of a round, returns the fit to use next."""
        if self._idle or self._readings.added < self._next_round:
            return None
        while budget > 0:
            if self._uncut:
                budget -= self._cut_batch()
            elif self._waiting:
                budget -= self._consider(self._waiting[-1])
            elif self._scores:
                return self._end_round()
            else:
                budget -= self._begin_round(shape)
        return None

    def _begin_round(self, shape: Shape) -> float:
        readings = self._readings
        slots = np.fromiter(readings.slots.values(), np.int64)[-BATCH_SITES * FRESH_BATCHES :]
        size = math.ceil(len(slots) / math.ceil(len(slots) / BATCH_SITES))
        self._uncut = [slots[start : start + size] for start in range(0, len(slots), size)]
        self._frozen = (readings.points.copy(), readings.sums.copy(), readings.has_forgotten)
        self._batches = list(self._remembered) if readings.has_forgotten else []
        self._waiting = [*self._neighbours(shape), shape]
        self._remembering = bool(
            readings.window and readings.added >= self._remembered_at + 0.75 * readings.window
        )
        if self._remembering:
            self._remembered_at = readings.added
        return 20

    def _cut_batch(self) -> float:
        points, sums, has_forgotten = self._frozen
        batch = Batch(points, sums, self._uncut.pop(0), has_forgotten)
        self._batches.insert(0, batch)
        if self._remembering and batch.sites > 1:
            kept = self._remembered
            kept.append(batch)
            while sum(other.sites for other in kept) - kept[0].sites >= REMEMBERED_SITES:
                kept.popleft()
        return 8

    def _consider(self, shape: Shape) -> float:
        for batch in self._batches:
            if shape not in batch.terms:
                return self._evaluate(batch, shape)
        self._scores.append(self._score(self._waiting.pop()))
        return 6 + len(self._batches) / 4

    def _end_round(self) -> Fit:
        sites = min(len(self._readings.slots), 200)
        self._next_round = self._readings.added + min(self._readings.added // 8, MIN_REST + sites)
        (present_score, present), (best_score, best) = self._scores[0], max(self._scores)
        self._scores, self._batches = [], []
        return best if best_score > present_score + MIN_GAIN + (sites / SITES_PER_GAIN) ** 2 else present

    def _neighbours(self, shape: Shape) -> list[Shape]:
        place = self._ratios.index(shape.noise_ratio)
        places = [place + step for step in (-3, -1, 1, 3) if 0 <= place + step < len(self._ratios)]
        shapes = [Shape(shape.rungs, self._ratios[other]) for other in places]
        for part, rung in enumerate(shape.rungs):
            for step in (-1, 1):
                if 0 <= rung + step < len(self._covariance.parts[part].lengthscales):
                    rungs = (*shape.rungs[:part], rung + step, *shape.rungs[part + 1 :])
                    # A longer lengthscale goes with a larger amplitude, and so with a lower noise ratio.
                    ridge = [other for other in (place, place - step) if 0 <= other < len(self._ratios)]
                    shapes += [Shape(rungs, self._ratios[other]) for other in ridge]
        return shapes

    def _evaluate(self, batch: Batch, shape: Shape) -> float:
        """Do the next piece of work towards the batch's likelihood terms for a shape."""
        pairs = len(batch.points) ** 2
        if shape.rungs not in batch.grams:
            batch.grams[shape.rungs] = self._covariance.gram(shape.rungs, batch.points)
            return 6 + pairs * (10 + self._coordinates) / 3000
        terms = factor.likelihood_terms(
            batch.grams[shape.rungs], batch.sums, shape.noise_ratio, batch.given, self._work
        )
        batch.terms[shape] = (*terms, batch.sites, batch.repeats, batch.scatter)
        return 3 + pairs / 200

    def _known_amplitude_db(self, shape: Shape) -> float | None:
        _, amplitude_db, noise_db = self.known
        return amplitude_db or (noise_db and noise_db / math.sqrt(shape.noise_ratio))

    def _score(self, shape: Shape) -> tuple[float, Fit]:
        """The log of likelihood times prior, at the best level and amplitude for this shape."""
        totals = map(sum, zip(*[batch.terms[shape] for batch in self._batches], strict=True))
        one_one, one_mean, mean_mean, log_det, sites, repeats, scatter = totals
        level_db, anchor_db = self.known.level_db, self._batches[0].mean_db
        if level_db is None:
            level_db = (one_mean + PRIOR_LEVEL_READINGS * anchor_db) / (one_one + PRIOR_LEVEL_READINGS)
        squares = mean_mean - 2 * level_db * one_mean + level_db**2 * one_one
        squares += PRIOR_LEVEL_READINGS * (level_db - anchor_db) ** 2
        squares += PRIOR_AMPLITUDE_READINGS * PRIOR_AMPLITUDE_DB**2
        squares += (scatter + PRIOR_NOISE_READINGS * PRIOR_NOISE_DB**2) / shape.noise_ratio
        noise_readings = repeats + PRIOR_NOISE_READINGS
        count = sites + PRIOR_AMPLITUDE_READINGS + noise_readings
        amplitude_db = self._known_amplitude_db(shape) or math.sqrt(squares / count)
        misfit = squares / amplitude_db**2 + 2 * count * math.log(amplitude_db)
        misfit += log_det + noise_readings * math.log(shape.noise_ratio)
        for rung, first in zip(shape.rungs, self._covariance.first_rungs, strict=True):
            misfit += ((rung - first) / PRIOR_RUNGS) ** 2
        return -misfit / 2, Fit(shape, level_db, amplitude_db)
