"""The sets of arms that a policy chooses from."""

import math
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeAlias, TypeVar, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats: TypeAlias = NDArray[np.float64]
Complexes: TypeAlias = NDArray[np.complex128]
Integers: TypeAlias = NDArray[np.int64]

# An int, an int64 array of levels, or a pair of arms: which one depends on the space.
Arm: TypeAlias = Any
Table = TypeVar("Table")

MAX_ARMS, MAX_ANGLES, MAX_ELEMENTS, MAX_LEVELS = 65_536, 256, 16_384, 1_024  # they bound time and memory
UNIT_TOLERANCE = 1e-3  # on the length of a unit vector, so that rounded coordinates pass


def _whole(value: Any, what: str, low: int, high: int) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        number = low - 1
    if not low <= number <= high or isinstance(value, bool):
        raise ValueError(f"{what} must be a whole number from {low} to {high:,}, not {value!r}")
    return number


def _table(values: ArrayLike, what: str, dtype: type, shape: tuple[int | str, ...]) -> NDArray[Any]:
    """A finite, read-only copy. A letter in `shape` stands for any length above 0."""
    wanted = f"{what} must be numbers of shape ({', '.join(map(str, shape))})"
    try:
        table: NDArray[Any] = np.asarray(values).astype(dtype, order="C", casting="same_kind")
    except (TypeError, ValueError):
        raise ValueError(f"{wanted}, all {'real' if dtype is float else 'real or complex'}") from None
    fits = all(
        have > 0 if isinstance(n, str) else have == n for have, n in zip(table.shape, shape, strict=False)
    )
    if table.ndim != len(shape) or not fits:
        raise ValueError(f"{wanted}, not {table.shape}")
    if not np.isfinite(table).all():
        raise ValueError(f"{what} must be finite, but row {np.argwhere(~np.isfinite(table))[0, 0]} is not")
    table.flags.writeable = False
    return table


def _unit_rows(values: ArrayLike, what: str, width: int) -> Floats:
    rows = _table(values, what, float, ("K", width))
    lengths = np.linalg.norm(rows, axis=1)
    worst = int(np.argmax(np.abs(lengths - 1)))
    if abs(lengths[worst] - 1) > UNIT_TOLERANCE:
        raise ValueError(f"{what} must have length 1, but row {worst} has length {lengths[worst]:.4g}")
    return _table(rows / lengths[:, None], what, float, ("K", width))


class Space(ABC):
    """A set of arms. Inside a policy an arm is a point: one integer below each of `radices`."""

    def __init__(self, radices: Sequence[int]) -> None:
        self.radices: Integers = np.array(radices, dtype=np.int64)
        self.size: int = math.prod(radices)
        self._cache: dict[Hashable, Any] = {}

    def cached(self, key: Hashable, build: Callable[[], Table]) -> Table:
        """A table that is built once, shared by the policies on this space, and never changed."""
        if key not in self._cache:
            self._cache[key] = build()
        return cast(Table, self._cache[key])

    @property
    def parts(self) -> tuple["Space", ...]:
        """The spaces that this one is a product of, in order, or itself alone."""
        return (self,)

    @abstractmethod
    def encode(self, arm: Arm) -> Integers:
        """The arm as a new point. Raises ValueError if it is not an arm of this space."""

    @abstractmethod
    def decode(self, point: Integers) -> Arm:
        """The point as a new arm."""

    def index(self, arm: Arm) -> int:
        """The arm's place among all arms, the last coordinate running fastest."""
        index = 0
        for value, radix in zip(self.encode(arm).tolist(), self.radices.tolist(), strict=True):
            index = index * radix + value
        return index

    def arm_at(self, index: int) -> Arm:
        """The arm at a place from 0 to `size` - 1: the inverse of `index`."""
        point = np.zeros_like(self.radices)
        for place in reversed(range(len(point))):
            index, point[place] = divmod(index, int(self.radices[place]))
        return self.decode(point)


class FiniteSpace(Space):
    """Arms 0 to `size` - 1."""

    def __init__(self, size: int, weights: ArrayLike | None = None) -> None:
        super().__init__([_whole(size, "the number of arms", 1, MAX_ARMS)])
        self.weights: Complexes | None = None
        if weights is not None:
            self.weights = _table(weights, "weights", complex, (self.size, "N"))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.size} arms)"

    def embedding(self) -> Floats | None:
        """(K, factors, D) coordinates in which an angle t on a factor is a chord of 2 sin(t/2)."""
        return None

    def index(self, arm: Arm) -> int:
        return _whole(arm, "an arm", 0, self.size - 1)

    def arm_at(self, index: int) -> int:
        return index

    def encode(self, arm: Arm) -> Integers:
        return np.array([self.index(arm)], dtype=np.int64)

    def decode(self, point: Integers) -> int:
        return int(point[0])


class Codebook(FiniteSpace):
    """Arms with no known geometry."""

    def __init__(self, size: int) -> None:
        super().__init__(size)


class Sphere(FiniteSpace):
    """Directions: (K, 3) unit vectors; x is boresight, y left, z up. Arm k nominally receives `weights[k] @ h`."""

    def __init__(self, points: ArrayLike, weights: ArrayLike | None = None) -> None:
        self.points = _unit_rows(points, "a Sphere's points", 3)
        super().__init__(len(self.points), weights)

    def embedding(self) -> Floats:
        return self.points[:, None, :]


class Torus(FiniteSpace):
    """Phase combinations: (K, n) angles in radians. Arm k nominally receives `weights[k] @ h`."""

    def __init__(self, points: ArrayLike, weights: ArrayLike | None = None) -> None:
        self.points: Floats = _table(points, "a Torus's points", float, ("K", "n"))
        _whole(self.points.shape[1], "the number of angles", 1, MAX_ANGLES)
        super().__init__(len(self.points), weights)

    def embedding(self) -> Floats:
        return np.stack([np.cos(self.points), np.sin(self.points)], axis=-1)


class Rotations(FiniteSpace):
    """Orientations: (K, 4) unit quaternions x, y, z, w. q and -q are the same rotation."""

    def __init__(self, points: ArrayLike) -> None:
        self.points = _unit_rows(points, "the quaternions of Rotations", 4)
        super().__init__(len(self.points))

    def embedding(self) -> Floats:
        outer = self.points[:, :, None] * self.points[:, None, :]
        return math.sqrt(2) * outer.reshape(self.size, 1, 16)


class DiscreteTorus(Space):
    """A level for each element, (Z_B)^M.

    `positions` is (M, 3), in wavelengths. `states` is each level's complex reflection, by default evenly
    spaced phases.
    """

    def __init__(
        self, elements: int, levels: int, positions: ArrayLike | None = None, states: ArrayLike | None = None
    ) -> None:
        self.elements = _whole(elements, "elements", 1, MAX_ELEMENTS)
        self.levels = _whole(levels, "levels", 2, MAX_LEVELS)
        self.positions: Floats | None = None
        if positions is not None:
            self.positions = _table(positions, "positions", float, (self.elements, 3))
        if states is None:
            states = np.exp(2j * np.pi * np.arange(self.levels) / self.levels)
        self.states: Complexes = _table(states, "states", complex, (self.levels,))
        super().__init__([self.levels] * self.elements)

    def __repr__(self) -> str:
        return f"DiscreteTorus({self.elements} elements, {self.levels} levels)"

    def encode(self, arm: Arm) -> Integers:
        levels = np.asarray(arm)
        if levels.shape != (self.elements,) or levels.dtype.kind not in "iu":
            raise ValueError(
                f"an arm must be {self.elements} whole numbers, not {levels.dtype} of shape {levels.shape}"
            )
        if levels.min() < 0 or levels.max() >= self.levels:
            raise ValueError(
                f"an arm's levels must be from 0 to {self.levels - 1}, not {levels.min()} to {levels.max()}"
            )
        return levels.astype(np.int64)

    def decode(self, point: Integers) -> Integers:
        return point.copy()


class Product(Space):
    """Pairs of arms, such as a beam and a surface pattern."""

    def __init__(self, first: Space, second: Space) -> None:
        for part in (first, second):
            if not isinstance(part, Space):
                raise ValueError(f"a Product is made of two spaces, not of a {type(part).__name__}")
        self.first, self.second = first, second
        super().__init__(first.radices.tolist() + second.radices.tolist())

    def __repr__(self) -> str:
        return f"Product({self.first!r}, {self.second!r})"

    @property
    def parts(self) -> tuple[Space, ...]:
        return self.first.parts + self.second.parts

    def encode(self, arm: Arm) -> Integers:
        if not isinstance(arm, tuple | list | np.ndarray) or not getattr(arm, "ndim", 1) or len(arm) != 2:
            raise ValueError(f"an arm of {self!r} must be a pair, not {arm!r}")
        return np.concatenate([self.first.encode(arm[0]), self.second.encode(arm[1])])

    def decode(self, point: Integers) -> tuple[Arm, Arm]:
        split = len(self.first.radices)
        return self.first.decode(point[:split]), self.second.decode(point[split:])


def can_be_listed(space: Space) -> bool:
    """Whether the space is small enough for a policy to keep a number for each arm."""
    return space.size <= MAX_ARMS
