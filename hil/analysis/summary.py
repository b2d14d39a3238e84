"""summary.json: each policy's figures, the comparisons, and the verdict."""

import collections
from dataclasses import asdict
from typing import Any

import orjson

from hil.analysis import verdict
from hil.analysis.comparisons import compare
from hil.analysis.results import ExperimentResults, results_of
from hil.analysis.scores import scores
from hil.analysis.trial_metrics import is_rate
from hil.record.reader import RunReader
from hil.record.schema import FORMAT_VERSION, origin_of
from hil.record.writer import to_json, write_json


def summarise(results: ExperimentResults) -> dict[str, Any]:
    """Plain JSON values, with None for what is not known."""
    indices = range(len(results.conditions))
    by_condition: list[verdict.Scores] = [
        {label: scores(results, label, [i]) for label in results.labels} for i in indices
    ]
    several = len(indices) > 1
    overall = (
        {label: scores(results, label, indices) for label in results.labels} if several else by_condition[0]
    )
    comparisons = compare(results)
    limits = list(verdict.caveats(results, overall, comparisons))
    summary = {
        "format_version": FORMAT_VERSION,
        "verdict": verdict.findings(results, by_condition, comparisons) + limits,
        "caveats": limits,
        "origin": origin_of(results.manifest),
        "calibrated": verdict.is_calibrated(results),
        "metric": results.metric,
        "throughput_unit": "Mbit/s" if is_rate(results.metric) else "bit/s/Hz",
        "analysis": results.analysis.model_dump(),
        "trials": {"planned": results.planned_trials, "finished": results.finished_trials},
        "left_out": [asdict(absence) for absence in results.left_out],
        "unverified": verdict.unverified_surfaces(results),
        "faults": results.event_counts["fault"],
        "late_reports": results.event_counts["late_report"],
        "policies": overall,
        "comparisons": [
            {key: value for key, value in asdict(pair).items() if several or key != "condition"}
            | {"text": verdict.describe(pair, results)}
            for pair in comparisons
        ],
    }
    if several:
        left_out = collections.Counter(absence.condition for absence in results.left_out)
        summary["conditions"] = [
            {
                "name": verdict.condition_name(results, index),
                "values": results.conditions[index]["values"],
                "finished_trials": len(results.finished[index].trials) + left_out[index],
                "policies": by_condition[index],
            }
            for index in indices
        ]
    return dict(orjson.loads(to_json(summary)))  # JSON has no NaN or infinity: they become null.


def write_summary(run: RunReader) -> dict[str, Any]:
    """Write summary.json from the steps as they stand, and return its content."""
    summary = summarise(results_of(run))
    write_json(run.summary_file, summary)
    return summary
