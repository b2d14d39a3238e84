"""The models of a space whose arms can be listed: a still lobe, a moving lobe and a smooth function."""

import math

import numpy as np

from hil.policies.auto.contest import FURTHEST_BEHIND, Contest
from hil.policies.auto.drifting import DriftingArms
from hil.policies.auto.moving import MovingLobe
from hil.policies.auto.shapes import Shapes, coordinates
from hil.policies.auto.smooth import Smooth
from hil.policies.auto.still import StillLobe
from hil.policies.auto.unanswered import Unanswered
from hil.policies.spaces import Codebook, DiscreteTorus, FiniteSpace, Integers, Rotations, Sphere, Torus

_MOST_ARMS = 2_560  # the tables grow with its square
_PATIENCE = 20  # readings for which the still lobe may trail before it rests
_FIRST_REST = 100


def _thinned(space: FiniteSpace) -> tuple[FiniteSpace, Integers]:
    """At most _MOST_ARMS of the arms, and their indices. The golden ratio spreads them evenly over any grid."""
    if space.size <= _MOST_ARMS:
        return space, np.arange(space.size)
    arms = np.sort(np.argsort(np.arange(space.size) * (5**0.5 - 1) / 2 % 1)[:_MOST_ARMS])
    if isinstance(space, Sphere | Torus):
        return type(space)(space.points[arms], None if space.weights is None else space.weights[arms]), arms
    return Rotations(space.points[arms]) if isinstance(space, Rotations) else Codebook(_MOST_ARMS), arms


class ListedModels:
    def __init__(self, space: FiniteSpace, seed: int) -> None:
        few, self._arms = _thinned(space)
        if "shapes" not in space.cache:
            space.cache["shapes"] = Shapes(few)
        shapes: Shapes = space.cache["shapes"]
        self._places = {arm: place for place, arm in enumerate(self._arms.tolist())}
        rng, points = np.random.default_rng(seed), coordinates(few)
        self._still = StillLobe(shapes, rng)
        self._models: list[StillLobe | MovingLobe | Smooth | DriftingArms] = [self._still]
        if points is None:
            self._models.append(DriftingArms(few.size, rng))
        else:
            self._models += [MovingLobe(points, shapes.widths, rng), Smooth(few, seed)]
        self._contest = Contest(len(self._models), head_start=FURTHEST_BEHIND)
        self._unanswered = Unanswered(few.size)
        self._trailing, self._resting, self._next_rest = 0, 0, _FIRST_REST

    @property
    def leader(self) -> str:
        return self._models[self._contest.leader].name

    def choose(self, t: int) -> int:
        place = self._models[self._contest.leader].choose(t, self._unanswered)
        self._unanswered.tried(place)
        return int(self._arms[place])

    def learn(self, t: int, arm: int, reward_db: float) -> None:
        place = self._places.get(arm)
        if place is None:
            return
        self._unanswered.heard(place)
        scores = [-math.inf if self._resting else self._still.learn(t, place, reward_db)]
        scores += [model.learn(t, place, reward_db) for model in self._models[1:]]
        self._contest.record(scores if self._still.is_ready else [0.0] * len(scores))
        self._rest_or_restart()

    def _rest_or_restart(self) -> None:
        """The still lobe never forgets. Once it has clearly failed it starts afresh, after ever longer rests."""
        if self._resting:
            self._resting -= 1
            if not self._resting:
                self._still.restart()
            return
        self._trailing = self._trailing + 1 if self._contest.scores[0] < 2 - FURTHEST_BEHIND else 0
        if self._trailing > _PATIENCE:
            self._trailing, self._resting, self._next_rest = 0, self._next_rest, 2 * self._next_rest


class ListedPatterns:
    """A surface of so few cells that its patterns can be listed. The direct path is one more element."""

    def __init__(self, space: DiscreteTorus, seed: int) -> None:
        if "patterns" not in space.cache:
            levels = np.array([space.arm_at(index) for index in range(space.size)])
            weights = np.c_[np.ones(space.size), space.states[levels]]
            space.cache["patterns"] = Torus(2 * np.pi * levels / space.levels, weights)
        self._space, self._models = space, ListedModels(space.cache["patterns"], seed)

    @property
    def leader(self) -> str:
        return self._models.leader

    def choose(self, t: int) -> Integers:
        return np.asarray(self._space.arm_at(self._models.choose(t)))

    def learn(self, t: int, arm: Integers, reward_db: float) -> None:
        self._models.learn(t, self._space.index(arm), reward_db)
