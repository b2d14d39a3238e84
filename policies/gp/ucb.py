"""GP-UCB (Srinivas et al. 2010) with intrinsic Matérn kernels."""

import math
from typing import Annotated, Any, Literal, TypedDict, Unpack

from pydantic import BeforeValidator, Field

from hil.policies.base import MAX_REWARD_DB, Context, NotesMixin, PolicyError
from hil.policies.gp.covariance import Covariance, KernelName
from hil.policies.gp.hyperparameters import FixedSettings
from hil.policies.gp.model import MAX_SITES, GaussianProcess, check_window
from hil.policies.gp.posterior import ExplorationSds
from hil.policies.kernels import MAX_LENGTHSCALE, MIN_LENGTHSCALE
from hil.policies.settings import Exploration, SpreadDb
from hil.policies.spaces import Arm, Codebook, FiniteSpace, Space

MAX_WINDOW = 1_000_000
LOCAL_SEARCH_WINDOW = 150  # readings, on lattices and products, where almost every reading is a new site
MIN_NOISE_TO_AMPLITUDE = 1e-4  # below it, rounding errors would outweigh the noise

Window = Annotated[
    Annotated[int, Field(ge=2, le=MAX_WINDOW)] | Literal["auto"] | None,
    BeforeValidator(lambda given: None if given in ("inf", math.inf) else given),
]
Lengthscale = Annotated[float, Field(ge=MIN_LENGTHSCALE, le=MAX_LENGTHSCALE)]
LevelDb = Annotated[float, Field(ge=-MAX_REWARD_DB, le=MAX_REWARD_DB)]


class GpSettings(TypedDict, total=False):
    """What every variant of `GpUcb` passes on to it."""

    exploration: Exploration | Literal["auto"]
    nu: float
    lengthscale: Lengthscale | list[Lengthscale | None] | None
    amplitude_db: SpreadDb | None
    noise_db: SpreadDb | None
    level_db: LevelDb | None


def default_window(space: Space) -> int | None:
    """The readings remembered by default, or None for all. Large codebooks get fewer, to bound a step's cost."""
    if not isinstance(space, FiniteSpace):
        return LOCAL_SEARCH_WINDOW
    return None if space.size <= MAX_SITES else min(max(200, 2**23 // space.size), MAX_SITES)


def _by_part(space: Space, lengthscale: float | list[float | None] | None) -> list[float | None]:
    parts = space.parts
    if not isinstance(lengthscale, list | tuple):
        if lengthscale is not None and all(isinstance(part, Codebook) for part in parts):
            raise PolicyError(f"{space!r} has no geometry, so it has no lengthscale", "lengthscale")
        return [lengthscale] * len(parts)
    if len(lengthscale) != len(parts):
        raise PolicyError(f"give one lengthscale, or one for each of the {len(parts)} parts", "lengthscale")
    return list(lengthscale)


class GpUcb(NotesMixin):
    """Plays the arm with the highest `mean + exploration * sd`. Settings that are left out are learned.

    `window` is the number of readings remembered; None remembers all. `lengthscale` is in radians, or on a
    `DiscreteTorus` in levels; a product takes one for each part. On a finite space there is also `posterior()`.
    """

    kernel: KernelName = "intrinsic"
    _gp_type: type[GaussianProcess] = GaussianProcess

    def __init__(
        self,
        space: Space,
        seed: int = 0,
        window: Window = "auto",
        exploration: Exploration | Literal["auto"] = "auto",
        nu: float = 2.5,
        lengthscale: Lengthscale | list[Lengthscale | None] | None = None,
        amplitude_db: SpreadDb | None = None,
        noise_db: SpreadDb | None = None,
        level_db: LevelDb | None = None,
    ) -> None:
        if nu not in (1.5, 2.5, math.inf):
            raise PolicyError(f"nu must be 1.5, 2.5 or inf, not {nu!r}", "nu")
        if amplitude_db and noise_db and noise_db < MIN_NOISE_TO_AMPLITUDE * amplitude_db:
            message = f"noise_db must be at least {MIN_NOISE_TO_AMPLITUDE:g} of amplitude_db"
            raise PolicyError(message, "noise_db")
        self.space = space
        self.window = default_window(space) if window == "auto" else window
        covariance = Covariance(space, nu, _by_part(space, lengthscale), self.kernel)
        check_window(space, self.window, "window")
        fixed = FixedSettings(level_db, amplitude_db, noise_db)
        self.gp = self._gp_type(space, seed, covariance, self.window, fixed)
        self._finite_arms = math.prod(part.size for part in space.parts if isinstance(part, FiniteSpace))
        self._memory = self.window or math.inf  # the readings that the default exploration counts on
        self._exploration = exploration
        self._noted_params = self.gp.fit.params
        self._notes = {}
        if isinstance(space, FiniteSpace):
            self.posterior = self.gp.mean_and_sd

    def _exploration_sds(self) -> ExplorationSds:
        """The standard deviations in the bound: those that were set, or else by an empirical rule.

        A first search must be wide, since a main lobe stands three or more deviations above the level.
        What a window forgets gets searched again, so the bound then narrows, and more so the shorter the window.
        """
        if self._exploration != "auto":
            return self._exploration, self._exploration
        readings = self.gp.readings.added
        wide = math.sqrt(math.log(self._finite_arms * (readings + 50) ** 2 / 400))
        narrow = min(max(1.5, 0.45 * math.log(self._memory)), wide)
        searching = math.exp(-((readings / (2 * self._memory)) ** 2))
        # A lattice has no side lobes to escape, and always has new directions to try.
        return narrow + (wide - narrow) * searching, 0.8 + 0.7 * searching

    def select(self, t: int, context: Context = None) -> Arm:
        return self.gp.highest_bound(self._exploration_sds(), t)

    def update(self, t: int, arm: Arm, reward_db: float, context: Context = None) -> None:
        self.gp.observe(t, arm, reward_db)

    def notes(self) -> dict[str, Any] | None:
        """Once each: a variant's resets and choices, and the settings after a change of kernel parameters."""
        if self.gp.fit.params != self._noted_params:
            self._noted_params = self.gp.fit.params
            self._notes |= self.gp.describe()
        return super().notes()


class EuclideanGpUcb(GpUcb):
    """`GpUcb` with the ordinary Matérn kernel of the surrounding space, and nothing else changed."""

    def __init__(
        self,
        space: Space,
        seed: int = 0,
        window: Window = "auto",
        kernel: Literal["euclidean", "embedding"] = "euclidean",
        **shared: Unpack[GpSettings],
    ) -> None:
        self.kernel = kernel
        super().__init__(space, seed, window, **shared)
