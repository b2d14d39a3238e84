"""Each policy's figures, as the summary gives them. What is not known is NaN."""

import collections
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from hil.analysis.alignment import Misalignment, recovery_curve
from hil.analysis.histogram import Histogram
from hil.analysis.results import ExperimentResults
from hil.analysis.statistics import Moments
from hil.analysis.trial_metrics import FIGURES, UNITS_PER_DECADE
from hil.drivers.arms import Floats
from hil.record.schema import TIMING_FIELDS

_WITH_INTERVAL = ("reward_db", "loss_db", "gap_db")
_PLAIN = (
    "outage_share",
    "outage_or_missing_share",
    "throughput",
    "duty_cycle",
    "sweep_age_ttis",
    "detected_share",
    "least_reward_db",
    "most_reward_db",
    "unmeasured_share",
    "no_gap_share",
)


def scores(results: ExperimentResults, label: str, conditions: Sequence[int]) -> dict[str, Any]:
    """Every trial weighs the same within a condition, and so does every condition that has trials."""
    groups = results.groups
    samples = [groups[condition].samples[label] for condition in conditions]
    means = Moments.of(np.array([sample.means() for sample in samples]).T).mean
    mean = dict(zip(FIGURES, means.tolist(), strict=True))

    def values(figure: str) -> Floats:
        return np.concatenate([sample[figure] for sample in samples])

    def duration_us(name: str, share: float) -> float:
        histogram = Histogram()
        for sample in samples:
            histogram.add(sample.histograms[name])
        return float(10 ** (histogram.quantile(share) / UNITS_PER_DECADE))

    result = _counts(results, label, conditions)
    if results.left_out and not results.counted_trials:  # Then this is what shows why.
        shares = [
            share for index in conditions for share in results.step_counts[index][label].detected_shares
        ]
        mean["detected_share"] = float(Moments.of(np.array(shares)).mean)
    for figure in _WITH_INTERVAL:
        result[f"mean_{figure}"] = mean[figure]
        # Conditions share their seeds, so together their trials are not independent.
        if len(samples) == 1:
            distinct = Moments.of_distinct(values(figure), samples[0].fingerprints)
            low, high = distinct.interval(results.analysis.alpha)
            result[figure.replace("_db", "_ci_db")] = None if np.isnan(low) else [float(low), float(high)]
    align_ttis = np.nan_to_num(values("align_ttis"), nan=math.inf)[~np.isnan(values("aligned"))]
    spells = sum((sample.spells for sample in samples), collections.Counter[Misalignment]())
    lengths, recovered = recovery_curve(spells)
    return result | {
        "regret_db": result["mean_loss_db"] * mean["steps"],
        **{figure: mean[figure] for figure in _PLAIN},
        "aligned_share": mean["aligned"],
        "median_align_ttis": float(np.median(align_ttis)) if len(align_ttis) else math.nan,
        "alignment_losses": spells.total() if len(align_ttis) else None,
        "median_recover_ttis": float(lengths[recovered.round(12) >= 0.5].min(initial=math.inf)),
        **{f"mean_{phase}": mean[phase] for phase in TIMING_FIELDS},
        "p99_decide_us": duration_us("decide", 0.99),
        "median_tti_ms": duration_us("period", 0.5) / 1e3,
        "p99_tti_ms": duration_us("period", 0.99) / 1e3,
    }


def _counts(results: ExperimentResults, label: str, conditions: Sequence[int]) -> dict[str, Any]:
    recorded = [results.step_counts[condition][label] for condition in conditions]
    counts = sum((each.totals for each in recorded), collections.Counter[str]())
    statuses = sum((each.statuses for each in recorded), collections.Counter[str]())
    paced = results.design["clock"] == "wall" and all(
        results.conditions[index]["tti_ms"] for index in conditions
    )
    steps = counts["steps"] or math.nan
    return {
        "steps": counts["steps"],
        "rewarded_steps": counts["rewarded_steps"],
        "missing_share": statuses.total() / steps,
        "missing": dict(sorted(statuses.items())),
        "overruns": counts["overruns"] if paced else None,
        "overrun_share": counts["overruns"] / steps if paced else math.nan,
    }
