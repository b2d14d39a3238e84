"""report.html: one page that needs no other file, and each figure as PDF and CSV."""

import base64
import io
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from html import escape
from importlib import resources
from pathlib import Path
from typing import Any

from hil.analysis.output import to_csv
from hil.analysis.study import Study
from hil.analysis.summary import summarise, write_summary
from hil.analysis.verdict import counted, level, needs_calibration
from hil.errors import BadInput
from hil.record.run import Run
from hil.record.writer import make_folder, replace_file
from hil.report import curves, kernels, rows, tables
from hil.report.arms import arm_charts
from hil.report.chart import Chart, View
from hil.report.pooling import pool, run_name
from hil.report.route import route_map
from hil.report.style import lay_out, styled

_MOST_DRAWN_CONDITIONS = 24
_DPI = 300
_HEAD = """<!doctype html>
<html lang="en"><head><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<link rel="icon" href="data:,">"""


def write_report(runs: Sequence[Run], out: Path | None = None, figure_files: bool = True) -> Path:
    """`out` is a folder, or the page's own name if that ends in .html. One run's own folder is the default."""
    if not runs:
        raise BadInput("name at least one run")
    if out is None and len(runs) > 1:
        raise BadInput("a report on several runs belongs to none of them; say where with --out")
    if out is None and figure_files:  # A run that was killed has no summary, or a stale one.
        write_summary(runs[0])
    out = Path(out or runs[0].folder)
    file = out if out.suffix.lower() == ".html" and not out.is_dir() else out / "report.html"
    pooled = pool(runs)
    folder = file.with_name("figures" if file.name == "report.html" else f"{file.stem}-figures")
    make_folder(folder if figure_files else file.parent)

    summaries = [summarise(study) for study in pooled.studies]
    several = len(summaries) > 1
    body = list(_side_by_side(pooled.studies, summaries, pooled.notes)) if several else []
    with styled():
        for number, (study, summary) in enumerate(zip(pooled.studies, summaries, strict=True), 1):
            gallery = _Gallery(folder if figure_files else None, f"run{number}-" if several else "")
            body += _sections(study, summary, [] if several else pooled.notes, gallery)
    title = escape(", ".join(dict.fromkeys(run.manifest["bench"]["name"] for run in runs)))
    css = (resources.files("hil.report") / "page.css").read_text("utf-8")
    page = [
        _HEAD,
        f"<title>{title}: report</title><style>{css}</style></head><body>",
        *body,
        "</body></html>\n",
    ]
    replace_file(file, "\n".join(page).encode())
    return file


@dataclass(frozen=True)
class _Gallery:
    folder: Path | None  # For each figure's own files.
    prefix: str

    def show(self, charts: Iterable[Chart | None], prefix: str = "") -> str:
        figures = [self._figure(chart, f"{self.prefix}{prefix}{chart.name}") for chart in charts if chart]
        return f'<div class="figures">{"".join(figures)}</div>'

    def _figure(self, chart: Chart, name: str) -> str:
        figure, svg, pdf = chart.figure, io.BytesIO(), io.BytesIO()
        lay_out(figure)
        figure.savefig(
            svg, format="svg", dpi=_DPI, metadata=dict.fromkeys(("Creator", "Date", "Format", "Type"))
        )
        files = ""
        if self.folder:
            figure.savefig(pdf, format="pdf", dpi=_DPI, metadata={"CreationDate": None})
            replace_file(self.folder / f"{name}.pdf", pdf.getvalue())
            replace_file(self.folder / f"{name}.csv", to_csv(chart.data))
            files = f" <code>{escape(self.folder.name)}/{name}.pdf</code>"
        source = f"data:image/svg+xml;base64,{base64.b64encode(svg.getvalue()).decode()}"
        return (
            f'\n<figure id="{name}"><h3>{chart.title}</h3><img alt="{chart.title}" src="{source}">'
            f"<figcaption>{escape(chart.caption)}{files}</figcaption></figure>"
        )


def _side_by_side(studies: list[Study], summaries: list[dict[str, Any]], notes: list[str]) -> Iterator[str]:
    named = [
        (" + ".join(map(run_name, study.runs)), each) for study, each in zip(studies, summaries, strict=True)
    ]
    yield "<header><h1>Runs side by side</h1></header>"
    yield _verdict(
        ["No test is made between these runs.", *(f"{n}: {s['verdict'][0]}" for n, s in named)], notes
    )
    yield tables.side_by_side_table(named)


def _verdict(findings: Sequence[str], caveats: Sequence[str], stressed: int = 1) -> str:
    lines = [f'<p class="first">{escape(sentence)}</p>' for sentence in findings[:stressed]]
    lines += [f"<p>{escape(sentence)}</p>" for sentence in findings[stressed:]]
    items = "".join(f"<li>{escape(sentence)}</li>" for sentence in caveats)
    return f'<div class="verdict">{"".join(lines)}<ul class="note">{items}</ul></div>'


def _sections(study: Study, summary: Mapping[str, Any], notes: list[str], gallery: _Gallery) -> Iterator[str]:
    view, several = View(study, summary), "conditions" in summary
    yield _header(study, summary)
    findings = summary["verdict"][: len(summary["verdict"]) - len(summary["caveats"])]
    yield _verdict(findings, [*notes, *summary["caveats"]], stressed=int(not several or len(findings) == 1))
    yield tables.policies_table(study, summary)
    yield _note(_table_note(view))
    if summary["comparisons"]:
        yield "<h2>Comparisons</h2>"
        yield tables.comparisons_table(study, summary)
        yield _note(
            "Paired t-tests on each trial's mean reward. Each p is Holm-corrected over all pairs; equivalence is "
            f"by two one-sided tests against ±{study.analysis.margin_db:g} dB."
        )
    if several:
        yield "<h2>By condition</h2>"
        yield gallery.show(curves.by_condition(view, name) for name in ("reward_db", view.shortfall) if name)
    yield from _figures(view, gallery)
    if gallery.folder:  # The fits take seconds, which the page at the end of a run does not spend.
        yield from _kernels(study, summary)
    yield "<h2>Faults and events</h2>"
    if study.left_out:
        yield tables.left_out_table(study)
    yield tables.faults_tables(study, summary)
    yield "<h2>Provenance</h2>"
    yield from map(tables.provenance_table, study.runs)


def _figures(view: View, gallery: _Gallery) -> Iterator[str]:
    with_data = [index for index, group in enumerate(view.study.groups) if group.trials]
    drawn = with_data[: _MOST_DRAWN_CONDITIONS if gallery.folder else 1]
    several = "conditions" in view.summary
    for index in drawn:
        name = f"Condition {index}: {view.summary['conditions'][index]['name']}" if several else "Figures"
        yield f"<h2>{escape(name)}</h2>"
        yield gallery.show(
            _charts(View(view.study, view.summary, index)), f"condition{index}-" if several else ""
        )
    if len(drawn) < len(with_data):
        more = "" if gallery.folder else f" 'hil report' draws up to {_MOST_DRAWN_CONDITIONS}."
        yield _note(f"Figures are drawn for {len(drawn)} of {len(with_data)} conditions.{more}")


def _kernels(study: Study, summary: Mapping[str, Any]) -> Iterator[str]:
    if table := kernels.kernel_table(study, summary):
        yield "<h2>Kernels</h2>"
        yield table
        yield _note(
            "How well each kernel predicts the rewards of arms that it was not shown, from the steps of "
            f"{run_name(study.runs[0])}. Higher log density is better, and the lead in it is paired by trial. The "
            f"channel counts as still for {kernels.STILL_READINGS} readings; a faster one defeats every kernel."
        )


def _charts(view: View) -> Iterator[Chart | None]:
    yield from (curves.over_time(view, quantity) for quantity in ("reward_db", "regret_db", "gap_db"))
    for draw in (
        *(rows.differences, curves.reward_cdf, curves.time_to_align, curves.time_to_recover),
        *(rows.outage, rows.throughput, rows.achieved_tti, rows.time_spent),
    ):
        yield draw(view)
    yield from arm_charts(view)
    yield route_map(view)


def _header(study: Study, summary: Mapping[str, Any]) -> str:
    tags = [summary["origin"]] * (summary["origin"] != "measured")
    tags += ["uncalibrated"] * needs_calibration(study)
    tags += ["unfinished"] * (study.finished_trials < study.planned_trials)
    tags += ["source absent"] * bool(study.left_out) + ["unverified"] * bool(summary["unverified"])
    facts = [
        " + ".join(map(run_name, study.runs)),
        f"{counted(study.finished_trials, 'finished trial')} of {counted(study.design['ttis'], 'TTI')} a policy",
        *[f"{len(study.left_out):,} left out"] * bool(study.left_out),
        study.manifest["started"][:10].replace("-", "\N{NON-BREAKING HYPHEN}"),
    ]
    marks = "".join(f'<span class="tag">{tag}</span>' for tag in tags)
    name = escape(study.manifest["bench"]["name"])
    return f'<header><h1>{name}</h1><p class="note">{marks}{escape(" · ".join(facts))}</p></header>'


def _table_note(view: View) -> str:
    sentences = [
        f"Means over trials; ± gives the {level(view.study)} interval, and times to align and recover are medians."
    ]
    if view.shortfall is None:
        sentences.append(
            "Gap and alignment need complete reference sweeps; outage needs those, or analysis.outage_below_db."
        )
    if len(view.labels) < len(view.study.labels):
        sentences.append(f"Figures show the {len(view.labels)} policies of highest reward.")
    return " ".join(sentences)


def _note(text: str) -> str:
    return f'<p class="note">{escape(text)}</p>'
