"""Model selection in `auto`: the model whose predictions have had the highest likelihood chooses the arm."""

import math
from collections.abc import Sequence

MAX_DEFICIT = 12.0  # nats behind the best model; capped so that any model can return soon after a change
_SWITCH_MARGIN = 3.0  # nats by which a model must lead before it takes over

# Every model's errors follow Student's t with 7 degrees of freedom, so that one outlier decides nothing.
T_DOF, T_PEAK_DENSITY = 7, 0.385


def log_density(error_db: float, variance: float) -> float:
    """The log of Student's t density, per dB, at a prediction error. `variance` is the squared scale, in dB²."""
    return math.log(T_PEAK_DENSITY / math.sqrt(variance)) - 4 * math.log1p(error_db**2 / (T_DOF * variance))


class ModelSelector:
    """Keeps each model's log likelihood less the best one's, in nats. Model 0 leads by `head_start` at first."""

    def __init__(self, models: int, head_start: float = 0.0) -> None:
        self.leader = 0
        self.scores = [0.0] + [-head_start] * (models - 1)

    def record(self, log_densities: Sequence[float]) -> None:
        """Add each model's log density of one reading, and change the leader if another is clearly ahead."""
        scores = [score + more for score, more in zip(self.scores, log_densities, strict=True)]
        best = max(scores)
        self.scores = [max(score - best, -MAX_DEFICIT) for score in scores]
        if self.scores[self.leader] < -_SWITCH_MARGIN:
            self.leader = scores.index(best)
