"""The one rule of `auto`: of a few models, the one that has been predicting the readings best chooses."""

import math
from collections.abc import Sequence

DB_PER_NEPER = 20 / math.log(10)
FURTHEST_BEHIND = 12.0  # nats; so that any model can come back soon after the channel changes
_LEAD_TO_TAKE_OVER = 3.0

# Every model's errors follow Student's t with 7 degrees of freedom, so that no one reading settles anything.
FREEDOM, DENSITY_AT_ZERO = 7, 0.385


def log_density(error_db: float, variance: float) -> float:
    return math.log(DENSITY_AT_ZERO / math.sqrt(variance)) - 4 * math.log1p(
        error_db**2 / (FREEDOM * variance)
    )


class Contest:
    """Each model's log likelihood, less the best one's. The first model leads by `head_start` at first."""

    def __init__(self, models: int, head_start: float = 0.0) -> None:
        self.leader = 0
        self.scores = [0.0] + [-head_start] * (models - 1)

    def record(self, log_densities: Sequence[float]) -> None:
        scores = [score + more for score, more in zip(self.scores, log_densities, strict=True)]
        best = max(scores)
        self.scores = [max(score - best, -FURTHEST_BEHIND) for score in scores]
        if self.scores[self.leader] < -_LEAD_TO_TAKE_OVER:
            self.leader = scores.index(best)
