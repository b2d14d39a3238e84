"""Keeps late rewards from sending a whole run of probes into one unknown region."""

import copy
from collections import deque
from functools import reduce

import numpy as np

from hil.policies.gp.covariance import FiniteKernel
from hil.policies.gp.factor import VARIANCE
from hil.policies.gp.listed import ArmPosterior
from hil.policies.gp.posterior import Posterior
from hil.policies.spaces import Floats

_MOST_AWAITED = 128


class AwaitedTries:
    """The tries on a finite space that are newer than every reward so far.

    Each will teach the GP about its neighbours too, so it narrows their bounds before its reward is in, much
    as in GP-BUCB (Desautels et al. 2014). Until some reward has come late, a missing one counts as lost.
    """

    def __init__(self) -> None:
        self._tries: deque[tuple[int, Floats]] = deque(maxlen=_MOST_AWAITED)  # TTI and `_variance_left`
        self._last_t = -1
        self._rewards_come_late = False

    def tried(self, t: int, arm: int, posterior: Posterior) -> None:
        self._last_t = t
        if self._rewards_come_late and isinstance(posterior, ArmPosterior):
            self._tries.append((t, _variance_left(arm, posterior)))

    def heard(self, t: int) -> None:
        if t < self._last_t:
            self._rewards_come_late = True
        while self._tries and self._tries[0][0] <= t:
            self._tries.popleft()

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
