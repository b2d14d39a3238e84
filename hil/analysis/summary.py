"""summary.json: each policy's figures, the comparisons, and the verdict."""

import collections
from dataclasses import asdict
from typing import Any

import orjson

from hil.analysis.comparisons import compare
from hil.analysis.digest import is_rate
from hil.analysis.scores import scores
from hil.analysis.study import Study, study_of
from hil.analysis.verdict import (
    Scores,
    caveats,
    condition_name,
    describe,
    findings,
    is_calibrated,
    origin,
    unverified_surfaces,
)
from hil.record.run import FORMAT_VERSION, Run
from hil.record.writer import to_json, write_json


def summarise(study: Study) -> dict[str, Any]:
    """Plain JSON values, with None for what is not known."""
    indices = range(len(study.conditions))
    by_condition: list[Scores] = [
        {label: scores(study, label, [i]) for label in study.labels} for i in indices
    ]
    several = len(indices) > 1
    overall = {label: scores(study, label, indices) for label in study.labels} if several else by_condition[0]
    comparisons = compare(study)
    limits = list(caveats(study, overall, comparisons))
    summary = {
        "format_version": FORMAT_VERSION,
        "verdict": findings(study, by_condition, comparisons) + limits,
        "caveats": limits,
        "origin": origin(study),
        "calibrated": is_calibrated(study),
        "metric": study.metric,
        "throughput_unit": "Mbit/s" if is_rate(study.metric) else "bit/s/Hz",
        "analysis": study.analysis.model_dump(),
        "trials": {"planned": study.planned_trials, "finished": study.finished_trials},
        "left_out": [asdict(absence) for absence in study.left_out],
        "unverified": unverified_surfaces(study),
        "faults": study.event_counts["fault"],
        "late_reports": study.event_counts["late_report"],
        "policies": overall,
        "comparisons": [
            {key: value for key, value in asdict(pair).items() if several or key != "condition"}
            | {"text": describe(pair, study)}
            for pair in comparisons
        ],
    }
    if several:
        left_out = collections.Counter(absence.condition for absence in study.left_out)
        summary["conditions"] = [
            {
                "name": condition_name(study, index),
                "values": study.conditions[index]["values"],
                "finished_trials": len(study.finished[index].trials) + left_out[index],
                "policies": by_condition[index],
            }
            for index in indices
        ]
    return dict(orjson.loads(to_json(summary)))  # JSON has no NaN or infinity: they become null.


def write_summary(run: Run) -> dict[str, Any]:
    summary = summarise(study_of(run))
    write_json(run.summary_file, summary)
    return summary
