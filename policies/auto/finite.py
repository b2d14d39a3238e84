"""`auto` on a space whose arms can be listed: it selects among a still lobe, a moving lobe and a smooth GP."""

import math

import numpy as np

from hil.policies.auto.arm_model import ArmModel, PendingArms
from hil.policies.auto.drifting_arms import DriftingArms
from hil.policies.auto.lobe_hypotheses import LobeHypotheses, coordinates
from hil.policies.auto.moving_lobe import MovingLobe
from hil.policies.auto.selection import MAX_DEFICIT, ModelSelector, log_density
from hil.policies.auto.still_lobe import StillLobe
from hil.policies.base import Context
from hil.policies.gp.ucb import GpUcb
from hil.policies.spaces import Arm, Codebook, DiscreteTorus, FiniteSpace, Integers, Rotations, Sphere, Torus

_MAX_ARMS = 2_560  # the tables grow with its square
_MAX_TRAILING = 20  # readings for which the still lobe may be far behind before it is paused
_FIRST_PAUSE = 100  # readings; each further pause is twice as long
_SMOOTH_PENALTY = 0.07  # nats a reading: where the GP predicts only as well as a lobe, it chooses worse


def _patterns(space: DiscreteTorus) -> Torus:
    """A small surface's patterns as arms. The direct path is one more element, with a weight of 1."""
    levels = np.array([space.arm_at(index) for index in range(space.size)])
    return Torus(2 * np.pi * levels / space.levels, np.c_[np.ones(space.size), space.states[levels]])


def _thinned(space: FiniteSpace) -> tuple[FiniteSpace, Integers]:
    """At most _MAX_ARMS of the arms, and their indices. The golden ratio spreads them evenly over any grid."""
    if space.size <= _MAX_ARMS:
        return space, np.arange(space.size)
    arms = np.sort(np.argsort(np.arange(space.size) * (5**0.5 - 1) / 2 % 1)[:_MAX_ARMS])
    if isinstance(space, Sphere | Torus):
        return type(space)(space.points[arms], None if space.weights is None else space.weights[arms]), arms
    return Rotations(space.points[arms]) if isinstance(space, Rotations) else Codebook(_MAX_ARMS), arms


class SmoothModel:
    """GP-UCB on the last 16 readings. It assumes only that near arms are alike, in case the physics is wrong."""

    name = "smooth"

    def __init__(self, space: FiniteSpace, seed: int) -> None:
        self._policy = GpUcb(space, seed, window=16, exploration=1.5)

    def choose(self, t: int, pending: PendingArms) -> int:
        return int(self._policy.select(t))  # it keeps its own count of pending plays

    def learn(self, t: int, arm: int, reward_db: float) -> float:
        gp = self._policy.gp
        mean_db, sd_db = gp.predict(arm)
        variance = sd_db**2 + gp.fit.amplitude_db**2 * gp.fit.params.noise_ratio
        gp.observe(t, arm, reward_db)
        return log_density(reward_db - mean_db, variance) - _SMOOTH_PENALTY


class FiniteModels:
    """Every model learns from each reading, and the leader chooses. Rewards are in dB from the first one."""

    def __init__(self, space: FiniteSpace | DiscreteTorus, seed: int) -> None:
        arms = space if isinstance(space, FiniteSpace) else space.cached("patterns", lambda: _patterns(space))
        playable, indices = _thinned(arms)
        hypotheses = space.cached("lobes", lambda: LobeHypotheses(playable))
        self._space, self._indices = space, indices.tolist()
        self._places = {index: place for place, index in enumerate(self._indices)}
        rng, points = np.random.default_rng(seed), coordinates(playable)
        self._still = StillLobe(hypotheses, rng)
        self._models: list[ArmModel] = [self._still]
        if points is None:
            self._models.append(DriftingArms(playable.size, rng))
        else:
            self._models += [MovingLobe(points, hypotheses.widths, rng), SmoothModel(playable, seed)]
        self._selector = ModelSelector(len(self._models), head_start=MAX_DEFICIT)
        self._pending = PendingArms(playable.size)
        self._trailing, self._pause_left, self._next_pause = 0, 0, _FIRST_PAUSE

    @property
    def leader(self) -> str:
        """The name of the model that chooses."""
        return self._models[self._selector.leader].name

    def select(self, t: int, context: Context = None) -> Arm:
        place = self._models[self._selector.leader].choose(t, self._pending)
        self._pending.plays[place] += 1
        return self._space.arm_at(self._indices[place])

    def update(self, t: int, arm: Arm, reward_db: float, context: Context = None) -> None:
        place = self._places.get(self._space.index(arm))
        if place is None:
            return
        self._pending.on_reward(place)
        scores = [-math.inf if self._pause_left else self._still.learn(t, place, reward_db)]
        scores += [model.learn(t, place, reward_db) for model in self._models[1:]]
        self._selector.record(scores if self._still.is_ready else [0.0] * len(scores))
        # The still lobe never forgets. Once it has clearly failed it is paused, and then starts afresh.
        if self._pause_left:
            self._pause_left -= 1
            if not self._pause_left:
                self._still.restart()
            return
        self._trailing = self._trailing + 1 if self._selector.scores[0] < 2 - MAX_DEFICIT else 0
        if self._trailing > _MAX_TRAILING:
            self._trailing, self._pause_left, self._next_pause = 0, self._next_pause, 2 * self._next_pause
