"""What a study shows, and what limits that, in plain sentences."""

import collections
import math
import re
from collections.abc import Iterator, Mapping
from typing import Any

from hil.analysis.comparisons import Comparison
from hil.analysis.statistics import MIN_TRIALS
from hil.analysis.study import Absence, Study
from hil.analysis.trial_steps import BOUNDS
from hil.record.schema import bound_suffix

Scores = Mapping[str, Mapping[str, Any]]
_MOST_NAMED = 4
_MOST_CONDITIONS = 6
_MOSTLY = 0.5


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def percent(share: float) -> str:
    """Never 0% for something, nor 100% for less than all."""
    return "over 99.9%" if 0.999 < share < 1 else "under 0.01%" if 0 < share < 1e-4 else f"{100 * share:.3g}%"


def level(study: Study) -> str:
    return f"{100 * (1 - study.analysis.alpha):.10g}%"


def condition_name(study: Study, condition: int) -> str:
    values = study.conditions[condition]["values"]
    return ", ".join(
        str(v) if key == "prompt" else f"{key.rpartition('.')[2]} = {v}" for key, v in values.items()
    )


def findings(study: Study, by_condition: list[Scores], comparisons: list[Comparison]) -> list[str]:
    if not any(each["steps"] for scores in by_condition for each in scores.values()):
        return ["No step is on record, so there is nothing to judge."]
    if not any(
        each["rewarded_steps"] or not math.isnan(each["mean_reward_db"])
        for scores in by_condition
        for each in scores.values()
    ):
        return ["No step has a reward, so there is nothing to judge."]
    if study.left_out and not study.counted_trials:
        return ["The source was absent in every finished trial, so there is nothing to judge."]
    pairs = collections.defaultdict(list)
    for comparison in comparisons:
        pairs[comparison.condition].append(comparison)
    if len(by_condition) == 1:
        return list(_in_condition(study, by_condition[0], pairs[0], len(study.finished[0].trials)))
    if len(by_condition) > _MOST_CONDITIONS:
        return [_over_conditions(study, pairs)]
    return [
        f"[{condition_name(study, index)}] {next(_in_condition(study, scores, pairs[index], len(group.trials)))}"
        for index, (scores, group) in enumerate(zip(by_condition, study.finished, strict=True))
    ]


def describe(pair: Comparison, study: Study) -> str:
    sign = -1 if pair.winner == pair.b or (not pair.winner and pair.diff_db < 0) else 1
    first, second = (pair.a, pair.b)[::sign]
    low_db, high_db = sorted((sign * pair.ci_low_db, sign * pair.ci_high_db))
    interval = f"{level(study)} interval {low_db:.2f} to {high_db:.2f}"
    size = f"{abs(pair.diff_db):.2f} dB ({'the same in every trial' if math.isnan(low_db) else interval})"
    margin = f"{study.analysis.margin_db:g} dB"
    least_db, most_db = sorted((sign * pair.least_diff_db, sign * pair.most_diff_db))
    if pair.verdict == "different":
        slight = f", which is within the margin of {margin}" if pair.equivalent else ""
        if most_db > least_db:
            size = f"at least {least_db:.2f} dB ({'the same in every trial' if math.isnan(low_db) else interval})"
        return f"{first} is ahead of {second} by {size}{slight}."
    if pair.verdict == "out_of_range":
        return (
            f"{first} and {second} cannot be ranked: readings beyond the meter's range could change the result. "
            "Set the gain or the source's power so that every arm is in range."
        )
    if pair.verdict == "too_few_trials" and pair.distinct_trials < pair.trials:
        return (
            f"{first} and {second} differ by {abs(pair.diff_db):.2f} dB, with {first} the higher, but cannot be "
            f"compared: their {pair.trials:,} trials repeat one another exactly, and are "
            f"{counted(pair.distinct_trials, 'sample')}. A comparison takes at least {MIN_TRIALS}."
        )
    if pair.verdict == "equivalent":
        return f"{first} and {second} are equivalent within {margin}: they differ by {size}."
    if pair.verdict == "too_few_trials":
        return f"{first} and {second} cannot be compared: that takes at least {MIN_TRIALS} finished trials."
    if pair.verdict == "missing_rewards":
        seen = "" if math.isnan(pair.p) else f" On the rewards that came, {first} leads by {size}."
        return f"{first} and {second} cannot be ranked: missing rewards could change the result.{seen}"
    corrected = " once all comparisons are allowed for" if pair.p <= study.analysis.alpha else ""
    return f"{first} leads {second} by {size}, which shows neither a difference nor equivalence{corrected}."


def _in_condition(study: Study, scores: Scores, pairs: list[Comparison], trials: int) -> Iterator[str]:
    """The first sentence can stand alone."""
    means = {label: each["mean_reward_db"] for label, each in scores.items()}
    ranked = sorted(
        (label for label in means if not math.isnan(means[label])), key=lambda label: -means[label]
    )
    if not ranked:
        yield f"No finished trial has a reward{' and a source' * bool(study.left_out)}."
        return
    leader = ranked[0]
    if not pairs:
        over = counted(trials, "trial") if trials else "an unfinished trial"
        yield f"{leader} averaged {_standing(study, scores[leader])} over {over}."
        return
    if trials < MIN_TRIALS:
        done = "count" if study.left_out else "finished"
        yield (
            f"Too few trials to name a winner: {trials} {done}, and a comparison takes at least {MIN_TRIALS}."
        )
        yield f"The highest mean so far is that of {leader}: {_standing(study, scores[leader])}."
        return
    own = [pair for pair in pairs if leader in (pair.a, pair.b)]
    own.sort(key=lambda pair: (pair.winner == leader, abs(pair.diff_db)))
    rivals = [pair.b if pair.a == leader else pair.a for pair in own if pair.winner != leader]
    over = f"over {counted(trials, 'paired trial')}"
    if not rivals:
        others = ranked[1] if len(own) == 1 else "every other policy"
        yield f"{leader} wins: it is ahead of {others} {over}, at {_standing(study, scores[leader])}."
    elif all(pair.equivalent for pair in pairs):
        yield f"No winner: the policies are equivalent within {study.analysis.margin_db:g} dB {over}."
    elif all(pair.verdict == "too_few_trials" for pair in pairs):
        yield f"No winner: the {counted(trials, 'trial')} repeat one another, which leaves too few samples."
    elif any(pair.verdict == "out_of_range" for pair in own):
        yield f"No winner {over}: readings beyond the meter's range could change the result."
    else:
        unbeaten = _listed(rivals)
        yield f"No winner {over}: {leader} has the highest mean, but is not shown to be ahead of {unbeaten}."
    shown = (
        own + [pair for pair in pairs if pair not in own] if len(pairs) <= _MOST_NAMED else own[:_MOST_NAMED]
    )
    yield from (describe(pair, study) for pair in shown)


def _over_conditions(study: Study, pairs: Mapping[int, list[Comparison]]) -> str:
    if not pairs:
        return f"{study.labels[0]} ran alone, in {len(study.conditions)} conditions."
    if all(pair.verdict == "too_few_trials" for each in pairs.values() for pair in each):
        return f"Too few trials to name a winner: a condition needs at least {MIN_TRIALS} distinct ones."
    wins: collections.Counter[str] = collections.Counter()
    for each in pairs.values():
        leads = collections.Counter(pair.winner for pair in each)
        wins.update(label for label in study.labels if leads[label] == len(study.labels) - 1)
    parts = [f"{label} wins {count}" for label, count in wins.most_common()]
    if undecided := len(pairs) - wins.total():
        parts.append(f"{undecided} {'has' if undecided == 1 else 'have'} no winner")
    return f"Of {len(pairs)} conditions, {_listed(parts)}."


def mean_suffix(scores: Mapping[str, Any], figure: str = "mean_reward_db") -> str:
    """Such as " or more", if readings beyond the meter's range leave this figure of a policy uncertain."""
    least_db, mean_db, most_db = (scores[f"{each}_reward_db"] for each in ("least", "mean", "most"))
    if None in (least_db, mean_db, most_db) or figure not in ("mean_reward_db", "mean_gap_db"):
        return ""
    higher, lower = bool(most_db > mean_db), bool(least_db < mean_db)
    return bound_suffix(higher, lower) if figure == "mean_reward_db" else bound_suffix(lower, higher)


def _standing(study: Study, scores: Mapping[str, Any]) -> str:
    reward = f"{scores['mean_reward_db']:.2f} {study.metric.unit}{mean_suffix(scores)}"
    for name, what in (("mean_loss_db", "loss"), ("mean_gap_db", "gap to the swept best")):
        if not math.isnan(scores[name]):
            return f"{reward} ({what} {scores[name]:.2f} dB)"
    return reward


def _listed(words: list[str]) -> str:
    if len(words) > _MOST_NAMED + 1:
        words = [*words[:_MOST_NAMED], f"{len(words) - _MOST_NAMED} more"]
    return " and ".join(filter(None, [", ".join(words[:-1]), words[-1]]))


def identities(manifest: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    """What each device said of itself, in every condition that has connected."""
    benches = [manifest["devices"], *(each.get("devices") or {} for each in manifest["conditions"])]
    return [identity for devices in benches for identity in devices.values()]


def origin(study: Study) -> str:
    """Where the numbers come from: `simulated`, `replayed`, `twin` or `measured`."""
    benches = [study.manifest["bench"], *(condition["bench"] for condition in study.conditions)]
    if not study.manifest["simulated"]:
        named = re.search(r"\btwin\b", str(identities(study.manifest)))  # As radios' twins are.
        return "twin" if named or any(bench.get("twin") for bench in benches) else "measured"
    devices = [device for bench in benches for device in bench["devices"].values()]
    return "replayed" if any(device["driver"] == "replay" for device in devices) else "simulated"


def is_calibrated(study: Study) -> bool:
    return all(condition["calibration"]["sha256"] for condition in study.conditions)


def needs_calibration(study: Study) -> bool:
    return not study.manifest["simulated"] and not is_calibrated(study)


def unverified_surfaces(study: Study) -> list[str]:
    """The surfaces that acknowledge nothing. Older runs' identities do not say, but their settings do."""
    names = []
    for run in study.runs:
        for each in (run.manifest, *run.manifest["conditions"]):
            said = each.get("devices") or {}
            for name, entry in each["bench"]["devices"].items():
                mute = entry["driver"] == "serial-ris" and not (
                    entry.get("ack", "OK") or entry.get("read_back")
                )
                if not said.get(name, {}).get("acknowledges", not mute):
                    names.append(name)
    return list(dict.fromkeys(names))


def trial_name(study: Study, absence: Absence) -> str:
    """Its number, with its condition and run where there are several."""
    condition = f" [{condition_name(study, absence.condition)}]" * (len(study.conditions) > 1)
    return f"{absence.trial}{condition}{f' of run {absence.run_id}' * (len(study.runs) > 1)}"


def _measurement_caveats(study: Study, scores: Scores, comparisons: list[Comparison]) -> Iterator[str]:
    if study.left_out:
        extents = {"throughout": "throughout", "partly": "for part of"}
        named = {
            words: [trial_name(study, each) for each in study.left_out if each.absent == extent]
            for extent, words in extents.items()
        }
        parts = [
            f"{words} trial{'s' * (len(names) > 1)} {_listed(names)}"
            for words, names in named.items()
            if names
        ]
        yield (
            f"The source was absent {', and '.join(parts)}. Means, comparisons and gaps leave out "
            f"{len(study.left_out):,} of {counted(study.finished_trials, 'finished trial')}."
        )
    if surfaces := unverified_surfaces(study):
        yield (
            f"The rewards are unverified: no acknowledgement comes from {_listed(surfaces)}, so nothing shows "
            "that each pattern was in force."
        )
    for status, what in (("clipped", "were clipped"), ("below-range", "were below the meter's range")):
        shares = {
            label: each["missing"].get(status, 0) / max(each["steps"], 1) for label, each in scores.items()
        }
        if listed := _shares(shares):
            yield f"Steps that {what}: {listed}. Means count each at its bound, where the record has one."
    if listed := _shares({label: each["no_gap_share"] for label, each in scores.items()}):
        yield f"Steps with no gap, since their reference sweep lacks an arm that may be the best: {listed}."
    if repeating := [pair for pair in comparisons if pair.distinct_trials < pair.trials]:
        pairs = _listed(list(dict.fromkeys(f"{pair.a} against {pair.b}" for pair in repeating)))
        yield f"Trials that repeat one another exactly are one sample, in comparing {pairs}."


def _shares(shares: Mapping[str, float]) -> str:
    ranked = sorted(((share, label) for label, share in shares.items() if share > 0), reverse=True)
    return _listed([f"{percent(share)} for {label}" for share, label in ranked]) if ranked else ""


def caveats(study: Study, scores: Scores, comparisons: list[Comparison]) -> Iterator[str]:
    """What limits the findings, gravest first."""
    if study.finished_trials < study.planned_trials:
        done = f"Unfinished: {study.finished_trials:,} of {counted(study.planned_trials, 'trial')} ended"
        if study.finished_trials:
            yield f"{done}, and only those count in means and comparisons."
        else:
            yield f"{done}. Any means are provisional, from one partly played trial."
    yield from _measurement_caveats(study, scores, comparisons)
    missing = {
        label: sum(count for status, count in each["missing"].items() if status not in BOUNDS)
        / max(each["steps"], 1)
        for label, each in scores.items()
    }
    overrun = {label: each["overrun_share"] for label, each in scores.items()}
    for what, shares in (("have no reward", missing), ("overran their TTI", overrun)):
        if listed := _shares(shares):
            yield f"Steps that {what}: {listed}."
    if late := study.event_counts["late_report"]:
        yield f"Of the steps with no reward, {late:,} got one late, which the policy learned and no mean counts."
    if unheard := [label for label, each in scores.items() if each["detected_share"] < _MOSTLY]:
        yield (
            f"The receiver detected no source in most steps of {_listed(unheard)}, so those rewards are noise. "
            "If that is unexpected, run 'hil doctor'."
        )
    if resumes := 0 if study.manifest["simulated"] else study.event_counts["resume"]:
        yield f"The run was resumed {counted(resumes, 'time')}; the channel may have changed in between."
    yield from _design_caveats(study, scores)


def _design_caveats(study: Study, scores: Scores) -> Iterator[str]:
    source, several = origin(study), len(study.labels) > 1
    duty_cycles = [each["duty_cycle"] for each in scores.values() if each["duty_cycle"] > 0]
    if several and study.design["mode"] == "turns" and duty_cycles:
        yield (
            f"Policies took turns, each on the air for {percent(max(duty_cycles))} of the TTIs (its duty cycle), "
            "so a moving channel looked faster to them than it would to one alone."
        )
    elif several and not study.manifest["simulated"]:
        yield "Policies ran one after another, in shuffled order, so a changing channel adds to the scatter."
    if source == "simulated":
        yield "The data are simulated."
    elif source == "replayed":
        yield "The data are replayed from a trace. All trials play it, so the findings hold for that trace alone."
    elif source == "twin":
        yield "The data are simulated: they come from a twin, not from a device."
    if needs_calibration(study):
        yield "The bench is uncalibrated."
    devices = identities(study.manifest)
    if noises_db := sorted({each["synthetic"]["noise_db"] for each in devices if each.get("synthetic")}):
        levels = _listed([f"{noise_db:g} dB" for noise_db in noises_db])
        yield f"Synthetic noise of {levels} was added to the trace."
    for reference in dict.fromkeys(each["loss_reference"] for each in devices if "loss_reference" in each):
        where = "Loss" if len(study.conditions) == 1 else "In one or more conditions, loss"
        yield f"{where} is measured against {reference}."
