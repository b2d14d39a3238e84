"""Reduces a trial to a small digest for each policy. Summary and report are made from digests alone."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from hil.analysis.absence import Reception
from hil.analysis.alignment import alignment
from hil.analysis.blocks import Block, read_blocks
from hil.analysis.histogram import Histogram
from hil.analysis.statistics import ratio
from hil.analysis.sweeps import Sweep, latest, outplayed, recent_sweeps, scored
from hil.analysis.trial_steps import BOUNDS, PHASES, PolicySteps, read_trial
from hil.config.analysis import Analysis
from hil.drivers import Metric
from hil.drivers.arms import Floats
from hil.errors import BadInput
from hil.record.layout import RunLayout
from hil.record.run import read_json
from hil.record.writer import write_json

_MOST_BINS = 100
UNITS_PER_DECADE = 50  # Durations are counted on a log scale, in bins half a percent wide.
FIGURES = (
    *("steps", "rewarded_steps", "reward_db", "loss_db", "gap_db", "sweep_age_ttis", "throughput"),
    *("duty_cycle", "outage_share", "outage_or_missing_share", "aligned", "align_ttis", "overruns", *PHASES),
    *("detected_share", "least_reward_db", "most_reward_db", "unmeasured_share", "no_gap_share"),
)
# How far from what is known a reward may lie: below the mean if it is missing, or beyond its bound.
ALLOWANCE_DB = 30.0


@dataclass(frozen=True)
class DigestSettings:
    """What a digest depends on, beside the trial's record."""

    labels: Sequence[str]
    analysis: Analysis
    metric: Metric
    bench: Mapping[str, Any]  # Resolved.
    timed: bool
    swept: bool
    real: bool  # On real devices, whose source can be absent.


@dataclass
class Digest:
    figures: dict[str, float]  # Those that are known: FIGURES, and what they are made from.
    statuses: dict[str, int]  # Why steps have no reward.
    curves: dict[str, Floats]  # At `bin_ends`.
    histograms: dict[str, Histogram]
    spells: list[tuple[int, bool, int]]  # Each kind of spell out of alignment, and how many there were.
    arms: dict[str, Any] | None  # In trial 0 only.


def bin_ends(steps: int) -> Floats:
    """How many of its steps a policy has played at the end of each point of a curve."""
    width = max(1, -(-steps // _MOST_BINS))
    return np.append(np.arange(width, steps, width, dtype=float), steps)


def is_rate(metric: Metric) -> bool:
    return "bit/s" in metric.unit


def digest_trial(
    blocks: Iterable[Block], recipe: DigestSettings, sweeps: list[Sweep], number: int
) -> list[Digest]:
    reception = Reception() if recipe.real else None
    policies = read_trial(blocks, recipe.labels, recipe.timed, number == 0, reception)
    ends = bin_ends(max(steps.count for steps in policies))
    clock_ttis = max(steps.last_tti for steps in policies) + 1
    if recipe.real and sweeps:
        missed = {
            sweep
            for label, steps in zip(recipe.labels, policies, strict=True)
            for sweep in outplayed(scored(sweeps, label), steps.peek("tti"), steps.peek("reward_db"))
        }
        sweeps = [sweep._replace(score_db=math.nan) if sweep in missed else sweep for sweep in sweeps]
    digests = [
        _digest(steps, recipe, scored(sweeps, label), ends, clock_ttis)
        for label, steps in zip(recipe.labels, policies, strict=True)
    ]
    if reception:
        digests[0].figures |= reception.figures()
    return digests


def add_limits(digests: list[Digest], sweeps: list[Sweep]) -> None:
    """Add the least and the most that each mean reward of a trial may be, given readings beyond the range.

    A clipped reading with no bound may be anywhere. This works from figures alone, so on kept curves too.
    """
    lacking = any(sweep.lacks_an_arm for sweep in sweeps)
    for digest in digests:
        figures = digest.figures
        if lacking and "no_gap_share" not in figures and "gap_db" in figures:
            _forget_gap(digest)
        if not figures["steps"]:
            continue
        clipped, below = (digest.statuses.get(status, 0) for status in BOUNDS)
        measured = figures["rewarded_steps"] + clipped + below
        figures["unmeasured_share"] = 1 - measured / figures["steps"]
        least_db = most_db = figures.get("reward_db", math.nan)
        if clipped or below:
            loose_high, loose_low = (
                clipped - figures.get("clipped_bounds", 0),
                below - figures.get("below-range_bounds", 0),
            )
            if loose_high or loose_low:
                figures.pop("throughput", None)
                total_db = np.nan_to_num(least_db) * (measured - loose_high - loose_low)
                seen_db = np.concatenate(
                    [each.histograms.get("reward_db", Histogram()).cdf()[0] for each in digests]
                )
                usual_db = figures.get("reward_db", seen_db[0] if len(seen_db) else math.nan)
                least_db = (total_db + (loose_high + loose_low) * usual_db) / measured
                most_db = least_db + loose_high * (seen_db.max(initial=usual_db) - usual_db) / measured
            least_db -= ALLOWANCE_DB * (below + loose_high) / measured
            most_db += ALLOWANCE_DB * clipped / measured
        figures |= {"least_reward_db": least_db, "most_reward_db": most_db}


def _forget_gap(digest: Digest) -> None:
    """Curves kept by older releases hold a gap to sweeps that lacked an arm."""
    made_of_gap = ("outage_share", "outage_or_missing_share", "aligned", "align_ttis")
    if "loss_db" not in digest.figures:
        digest.spells = []
    for name in ("gap_db", *(() if "loss_db" in digest.figures else made_of_gap)):
        digest.figures.pop(name, None)
    digest.curves.pop("gap_db", None)
    digest.figures["no_gap_share"] = 1.0


def keep_curves(
    layout: RunLayout, index: int, steps_file: Path, recipe: DigestSettings, keys: Mapping[str, int]
) -> None:
    """Replace a finished trial's steps by its digests."""
    sweeps = recent_sweeps(layout.events_file, keys, recipe.labels) if recipe.swept else []
    digests = digest_trial(read_blocks(steps_file), recipe, sweeps, keys["trial"])
    write_json(layout.curves_file(index), dict(zip(recipe.labels, digests, strict=True)), indent=False)
    steps_file.unlink()


def read_curves(file: Path, labels: Sequence[str]) -> list[Digest]:
    content = read_json(file)
    try:
        digests = [Digest(**content[label]) for label in labels]
        for digest, label in zip(digests, labels, strict=True):
            digest.curves = {name: np.array(curve, dtype=float) for name, curve in digest.curves.items()}
            digest.histograms = {
                name: Histogram(stored["first"], np.array(stored["counts"], dtype=np.int64))
                for name, stored in content[label]["histograms"].items()
            }
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise BadInput(f"{file}: damaged: not the curves of this run ({error})") from None
    return digests


def _digest(
    steps: PolicySteps, recipe: DigestSettings, sweeps: list[Sweep], ends: Floats, clock_ttis: float
) -> Digest:
    if not steps.count:
        return Digest({"steps": 0, "rewarded_steps": 0}, {}, {}, {}, [], None)
    ttis, reward_db = steps.take("tti"), steps.take("reward_db")
    figures: dict[str, float] = {
        "steps": steps.count,
        "rewarded_steps": steps.count - steps.statuses.total(),
        "duty_cycle": steps.count / clock_ttis,
        "throughput": _mean(_throughput(reward_db, steps, recipe)),
    }
    histograms = {"reward_db": Histogram.of(reward_db)}
    if recipe.timed:
        _add_timing(steps, ttis, figures, histograms)
    if recipe.real:
        figures["detected_share"] = _mean(steps.take("detected"))
    worst_db = reward_db
    for status, pieces in steps.bounded.items():
        figures[f"{status}_bounds"] = sum(map(len, pieces))
        if status == "below-range":
            worst_db = reward_db.copy()
            worst_db[np.concatenate(pieces)] -= ALLOWANCE_DB

    series = {"reward_db": reward_db, "loss_db": steps.take("loss_db")}
    if sweeps:
        score_db, age_ttis = latest(sweeps, ttis)
        series["gap_db"], figures["sweep_age_ttis"] = score_db - reward_db, _mean(age_ttis)
        figures["no_gap_share"] = float(np.mean(np.isnan(score_db) & ~np.isnan(age_ttis)))
    means = {name: _mean(values) for name, values in series.items()}
    series = {name: values for name, values in series.items() if not math.isnan(means[name])}
    widths = np.minimum(ends, steps.count)
    widths[1:] -= widths[:-1]
    curves = {name: _binned(values, widths) for name, values in series.items()}
    if "loss_db" in curves:
        # A step of unknown loss counts as an average one. Left out, it would count as a perfect one.
        filled_db = np.where(np.isnan(curves["loss_db"]), means["loss_db"], curves["loss_db"])
        curves["regret_db"] = np.where(widths > 0, np.cumsum(filled_db * widths), np.nan)

    shortfall_db = series.get("loss_db", score_db - worst_db if "gap_db" in series else None)
    figures |= means | _outage(worst_db, shortfall_db, recipe.analysis)
    aligning, spells = alignment(
        np.zeros(0) if shortfall_db is None else shortfall_db, recipe.analysis.aligned_db
    )
    figures |= aligning
    swept = [(sweep.end_tti, sweep.best_arm) for sweep in sweeps if not sweep.lacks_an_arm]
    return Digest(
        {name: value for name, value in figures.items() if not math.isnan(value)},
        dict(steps.statuses),
        {name: curve.round(4) for name, curve in curves.items()},
        histograms,
        [(*spell, count) for spell, count in spells.items()],
        {"played": steps.arms, "last": steps.last_arm, "swept": swept} if steps.arms else None,
    )


def _mean(values: Floats) -> float:
    total = float(values.sum())
    if math.isnan(total):
        values = values[~np.isnan(values)]
        total = float(values.sum())
    return total / len(values) if len(values) else math.nan


def _binned(values: Floats, widths: Floats) -> Floats:
    """The mean of the known values in bins of these widths, of which the last may be empty."""
    starts, missing = np.arange(0, len(values), int(widths[0])), np.isnan(values)
    sums, counts = np.zeros(len(widths)), widths
    if missing.any():
        values, counts = np.where(missing, 0.0, values), widths.copy()
        counts[: len(starts)] -= np.add.reduceat(missing, starts, dtype=float)
    sums[: len(starts)] = np.add.reduceat(values, starts)
    return ratio(sums, counts)


def _outage(reward_db: Floats, shortfall_db: Floats | None, analysis: Analysis) -> dict[str, float]:
    if analysis.outage_below_db is not None:
        excess_db = analysis.outage_below_db - reward_db
    elif shortfall_db is not None:
        excess_db = shortfall_db - analysis.outage_db
    else:
        return {}
    down, up = np.count_nonzero(excess_db > 0), np.count_nonzero(excess_db <= 0)
    return {
        "outage_share": float(down / (down + up)) if down + up else math.nan,
        "outage_or_missing_share": float((len(excess_db) - up) / len(excess_db)),
    }


def _throughput(reward_db: Floats, steps: PolicySteps, recipe: DigestSettings) -> Floats:
    """In Mbit/s where the reward is a rate. Otherwise Shannon's bound in bit/s/Hz, where the SNR is known."""
    if is_rate(recipe.metric):
        return _power(reward_db) / 1e6
    noise_floor_dbm = recipe.bench["devices"].get(recipe.bench["measure"], {}).get("noise_floor_dbm")
    if recipe.metric.name == "power" and noise_floor_dbm is not None:  # That power includes the noise.
        return np.maximum(reward_db - float(noise_floor_dbm), 0.0) / (10 * math.log10(2))
    snr_db = reward_db if recipe.metric.name in ("snr", "sinr") else steps.take("snr_db")
    if steps.bounded:  # Such a step has no SNR of its own, so its bound is set against the usual noise.
        snr_db = np.where(np.isnan(snr_db), reward_db - _mean(reward_db - snr_db), snr_db)
    return np.log2(1 + _power(snr_db))


def _power(values_db: Floats) -> Floats:
    return np.exp(np.minimum(values_db, 1000) * (math.log(10) / 10))


def _add_timing(
    steps: PolicySteps, ttis: Floats, figures: dict[str, float], histograms: dict[str, Histogram]
) -> None:
    figures["overruns"] = int(np.count_nonzero(~np.isnan(steps.take("overrun_us"))))
    decide_us = np.zeros(steps.count)
    for phase in PHASES:
        spent_us = steps.take(phase)
        figures[phase] = _mean(spent_us)
        if phase in ("select_us", "update_us"):
            decide_us += spent_us
    apart = np.diff(ttis)
    nearest = apart == apart.min(initial=np.inf)  # Not across another policy's turn, or a sweep.
    period_us = np.diff(steps.take("time"))[nearest] * 1e6 / apart[nearest]
    for name, durations_us in (("decide", decide_us), ("period", period_us)):
        histograms[name] = Histogram.of(UNITS_PER_DECADE * np.log10(np.maximum(durations_us, 1.0)))
