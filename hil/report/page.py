"""Writes report.html, which needs no other file, and each of its figures as PDF and CSV."""

import base64
import io
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import jinja2

from hil.analysis.export import to_csv
from hil.analysis.summary import summarise, write_summary
from hil.analysis.verdict import counted
from hil.errors import BadInput
from hil.record.reader import RunReader
from hil.record.writer import make_folder, replace_file, to_json
from hil.report import bars, curves, kernels, tables
from hil.report.arms import arm_charts
from hil.report.chart import Chart, ResultsView
from hil.report.pooling import pool, run_name
from hil.report.route import route_map
from hil.report.style import lay_out, styled

_MOST_DRAWN_CONDITIONS = 24  # Each takes seconds to draw.
_DPI = 300  # Of the rasterised dots within a figure, as journals ask.

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("hil.report"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
)
_TEMPLATES.filters.update(thousands="{:,}".format, filled_columns=tables.filled_columns)
_TEMPLATES.globals.update(tables=tables, counted=counted, run_name=run_name, to_json=to_json)


def write_report(runs: Sequence[RunReader], out: Path | None = None, figure_files: bool = True) -> Path:
    """Write the page and return its path.

    `out` is a folder, or the page's own name if that ends in .html; one run's own folder is the default.
    Without `figure_files` the page is quick: it draws one condition, and compares no kernels.
    """
    if not runs:
        raise BadInput("name at least one run")
    if out is None and len(runs) > 1:
        raise BadInput("a report on several runs belongs to none of them; say where with --out")
    if out is None and figure_files:  # A run that was killed has no summary, or a stale one.
        write_summary(runs[0])
    out = Path(out or runs[0].folder)
    file = out if out.suffix.lower() == ".html" and not out.is_dir() else out / "report.html"
    all_results, pooling_notes = pool(runs)
    folder = file.with_name("figures" if file.name == "report.html" else f"{file.stem}-figures")
    make_folder(folder if figure_files else file.parent)
    most_drawn, files_in = (_MOST_DRAWN_CONDITIONS, folder) if figure_files else (1, None)

    sections = []
    with styled():
        for number, results in enumerate(all_results, 1):
            view = ResultsView(results, summarise(results))
            of_run = f"run{number}-" if len(all_results) > 1 else ""
            figures = {
                heading: [_image(chart, of_run + prefix + chart.name, files_in) for chart in charts if chart]
                for heading, prefix, charts in _figures(view, most_drawn)
            }
            sections.append(
                {
                    "view": view,
                    "headline": f"{view.run_names}: {view.summary['verdict'][0]}",
                    "figures": figures,
                    "kernels": kernels.kernel_table(results, view.summary) if figure_files else None,
                }
            )
    page = _TEMPLATES.get_template("report.html").render(
        benches=[run.manifest["bench"]["name"] for run in runs],
        sections=sections,
        pooling_notes=pooling_notes,
        most_drawn=most_drawn,
        most_drawn_in_full=_MOST_DRAWN_CONDITIONS,
        still_readings=kernels.STILL_READINGS,
    )
    replace_file(file, page.encode())
    return file


def _image(chart: Chart, name: str, folder: Path | None) -> dict[str, Any]:
    """The chart as SVG for the page. Given a folder, it is also written there as PDF and CSV."""
    figure, svg, pdf = chart.figure, io.BytesIO(), io.BytesIO()
    lay_out(figure)
    figure.savefig(svg, format="svg", dpi=_DPI, metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    if folder:
        figure.savefig(pdf, format="pdf", dpi=_DPI, metadata={"CreationDate": None})
        replace_file(folder / f"{name}.pdf", pdf.getvalue())
        replace_file(folder / f"{name}.csv", to_csv(chart.data))
    return {
        "name": name,
        "title": chart.title,
        "caption": chart.caption,
        "svg_base64": base64.b64encode(svg.getvalue()).decode(),
        "pdf": folder and f"{folder.name}/{name}.pdf",
    }


def _figures(view: ResultsView, most_conditions: int) -> Iterator[tuple[str, str, Iterable[Chart | None]]]:
    """Each group of charts, after its heading and the prefix of its files' names."""
    if view.has_conditions:
        quantities = filter(None, ("reward_db", view.shortfall))
        yield "By condition", "", (curves.by_condition(view, name) for name in quantities)
    with_data = [index for index, group in enumerate(view.results.groups) if group.trials]
    for index in with_data[:most_conditions]:
        charts = _charts(ResultsView(view.results, view.summary, index))
        if view.has_conditions:
            yield f"Condition {index}: {view.conditions[index]['name']}", f"condition{index}-", charts
        else:
            yield "Figures", "", charts


def _charts(view: ResultsView) -> Iterator[Chart | None]:
    yield from (curves.over_time(view, quantity) for quantity in ("reward_db", "regret_db", "gap_db"))
    for draw in (
        *(bars.differences, curves.reward_cdf, curves.time_to_align, curves.time_to_recover),
        *(bars.outage, bars.throughput, bars.achieved_tti, bars.time_spent),
    ):
        yield draw(view)
    yield from arm_charts(view)
    yield route_map(view)
