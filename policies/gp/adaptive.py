"""AdaptiveGP-v2 (Dorn, Chen and Xie 2026): a reconstruction from the four ingredients that its abstract names."""

import math
from collections import deque
from typing import Annotated, Unpack

import numpy as np
from pydantic import Field

from hil.policies.base import Context, checked_reward
from hil.policies.compiled import compiled
from hil.policies.gp.cholesky import solve_lower
from hil.policies.gp.model import GaussianProcess, check_window
from hil.policies.gp.posterior import ExplorationSds
from hil.policies.gp.ucb import GpSettings, GpUcb
from hil.policies.settings import Exploration
from hil.policies.spaces import Arm, FiniteSpace, Floats, Space

# The rules and numbers are ours, as the paper's were not available. Every count is of readings.
FINITE_WINDOWS, LOCAL_SEARCH_WINDOWS = (25, 50, 100, 200, 400), (50, 100, 150, 200)
ROUND = 25  # between two choices of window
DRIFT_READINGS, VARIANCE_READINGS = 10, 20  # that each of the two triggers averages
SETTLED_VARIANCE, LOST_VARIANCE = 0.4, 0.8  # of the prior's; a rise from one to the other resets
KEPT_READINGS, QUIET_READINGS = 10, 50  # after a reset: those kept, and those with no further reset
BOOST_READINGS = 25  # the time constant of the extra exploration after a reset

_Window = Annotated[int, Field(ge=KEPT_READINGS, le=2048)]
Windows = Annotated[list[_Window], Field(min_length=1, max_length=32)]


@compiled("floats2 floats2 float floats floats")
def _extend(upper: Floats, rows: Floats, noise_ratio: float, whitened: Floats, log_sds: Floats) -> None:
    """Add the Gram's next rows to its Cholesky factor, and whiten their rewards."""
    for row in range(len(rows)):
        i, column = row + rows.shape[1] - len(rows), rows[row]
        sd = math.sqrt(max(1 - solve_lower(upper, i, column), 0.0) + noise_ratio)
        for j in range(i):
            upper[j, i] = column[j]
            whitened[i] -= column[j] * whitened[j]
        upper[i, i], whitened[i], log_sds[i] = sd, whitened[i] / sd, math.log(sd)


class WindowEvidence:
    """The marginal likelihood of every window of a copy of the readings, worked out in equal parts over a round.

    With the newest reading first, one factor holds them all.
    """

    def __init__(self, gp: GaussianProcess, upper: Floats) -> None:
        self._covariance, self._fit, self._upper = gp.covariance, gp.fit, upper
        _, _, points, rewards_db = zip(*reversed(gp.readings.history), strict=True)
        self._points = np.array(points).reshape(len(points), -1)
        self._whitened = np.array(rewards_db) - gp.fit.level_db
        self._log_sds = np.zeros(len(points))
        self._rows = self._parts = 0

    def advance(self) -> bool:
        """Do the next part, and say whether it was the last."""
        self._parts += 1
        rows = math.ceil(len(self._points) * (self._parts / (ROUND - 1)) ** 0.4)
        gram = self._covariance.gram(self._fit.params.length_ids, self._points[:rows], self._rows)
        _extend(self._upper, gram, self._fit.params.noise_ratio, self._whitened, self._log_sds)
        self._rows = rows
        return self._parts == ROUND - 1

    def per_reading(self, window: int) -> float:
        """The mean log density, per dB, of the newest `window` readings."""
        n, variance = min(window, len(self._points)), self._fit.amplitude_db**2
        misfit = self._whitened[:n] @ self._whitened[:n] / variance + 2 * self._log_sds[:n].sum()
        return -float(misfit / n + math.log(2 * math.pi * variance)) / 2


class AdaptiveGp(GpUcb):
    """GP-UCB on whichever of `windows` has the highest marginal likelihood per reading.

    It resets when its last 10 errors lean one way by `drift_z` deviations, or when the arms that it plays have
    become unknown to it again. It then keeps 10 readings, and for a while multiplies beta by up to `1 + boost`.
    """

    def __init__(
        self,
        space: Space,
        seed: int = 0,
        windows: Windows | None = None,
        drift_z: Annotated[float, Field(gt=0)] | None = 3.5,
        boost: Exploration = 1.0,
        **shared: Unpack[GpSettings],
    ) -> None:
        default = FINITE_WINDOWS if isinstance(space, FiniteSpace) else LOCAL_SEARCH_WINDOWS
        self._windows = sorted(set(windows or default))
        check_window(space, self._windows[-1], "windows")
        super().__init__(space, seed, self._windows[-1], **shared)
        self._drift_z, self._boost = drift_z or math.inf, boost
        self._upper = np.zeros((self._windows[-1],) * 2)
        self._evidence: WindowEvidence | None = None
        self._errors: deque[float] = deque(maxlen=DRIFT_READINGS)
        self._variances: deque[float] = deque(maxlen=VARIANCE_READINGS)
        self._has_settled = False
        self._since_reset = math.inf

    def _exploration_sds(self) -> ExplorationSds:
        # The bound suits the readings in hand, which after a reset are fewer than the window.
        self._memory = max(self.gp.readings.pooled, self._windows[0])
        finite, lattice = super()._exploration_sds()
        gain = math.sqrt(1 + self._boost * math.exp(-self._since_reset / BOOST_READINGS))
        return finite * gain, lattice * gain

    def update(self, t: int, arm: Arm, reward_db: float, context: Context = None) -> None:
        mean_db, sd_db = self.gp.predict(arm)
        error_db, fit = checked_reward(reward_db) - mean_db, self.gp.fit
        if self.gp.readings.added:  # the first reading only shows the offset
            self._errors.append(error_db / math.sqrt(sd_db**2 + fit.amplitude_db**2 * fit.params.noise_ratio))
            self._variances.append((sd_db / fit.amplitude_db) ** 2)
        self.gp.observe(t, arm, reward_db)
        self._since_reset += 1
        if cause := self._reset_cause():
            self.gp.forget(KEPT_READINGS)
            self._since_reset, self._has_settled, self._evidence = 0, False, None
            self._notes |= {"reset": cause, "window": self.window}
        elif self._evidence and self._evidence.advance():
            self._choose_window(self._evidence)
        elif self.gp.readings.added % ROUND == 0:
            self._evidence = WindowEvidence(self.gp, self._upper)

    def _reset_cause(self) -> str | None:
        if min(self._since_reset, self.gp.readings.added) <= QUIET_READINGS:
            return None
        if abs(sum(self._errors)) > self._drift_z * math.sqrt(DRIFT_READINGS):
            return "drift"
        variance = sum(self._variances) / VARIANCE_READINGS
        self._has_settled |= variance < SETTLED_VARIANCE
        return "variance" if self._has_settled and variance > LOST_VARIANCE else None

    def _choose_window(self, evidence: WindowEvidence) -> None:
        likelihoods = {window: evidence.per_reading(window) for window in self._windows}
        # Windows that hold all there is tie, and the longest wins.
        self.window = max(reversed(self._windows), key=likelihoods.__getitem__)
        self.gp.resize(self.window)
        self._evidence = None
        self._notes |= {
            "window": self.window,
            "likelihoods": {str(window): round(value, 4) for window, value in likelihoods.items()},
        }
