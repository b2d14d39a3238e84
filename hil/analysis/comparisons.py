"""Every pair of policies, compared trial by trial."""

import itertools
from dataclasses import dataclass

import numpy as np

from hil.analysis.statistics import MIN_TRIALS, Moments, holm, paired_tests
from hil.analysis.study import Group, Study
from hil.drivers.arms import Floats

# A bad arm can be the very reason why a reward is missing, and the mean of the rest then flatters.
# So a finding must hold even if each reward that one policy lacks beyond the other's was a fade this deep.
MISSING_FADE_DB = 30.0


@dataclass(frozen=True)
class Comparison:
    """`a` minus `b`, in reward. What cannot be known is NaN."""

    condition: int
    a: str
    b: str
    trials: int
    diff_db: float
    ci_low_db: float
    ci_high_db: float
    p: float
    p_holm: float
    p_equivalent_holm: float
    missing_allowance_db: float  # What those fades would add to the difference.
    equivalent: bool | None
    winner: str | None
    verdict: str


def compare(study: Study) -> list[Comparison]:
    """One Holm family holds all pairs in all conditions; the equivalence tests are a second."""
    pairs = list(itertools.combinations(study.labels, 2))
    if not pairs:
        return []
    alpha, margin_db, ttis = study.analysis.alpha, study.analysis.margin_db, study.design["ttis"]
    rewards = _differences(study.finished, "reward_db")
    allowance_db = _differences(study.finished, "rewarded_steps").mean * MISSING_FADE_DB / ttis
    tests = paired_tests(rewards, alpha, margin_db)
    faded = paired_tests(
        Moments(rewards.count, rewards.mean + allowance_db, rewards.squares), alpha, margin_db
    )
    p_holm, p_equivalent = holm(tests.p_different), holm(tests.p_equivalent)

    different, within = p_holm <= alpha, p_equivalent <= alpha
    ahead = different & (faded.p_different <= alpha) & (rewards.mean * (rewards.mean + allowance_db) > 0)
    equivalent = within & (faded.p_equivalent <= alpha)
    too_few = rewards.count < MIN_TRIALS
    trials = np.repeat([len(group.trials) for group in study.finished], len(pairs))
    verdicts = np.select(
        [too_few & (trials < MIN_TRIALS), ahead, equivalent, too_few | different | within],
        ["too_few_trials", "different", "equivalent", "missing_rewards"],
        "undecided",
    )
    numbers = np.column_stack(
        [rewards.mean, tests.low, tests.high, tests.p_different, p_holm, p_equivalent, allowance_db]
    )
    comparisons = []
    for row, (condition, (a, b)) in enumerate(itertools.product(range(len(study.finished)), pairs)):
        diff_db, low_db, high_db, p, holm_p, equivalent_p, allowed_db = numbers[row].tolist()
        comparisons.append(
            Comparison(
                *(condition, a, b, int(rewards.count[row])),
                *(diff_db, low_db, high_db, p, holm_p, equivalent_p, allowed_db),
                equivalent=None if too_few[row] else bool(equivalent[row]),
                winner=(a if diff_db > 0 else b) if ahead[row] else None,
                verdict=str(verdicts[row]),
            )
        )
    return comparisons


def _differences(groups: list[Group], figure: str) -> Moments:
    parts = []
    for group in groups:
        values: Floats = np.array([sample[figure] for sample in group.samples.values()])
        parts += [Moments.of(values[first] - values[first + 1 :]) for first in range(len(values) - 1)]
    return Moments(
        *(np.concatenate([getattr(part, name) for part in parts]) for name in ("count", "mean", "squares"))
    )
