"""Keeps late rewards from sending a whole run of probes into one unknown region."""

import copy
from collections import deque
from functools import reduce

import numpy as np

from hil.policies.gp.covariance import FiniteKernel
from hil.policies.gp.factor import VARIANCE
from hil.policies.gp.listed import ArmPosterior
from hil.policies.gp.posterior import Deviations, Posterior
from hil.policies.spaces import Arm, FiniteSpace, Floats, Space

_MOST_AWAITED = 128
_PROBE_VARIANCE = 0.15  # of the prior's; a try that has more is a probe


class AwaitedTries:
    """The tries that are newer than every reward so far. Until some reward has come late, they count as lost.

    On a finite space each narrows its neighbours' bounds before its reward is in, much as in GP-BUCB (Desautels
    et al. 2014). A product's search has no table of bounds, so its finite parts make one probe at a time.
    """

    def __init__(self, space: Space) -> None:
        self._space = space
        self._has_finite_part = any(isinstance(part, FiniteSpace) for part in space.parts)
        self._tries: deque[tuple[int, Floats]] = deque(maxlen=_MOST_AWAITED)  # TTI and `_variance_left`
        self._probe_t: int | None = None
        self._last_t = -1
        self._rewards_come_late = False

    def tried(self, t: int, arm: Arm, posterior: Posterior) -> None:
        self._last_t = t
        if not self._rewards_come_late:
            return
        if isinstance(posterior, ArmPosterior):
            self._tries.append((t, _variance_left(arm, posterior)))
        elif self._has_finite_part and self._probe_t is None:
            _, variance = posterior.at(self._space.encode(arm), 0.0)
            self._probe_t = t if variance > _PROBE_VARIANCE else None

    def heard(self, t: int) -> None:
        if t < self._last_t:
            self._rewards_come_late = True
        while self._tries and self._tries[0][0] <= t:
            self._tries.popleft()
        if self._probe_t is not None and self._probe_t <= t:
            self._probe_t = None

    def allowed(self, exploration: Deviations) -> Deviations:
        """A product's finite parts play their best mean while a probe is awaited."""
        return exploration if self._probe_t is None else (0.0, exploration[1])

    def narrowed(self, posterior: Posterior) -> Posterior:
        """For the search alone: each arm's variance is cut by the one try that tells most about it."""
        if not self._tries:
            return posterior
        assert isinstance(posterior, ArmPosterior)
        narrowed = copy.copy(posterior)
        narrowed.moments = posterior.moments.copy()
        narrowed.moments[VARIANCE] *= reduce(np.minimum, [left for _, left in self._tries])
        return narrowed


def _variance_left(arm: int, posterior: ArmPosterior) -> Floats:
    """The share of each arm's variance that a reading of `arm` would leave, by their prior correlation."""
    (kernel,), ((rung,), noise_ratio) = posterior.covariance.parts, posterior.shape
    assert isinstance(kernel, FiniteKernel)
    correlations = np.empty(kernel.size)
    kernel.fill_row(rung, arm, correlations)
    correlations[arm] = 0.0  # the search itself narrows the arm that was tried
    variance = max(posterior.moments.item(VARIANCE, arm), 0.0)
    left: Floats = 1 - correlations**2 * (variance / (variance + noise_ratio))
    return left
