"""Keeps late rewards from sending a whole run of probes into one unknown region."""

import copy
from collections import deque
from functools import reduce

import numpy as np

from hil.policies.gp.cholesky import VARIANCE
from hil.policies.gp.covariance import FiniteKernel
from hil.policies.gp.exhaustive_search import FinitePosterior
from hil.policies.gp.posterior import ExplorationSds, GpPosterior
from hil.policies.spaces import Arm, FiniteSpace, Floats, Space

_MAX_PENDING = 128  # each adds about K to the cost of a step
_PROBE_VARIANCE = 0.15  # of the prior's; a play that has more is a probe


class PendingPlays:
    """The plays that are newer than every reward so far. Until some reward has come late, they count as lost.

    On a finite space each narrows its neighbours' bounds before its reward is in, much as in GP-BUCB (Desautels
    et al. 2014). A product's search has no table of bounds, so its finite parts make one probe at a time.
    """

    def __init__(self, space: Space) -> None:
        self._space = space
        self._has_finite_part = any(isinstance(part, FiniteSpace) for part in space.parts)
        self._plays: deque[tuple[int, Floats]] = deque(maxlen=_MAX_PENDING)  # TTI and `_variance_left`
        self._probe_t: int | None = None
        self._last_t = -1
        self._rewards_come_late = False

    def on_play(self, t: int, arm: Arm, posterior: GpPosterior) -> None:
        """Note that `arm` is played in TTI `t`."""
        self._last_t = t
        if not self._rewards_come_late:
            return
        if isinstance(posterior, FinitePosterior):
            self._plays.append((t, _variance_left(arm, posterior)))
        elif self._has_finite_part and self._probe_t is None:
            _, variance = posterior.at(self._space.encode(arm), 0.0)
            self._probe_t = t if variance > _PROBE_VARIANCE else None

    def on_reward(self, t: int) -> None:
        """Note that the reward of TTI `t` has come."""
        if t < self._last_t:
            self._rewards_come_late = True
        while self._plays and self._plays[0][0] <= t:
            self._plays.popleft()
        if self._probe_t is not None and self._probe_t <= t:
            self._probe_t = None

    def allowed(self, exploration: ExplorationSds) -> ExplorationSds:
        """A product's finite parts play their best mean while a probe is awaited."""
        return exploration if self._probe_t is None else (0.0, exploration[1])

    def narrowed(self, posterior: GpPosterior) -> GpPosterior:
        """For the search alone: each arm's variance is cut by the one play that says most about it."""
        if not self._plays:
            return posterior
        assert isinstance(posterior, FinitePosterior)
        narrowed = copy.copy(posterior)
        narrowed.moments = posterior.moments.copy()
        narrowed.moments[VARIANCE] *= reduce(np.minimum, [left for _, left in self._plays])
        return narrowed


def _variance_left(arm: int, posterior: FinitePosterior) -> Floats:
    """The share of each arm's variance that a reading of `arm` would leave, by their prior correlation."""
    (kernel,), ((length_id,), noise_ratio) = posterior.covariance.parts, posterior.params
    assert isinstance(kernel, FiniteKernel)
    correlations = np.empty(kernel.size)
    kernel.fill_row(length_id, arm, correlations)
    correlations[arm] = 0.0  # the search itself narrows the arm that was played
    variance = max(posterior.moments.item(VARIANCE, arm), 0.0)
    left: Floats = 1 - correlations**2 * (variance / (variance + noise_ratio))
    return left
