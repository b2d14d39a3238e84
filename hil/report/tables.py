"""The report's tables, as HTML. Every cell is escaped here."""

import datetime
from collections.abc import Iterable, Mapping, Sequence
from html import escape
from typing import Any

from hil.analysis.study import Study
from hil.analysis.verdict import level, percent, trial_name
from hil.record.run import Run
from hil.record.writer import to_json

_MOST_ROWS = 1000
_UNKNOWN = "\N{EN DASH}"
Scores = Mapping[str, Any]


def table(head: Sequence[str], rows: Iterable[Sequence[Any]], kind: str = "numbers") -> str:
    """A column with nothing known is left out."""
    rows = list(rows)
    kept = [column for column in range(len(head)) if any(row[column] is not None for row in rows)]

    def line(tag: str, row: Sequence[Any]) -> str:
        cells = (escape(_UNKNOWN if row[column] is None else str(row[column])) for column in kept)
        return f"<tr>{''.join(f'<{tag}>{cell}</{tag}>' for cell in cells)}</tr>"

    heading = f"<thead>{line('th', head)}</thead>" if any(head) else ""
    body = "\n".join(line("td", row) for row in rows[:_MOST_ROWS])
    cut = f"<p>The first {_MOST_ROWS:,} of {len(rows):,} rows.</p>" if len(rows) > _MOST_ROWS else ""
    return f'<div class="scroll"><table class="{kind}">{heading}<tbody>{body}</tbody></table></div>{cut}'


def policies_table(study: Study, summary: Mapping[str, Any]) -> str:
    head = [
        *(
            "Policy",
            "Condition",
            f"Reward ({study.metric.unit})",
            "Loss (dB)",
            "Gap (dB)",
            "Sweep age (TTIs)",
        ),
        *(
            "Outage",
            "TTIs to align",
            "TTIs to recover",
            f"Throughput ({summary['throughput_unit']})",
            "Duty cycle",
            "Overruns",
            "Steps",
        ),
    ]
    rows = [
        [
            *(label, condition.get("name"), *_means(each), _number(each["sweep_age_ttis"], ",.0f")),
            *(
                _share(each["outage_share"]),
                _aligned(each),
                _recovered(each),
                _number(each["throughput"], ".2f"),
            ),
            _share(each["duty_cycle"])
            if study.design["mode"] == "turns" or study.design["reference"]
            else None,
            *(_share(each["overrun_share"]), f"{each['steps']:,}"),
        ]
        for condition in summary.get("conditions", [summary])
        for label, each in condition["policies"].items()
    ]
    return table(head, rows)


def comparisons_table(study: Study, summary: Mapping[str, Any]) -> str:
    head = ["a \N{MINUS SIGN} b", "Condition", "Verdict", "Difference (dB)", f"{level(study)} interval"]
    rows = [
        [
            f"{pair['a']} \N{MINUS SIGN} {pair['b']}",
            summary["conditions"][pair["condition"]]["name"] if "condition" in pair else None,
            {pair["a"]: "a ahead", pair["b"]: "b ahead"}.get(
                pair["winner"], pair["verdict"].replace("_", " ")
            ),
            _between(pair["diff_db"], pair["least_diff_db"], pair["most_diff_db"], "+.2f")
            or _number(pair["diff_db"], "+.2f"),
            None if pair["ci_low_db"] is None else f"{pair['ci_low_db']:+.2f} to {pair['ci_high_db']:+.2f}",
            *(_number(pair["p_holm"], ".2g"), _number(pair["p_equivalent_holm"], ".2g")),
            f"{pair['trials']}"
            + f" ({pair['distinct_trials']} distinct)" * (pair["distinct_trials"] < pair["trials"]),
        ]
        for pair in summary["comparisons"]
    ]
    return table([*head, "p, different", "p, equivalent", "Trials"], rows)


def side_by_side_table(summaries: Sequence[tuple[str, Mapping[str, Any]]]) -> str:
    rows = [
        [
            label,
            name,
            summary["origin"],
            summary["metric"]["unit"],
            *_means(each),
            summary["trials"]["finished"] - len(summary["left_out"]),
        ]
        for name, summary in summaries
        for label, each in summary["policies"].items()
    ]
    head = ["Policy", "Run", "Data", "Unit", "Reward", "Loss (dB)", "Gap (dB)", "Trials"]
    return table(head, sorted(rows, key=lambda row: str(row[0])))


def left_out_table(study: Study) -> str:
    """The trials that no mean, comparison or figure counts."""
    rows = [[trial_name(study, absence), absence.absent] for absence in study.left_out]
    return table(["Trial left out", "The source was absent"], rows, "words")


def faults_tables(study: Study, summary: Mapping[str, Any]) -> str:
    missing = [
        [label, status, f"{count:,}", percent(count / each["steps"])]
        for label, each in summary["policies"].items()
        for status, count in each["missing"].items()
    ]
    counts = ", ".join(f"{count:,} {kind.replace('_', ' ')}" for kind, count in study.event_counts.items())
    events = [
        [_when(event.get("time")), event["kind"], event.get("trial"), event.get("tti"), _details(event)]
        for event in study.events
    ]
    parts = [table(["Policy", "No reward because", "Steps", "Share"], missing)] if missing else []
    parts = parts or ["<p>Every recorded step has a reward.</p>"]
    parts.append(f"<p>Events: {escape(counts) or 'none'}.</p>")
    if events:
        listed = table(["Time (UTC)", "Event", "Trial", "TTI", "Details"], events, "words")
        parts.append(
            f"<details{' open' * (len(events) <= 10)}><summary>{len(events)} listed</summary>{listed}</details>"
        )
    return "\n".join(parts)


def provenance_table(run: Run) -> str:
    manifest, design = run.manifest, run.manifest["experiment"]
    keys = (
        "trials",
        "ttis",
        "seed",
        "clock",
        "mode",
        *("block_ttis", "guard_ttis") * (design["mode"] == "turns"),
    )
    calibration = manifest["calibration"]
    facts = [
        (
            "Run",
            f"{manifest['run_id']}: {manifest['state']}"
            + f" ({manifest.get('reason')})" * bool(manifest.get("reason")),
        ),
        ("Time", " to ".join(filter(None, (manifest["started"], manifest.get("ended"))))),
        ("Bench", manifest["bench"]["name"]),
        ("Reward", f"{manifest['metric']['name']} in {manifest['metric']['unit']}"),
        (
            "Design",
            _pairs({key: design[key] for key in keys} | {"tti_ms": manifest["conditions"][0]["tti_ms"]}),
        ),
        *((f"Policy {each['label']}", _pairs(each, "label")) for each in design["policies"]),
        *((f"Device {name}", _pairs(identity)) for name, identity in manifest["devices"].items()),
        *[("Calibration", _pairs(calibration))] * (not manifest["simulated"] or bool(calibration["sha256"])),
        ("Versions", _pairs(manifest["versions"])),
    ]
    whole = escape(to_json(manifest, indent=True).decode())
    details = f"<details><summary>The whole manifest</summary><pre>{whole}</pre></details>"
    return table(["", ""], facts, "words") + details


def _pairs(content: Mapping[str, Any], *without: str) -> str:
    return ", ".join(
        f"{key}: {value}" for key, value in content.items() if value is not None and key not in without
    )


def _details(event: Mapping[str, Any]) -> str:
    return _pairs(event, "kind", "time", "trial", "tti", "versions")


def _when(unix_s: Any) -> str | None:
    try:
        return f"{datetime.datetime.fromtimestamp(unix_s, datetime.UTC):%Y-%m-%d %H:%M:%S}"
    except (TypeError, ValueError, OverflowError, OSError):
        return None


def _number(value: float | None, form: str) -> str | None:
    return None if value is None else format(value, form)


def _share(share: float | None) -> str | None:
    return None if share is None else percent(share)


def _between(value: float | None, least: float | None, most: float | None, form: str) -> str | None:
    """A figure that readings beyond the meter's range leave open. None if they do not."""
    if value is None or least is None or most is None or least == most:
        return None
    sign = "\N{GREATER-THAN OR EQUAL TO}" if value == least else "\N{LESS-THAN OR EQUAL TO}"
    return f"{sign} {value:{form}}" if value in (least, most) else f"{least:{form}} to {most:{form}}"


def _means(scores: Scores) -> list[str | None]:
    cells = []
    for name in ("reward", "loss", "gap"):
        mean, interval = scores[f"mean_{name}_db"], scores.get(f"{name}_ci_db")
        cells.append(f"{mean:.2f} ± {interval[1] - mean:.2f}" if interval else _number(mean, ".2f"))
    cells[0] = (
        _between(scores["mean_reward_db"], scores["least_reward_db"], scores["most_reward_db"], ".2f")
        or cells[0]
    )
    return cells


def _aligned(scores: Scores) -> str | None:
    if scores["aligned_share"] is not None and scores["median_align_ttis"] is None:
        return "mostly never" if scores["aligned_share"] else "never"
    return _number(scores["median_align_ttis"], ",.0f")


def _recovered(scores: Scores) -> str | None:
    if scores["alignment_losses"] and scores["median_recover_ttis"] is None:
        return "mostly never"
    return _number(scores["median_recover_ttis"], ",.0f")
