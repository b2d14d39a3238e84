"""The hypotheses of `auto`'s still lobe: the arm at which it peaks, its pattern, and the background beneath it."""

import math
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from hil.policies.spaces import FiniteSpace, Floats, Integers, Rotations

# (K, K): the distance between each pair of arms, as an index into a pattern's tables. 0 is the same arm.
Bins: TypeAlias = NDArray[np.int32]

PEAK, CURVE, PATTERN = range(3)  # the columns of `LobeHypotheses.lobes`
MEAN, SD, INVERSE_SD = range(3)  # the last axis of a curve, in dB

_BINS, _BINS_PER_OCTAVE = 256, 10  # of squared distance, down from the furthest pair of arms
_ROLL_SHARE = 0.3  # a turn about boresight changes polarisation alone, which matters less than pointing
_MAX_PEAKS = 1_600  # for each pattern; it bounds a step's cost
_NEAREST_ARMS = 48  # listed for each arm, as candidates around the best one
_MIN_GAIN = 0.85  # the linear gain that every arm must have under some hypothesis
_ODDS_OF_WEIGHTS = 70.0  # that `weights`, if given, describe the lobe better than a Gaussian does


class Background(NamedTuple):
    """Scatter and noise floor, in dB from the lobe's peak. A few strong paths fade more than Rayleigh scatter."""

    odds: float
    scatter_db: float
    floor_db: float
    fading_scale: float = 1.0
    side_lobe_share: float = 1.0


_BACKGROUNDS = (
    Background(1.0, scatter_db=-30, floor_db=-45, fading_scale=2.3, side_lobe_share=0.4),
    Background(3.0, scatter_db=-25, floor_db=-35, fading_scale=1.4),
    Background(1.0, scatter_db=-18, floor_db=-30, fading_scale=1.4),
    Background(0.8, scatter_db=-10, floor_db=-30),
    Background(0.4, scatter_db=-22, floor_db=-14),
    Background(0.7, scatter_db=-20, floor_db=-7),
)


class LobePattern(NamedTuple):
    """One form of lobe. By distance bin: its linear gain, its random side lobes, and the correlation of fades."""

    table: int
    odds: float
    gains: Floats
    side_lobes: Floats | float
    correlations: Floats


def coordinates(space: FiniteSpace) -> Floats | None:
    """(K, factors, D), in which each factor lies on a sphere and distance says how alike two arms are."""
    if not isinstance(space, Rotations):
        return space.embedding()
    x, y, z, w = space.points.T
    boresight = np.c_[1 - 2 * (y * y + z * z), 2 * (x * y + z * w), 2 * (x * z - y * w)]
    upward = np.c_[2 * (x * z + y * w), 2 * (y * z - x * w), 1 - 2 * (x * x + y * y)]
    return np.stack([boresight, _ROLL_SHARE * upward], axis=1)


def _by_weights(weights: NDArray[np.complex128]) -> tuple[Bins, LobePattern]:
    """The pattern of a path that one arm matches exactly, side lobes and all."""
    units = (weights / np.maximum(np.linalg.norm(weights, axis=1, keepdims=True), 1e-30)).astype(np.complex64)
    angles = np.arccos(np.minimum(np.abs(units @ units.conj().T), 1.0))
    gains = np.cos(np.linspace(0, np.pi / 2, _BINS)) ** 2
    bins = np.rint(angles * ((_BINS - 1) / (np.pi / 2))).astype(np.int32)
    return bins, LobePattern(1, _ODDS_OF_WEIGHTS, gains, 0.0, 0.99 * gains**1.2)


def _by_distance(offsets: NDArray[np.float32]) -> tuple[Bins, Floats, Floats]:
    """The bins, each bin's squared distance, and squared widths from the arms' spacing towards their extent."""
    lengths = (offsets**2).sum(axis=1)
    squares = lengths[:, None] + lengths - 2 * offsets @ offsets.T
    np.fill_diagonal(squares, 0.0)
    extent = max(float(squares.max()), 1e-12)
    sample = squares[:: max(1, len(squares) // 32)]
    spacing = float(np.median(np.where(sample > 1e-6 * extent, sample, extent).min(axis=1)))
    octaves = np.log2(np.maximum(squares / extent, 1e-12))
    bins = np.maximum(np.rint(octaves * _BINS_PER_OCTAVE) + _BINS - 1, 0).astype(np.int32)
    narrowest = max(0.9 * spacing, extent / 2500)
    widest = max(extent / 12, 2 * narrowest)
    widths = np.geomspace(narrowest, widest, 1 + math.ceil(math.log(widest / narrowest, 2.8)))
    return bins, extent * 2.0 ** (np.arange(1 - _BINS, 1) / _BINS_PER_OCTAVE), widths


def _gaussian(squares: Floats, odds: float) -> LobePattern:
    """`squares` are squared distances in widths. Residuals follow a Matérn kernel of that width."""
    gains, reach = np.exp(-squares), np.sqrt(5 * squares)
    matern = (1 + reach + reach**2 / 3) * np.exp(-reach)
    return LobePattern(0, odds, gains, 0.04 * (1 - gains) / (1 + squares / 6), 0.99 * matern)


def _peaks(bins: Bins, gains: Floats) -> tuple[Integers, Integers]:
    """Arms spread so that every arm is near the top of one's lobe, and how many arms each stands for."""
    peaks, nearest, owner = [0], bins[0].copy(), np.zeros(len(bins), dtype=np.int64)
    while len(peaks) < _MAX_PEAKS and gains[nearest[furthest := int(nearest.argmax())]] < _MIN_GAIN:
        owner[bins[furthest] < nearest] = len(peaks)
        np.minimum(nearest, bins[furthest], out=nearest)
        nearest[furthest] = 0
        peaks.append(furthest)
    return np.array(peaks), np.bincount(owner, minlength=len(peaks))


def _curve(pattern: LobePattern, background: Background) -> Floats:
    """By distance bin, the mean and standard deviation in dB of a Rician fade above a floor (an empirical fit)."""
    scatter = 10 ** (background.scatter_db / 10) + background.side_lobe_share * pattern.side_lobes
    floor = 10 ** (background.floor_db / 10)
    power = pattern.gains + scatter + floor
    fading_db = background.fading_scale * np.sqrt(19 * scatter * (2 * pattern.gains + 0.8 * scatter)) / power
    spread_db = np.hypot(fading_db, 0.5 - 0.4 * floor / power)
    return np.stack([10 * np.log10(power) - 2.5 * (scatter / power) ** 2, spread_db, 1 / spread_db], axis=1)


class LobeHypotheses:
    """Every lobe that is considered, with its prior probability. A curve is one pattern on one background."""

    def __init__(self, space: FiniteSpace) -> None:
        points = coordinates(space)
        if points is None:
            own_arm = (np.arange(_BINS) == 0).astype(float)
            tables = [1 - np.eye(space.size, dtype=np.int32)]
            patterns = [LobePattern(0, 1.0, own_arm, 0.0, own_arm)]
            central = np.ones(space.size)
        else:
            offsets = (points - points.mean(axis=0)).reshape(space.size, -1)
            bins, squares, widths = _by_distance(offsets.astype(np.float32))
            tables, patterns = [bins], [_gaussian(squares / width, 1 / len(widths)) for width in widths]
            self.widths = math.sqrt(widths[0]), 1.5 * math.sqrt(widths[-1])
            # A codebook is built with room to spare, so its edges are less likely than its middle.
            outlying = (offsets**2).sum(axis=1)
            central = np.exp(-0.65 * np.minimum(outlying / (outlying.mean() + 1e-12), 4))
        if space.weights is not None:
            bins, pattern = _by_weights(space.weights)
            tables.append(bins)
            patterns.append(pattern)
        first_rows = np.array([pattern.table * space.size for pattern in patterns])
        correlations = np.array([pattern.correlations for pattern in patterns])
        # How many of a pattern's lobes fit side by side.
        self.resolvable = np.array([1 / p.gains[tables[p.table][::7]].mean() for p in patterns])
        by_distance = (row.astype(np.uint8).argsort(kind="stable") for row in tables[0])
        self.nearest_arms = np.array([arms[:_NEAREST_ARMS].copy() for arms in by_distance])

        curves: list[Floats] = []
        lobes, odds = [], []
        for number, pattern in enumerate(patterns):
            peaks, counts = _peaks(tables[pattern.table], pattern.gains)
            shares = counts * central[peaks] / (counts @ central[peaks])
            for background in _BACKGROUNDS:
                lobes.append(np.c_[peaks, np.full((len(peaks), 2), (len(curves), number))])
                odds.append(shares * background.odds * pattern.odds)
                curves.append(_curve(pattern, background))
        self.lobes = np.concatenate(lobes)
        self.tables = np.concatenate(tables), first_rows, correlations, np.array(curves), self.lobes
        self.priors = np.concatenate(odds) / sum(map(np.sum, odds))
