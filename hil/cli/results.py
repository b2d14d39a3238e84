"""Commands that read recorded runs."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option


def report(
    folders: Annotated[list[Path], Argument(metavar="DIR...", help="One or more runs, finished or not.")],
    out: Annotated[
        Path | None, Option(metavar="DIR", help="Where to write. Needed for several runs.")
    ] = None,
) -> None:
    """Write report.html, and each figure as PDF and CSV."""
    from hil.analysis.run import Run
    from hil.report.page import write_report

    print(write_report([Run(folder) for folder in folders], out))


def export(
    folder: Annotated[Path, Argument(metavar="DIR", help="A run, finished or not.")],
    out: Annotated[
        Path | None, Option(metavar="DIR", help="Where to write. Default: inside the run.")
    ] = None,
    formats: Annotated[
        list[str] | None, Option("--format", help="parquet, csv or mat; may be repeated. Default: all.")
    ] = None,
) -> None:
    """Write the steps as Parquet, CSV and MATLAB files."""
    from hil.analysis import export as exporting
    from hil.analysis.run import Run

    print(*exporting.export(Run(folder), out, formats or ["parquet", "csv", "mat"]), sep="\n")
