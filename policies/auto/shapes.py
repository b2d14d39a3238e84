"""The lobes that a list of arms might show: where they peak, how wide they are and what lies beneath."""

import math
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from hil.policies.spaces import FiniteSpace, Floats, Integers, Rotations

# How far apart each pair of arms is, as an index into a family's tables. 0 is the same arm.
Codes: TypeAlias = NDArray[np.int32]

PEAK, KIND, FAMILY = range(3)  # the columns of `Shapes.lobes`
MEAN, SPREAD, PER_SPREAD = range(3)  # the last axis of `Shapes.curves`

_CODES = 256
_CODES_PER_OCTAVE = 10  # of squared distance, down from the furthest pair of arms
_ROLL_SHARE = 0.3  # a turn about boresight changes polarisation alone, which matters less than pointing
_MOST_PEAKS = 1_600
_NEAR_THE_TOP = 0.85
_ODDS_OF_WEIGHTS = 70.0  # that `weights`, if given, describe the lobe better than a bell does


class Bed(NamedTuple):
    """What lies beneath a lobe, in dB from its peak. A few strong paths are lumpier than a Rayleigh fade."""

    odds: float
    scatter_db: float
    floor_db: float
    lumpiness: float = 1.0
    skirt_share: float = 1.0


_BEDS = (
    Bed(1.0, scatter_db=-30, floor_db=-45, lumpiness=2.3, skirt_share=0.4),
    Bed(3.0, scatter_db=-25, floor_db=-35, lumpiness=1.4),
    Bed(1.0, scatter_db=-18, floor_db=-30, lumpiness=1.4),
    Bed(0.8, scatter_db=-10, floor_db=-30),
    Bed(0.4, scatter_db=-22, floor_db=-14),
    Bed(0.7, scatter_db=-20, floor_db=-7),
)


class Family(NamedTuple):
    """One form of lobe. By code: its gain, the side lobes that it leaves to chance, and how alike arms fade."""

    table: int
    odds: float
    gains: Floats
    skirt: Floats | float
    correlations: Floats


def coordinates(space: FiniteSpace) -> Floats | None:
    """(K, factors, D), in which each factor lies on a sphere and distance says how alike two arms are."""
    if not isinstance(space, Rotations):
        return space.embedding()
    x, y, z, w = space.points.T
    boresight = np.c_[1 - 2 * (y * y + z * z), 2 * (x * y + z * w), 2 * (x * z - y * w)]
    upward = np.c_[2 * (x * z + y * w), 2 * (y * z - x * w), 1 - 2 * (x * x + y * y)]
    return np.stack([boresight, _ROLL_SHARE * upward], axis=1)


def _by_weights(weights: NDArray[np.complex128]) -> tuple[Codes, Family]:
    """The pattern of a path that one arm matches exactly, side lobes and all."""
    units = (weights / np.maximum(np.linalg.norm(weights, axis=1, keepdims=True), 1e-30)).astype(np.complex64)
    angles = np.arccos(np.minimum(np.abs(units @ units.conj().T), 1.0))
    gains = np.cos(np.linspace(0, np.pi / 2, _CODES)) ** 2
    codes = np.rint(angles * ((_CODES - 1) / (np.pi / 2))).astype(np.int32)
    return codes, Family(1, _ODDS_OF_WEIGHTS, gains, 0.0, 0.99 * gains**1.2)


def _by_distance(offsets: NDArray[np.float32]) -> tuple[Codes, Floats, Floats]:
    """The codes, each code's squared distance, and squared widths from the arms' spacing towards their extent."""
    lengths = (offsets**2).sum(axis=1)
    squares = lengths[:, None] + lengths - 2 * offsets @ offsets.T
    np.fill_diagonal(squares, 0.0)
    extent = max(float(squares.max()), 1e-12)
    sample = squares[:: max(1, len(squares) // 32)]
    spacing = float(np.median(np.where(sample > 1e-6 * extent, sample, extent).min(axis=1)))
    octaves = np.log2(np.maximum(squares / extent, 1e-12))
    codes = np.maximum(np.rint(octaves * _CODES_PER_OCTAVE) + _CODES - 1, 0).astype(np.int32)
    narrowest = max(0.9 * spacing, extent / 2500)
    widest = max(extent / 12, 2 * narrowest)
    widths = np.geomspace(narrowest, widest, 1 + math.ceil(math.log(widest / narrowest, 2.8)))
    return codes, extent * 2.0 ** (np.arange(1 - _CODES, 1) / _CODES_PER_OCTAVE), widths


def _bell(squares: Floats, odds: float) -> Family:
    """`squares` are squared distances in widths. Residuals follow a Matérn kernel of that width."""
    gains, reach = np.exp(-squares), np.sqrt(5 * squares)
    matern = (1 + reach + reach**2 / 3) * np.exp(-reach)
    return Family(0, odds, gains, 0.04 * (1 - gains) / (1 + squares / 6), 0.99 * matern)


def _peaks(codes: Codes, gains: Floats) -> tuple[Integers, Integers]:
    """Arms spread so that every arm is near the top of one's lobe, and how many arms each stands for."""
    peaks, nearest, owner = [0], codes[0].copy(), np.zeros(len(codes), dtype=np.int64)
    while len(peaks) < _MOST_PEAKS and gains[nearest[furthest := int(nearest.argmax())]] < _NEAR_THE_TOP:
        owner[codes[furthest] < nearest] = len(peaks)
        np.minimum(nearest, codes[furthest], out=nearest)
        nearest[furthest] = 0
        peaks.append(furthest)
    return np.array(peaks), np.bincount(owner, minlength=len(peaks))


def _curve(family: Family, bed: Bed) -> Floats:
    """By code, the mean and spread in dB of a Rician fade above a floor."""
    scatter, floor = 10 ** (bed.scatter_db / 10) + bed.skirt_share * family.skirt, 10 ** (bed.floor_db / 10)
    power = family.gains + scatter + floor
    fading_db = bed.lumpiness * np.sqrt(19 * scatter * (2 * family.gains + 0.8 * scatter)) / power
    spread_db = np.hypot(fading_db, 0.5 - 0.4 * floor / power)
    return np.stack([10 * np.log10(power) - 2.5 * (scatter / power) ** 2, spread_db, 1 / spread_db], axis=1)


class Shapes:
    """Every lobe that is considered, as a peak and a kind. A kind is a family on a bed."""

    def __init__(self, space: FiniteSpace) -> None:
        points = coordinates(space)
        if points is None:
            alone = (np.arange(_CODES) == 0).astype(float)
            tables, families = [1 - np.eye(space.size, dtype=np.int32)], [Family(0, 1.0, alone, 0.0, alone)]
            central = np.ones(space.size)
        else:
            offsets = (points - points.mean(axis=0)).reshape(space.size, -1)
            codes, by_code, widths = _by_distance(offsets.astype(np.float32))
            tables, families = [codes], [_bell(by_code / width, 1 / len(widths)) for width in widths]
            self.widths = math.sqrt(widths[0]), 1.5 * math.sqrt(widths[-1])
            # A codebook is built with room to spare, so its edges are less likely than its middle.
            outlying = (offsets**2).sum(axis=1)
            central = np.exp(-0.65 * np.minimum(outlying / (outlying.mean() + 1e-12), 4))
        if space.weights is not None:
            codes, family = _by_weights(space.weights)
            tables.append(codes)
            families.append(family)
        self.codes = np.concatenate(tables)
        self.first_rows = np.array([family.table * space.size for family in families])
        self.correlations = np.array([family.correlations for family in families])
        # How many of a family's lobes fit side by side.
        self.room = np.array([1 / family.gains[tables[family.table][::7]].mean() for family in families])
        self.around = np.array([row.astype(np.uint8).argsort(kind="stable")[:48].copy() for row in tables[0]])

        curves: list[Floats] = []
        lobes, odds = [], []
        for number, family in enumerate(families):
            peaks, counts = _peaks(tables[family.table], family.gains)
            shares = counts * central[peaks] / (counts @ central[peaks])
            for bed in _BEDS:
                lobes.append(np.c_[peaks, np.full((len(peaks), 2), (len(curves), number))])
                odds.append(shares * bed.odds * family.odds)
                curves.append(_curve(family, bed))
        self.curves, self.lobes = np.array(curves), np.concatenate(lobes)
        self.priors = np.concatenate(odds) / sum(map(np.sum, odds))
