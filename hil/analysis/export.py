"""Writes a run's steps, and each trial's figures, for other programs."""

import itertools
import re
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import polars.selectors as cs

from hil.analysis.results import results_of
from hil.analysis.table import step_tables
from hil.analysis.trial_metrics import FIGURES
from hil.drivers import SettingError
from hil.drivers.settings import choose
from hil.errors import BadInput, DeviceFailed
from hil.record.reader import RunReader
from hil.record.writer import make_folder, writing

_PART_BYTES = 32 << 20
_MAT_VARIABLE_BYTES = 2**31
_MAT_NAME_LENGTH = 48
_COUNTS = ("steps", "rewarded_steps", "aligned", "align_ttis", "overruns")
_FORMULA = r"^(\s*[=+\-@]|[\t\r])"


def export(run: RunReader, out: Path | None, formats: Sequence[str]) -> list[Path]:
    """Write `steps` and `trials` in each format, into `out` or the run's export folder."""
    try:
        formats = list(dict.fromkeys(choose(name, _WRITERS, "format") for name in formats))
    except SettingError as error:
        raise BadInput(str(error)) from None
    tables: dict[str, Iterable[pl.DataFrame]] = {"steps": step_tables(run), "trials": [trials_table(run)]}
    if run.manifest["experiment"]["keep"] == "curves":
        del tables["steps"]
    folder, files = Path(out or run.folder / "export"), []
    make_folder(folder)
    try:
        with writing(folder), tempfile.TemporaryDirectory(prefix=".export-", dir=folder) as drafts:
            for name, pieces in tables.items():
                parts = list(_write_parts(pieces, Path(drafts, name)))
                for extension in formats:
                    draft = Path(drafts, f"{name}.{extension}")
                    _WRITERS[extension](parts, draft)
                    files.append(draft.replace(folder / draft.name))
    except pl.exceptions.ComputeError as error:  # Which is how polars reports a full disk.
        raise DeviceFailed(f"cannot write in {folder}: {error}") from None
    return files


def trials_table(run: RunReader) -> pl.DataFrame:
    """A row for each policy in each trial that counts: the samples behind the statistics."""
    results = results_of(run)
    table = pl.concat(
        pl.DataFrame(
            {"trial": pl.Series(group.trials, dtype=pl.Int64), **{name: sample[name] for name in FIGURES}},
            nan_to_null=True,
        ).select(
            pl.lit(condition, pl.Int64).alias("condition"), "trial", pl.lit(label).alias("policy"), *FIGURES
        )
        for condition, group in enumerate(results.finished)
        for label, sample in group.samples.items()
    )
    return table.cast(dict.fromkeys(_COUNTS, pl.Int64)).sort("condition", "trial", maintain_order=True)


def to_csv(table: pl.DataFrame, header: bool = True) -> bytes:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    names = pl.Series(table.columns).str.replace(_FORMULA, "'${1}")
    table = table.with_columns(cs.string().str.replace(_FORMULA, "'${1}"), cs.float().fill_nan(None))
    table.columns = names.to_list()
    return table.write_csv(include_header=header).encode()


def _write_parts(pieces: Iterable[pl.DataFrame], stem: Path) -> Iterator[Path]:
    """The table as files that each fit in memory, so that the record is parsed once for all formats."""
    held: list[pl.DataFrame] = []
    size = 0.0
    for number, piece in enumerate(itertools.chain(pieces, [None])):
        if piece is None or size > _PART_BYTES:
            file = stem.with_name(f"{stem.name}-{number}")
            pl.concat(held).write_parquet(file, compression="lz4")
            yield file
            held, size = [], 0.0
        if piece is not None:
            held.append(piece)
            size += piece.estimated_size()


def _flat(table: pl.LazyFrame) -> pl.LazyFrame:
    """A pair of arms as two columns."""
    if table.collect_schema().get("arm") != pl.Struct:
        return table
    return table.with_columns(pl.col("arm").struct.rename_fields(["arm_first", "arm_second"])).unnest("arm")


def _write_parquet(parts: list[Path], file: Path) -> None:
    pl.scan_parquet(parts, glob=False).sink_parquet(file)


def _write_csv(parts: list[Path], file: Path) -> None:
    with file.open("wb") as stream:
        for part in parts:
            table = _flat(pl.scan_parquet(part, glob=False)).collect()
            texts = cs.by_dtype(pl.List(pl.Int32), pl.List(pl.Float64)).cast(pl.List(pl.String))
            joined = texts.list.eval(pl.element().fill_null("null")).list.join(",")
            table = table.with_columns(("[" + joined + "]").name.keep())
            stream.write(to_csv(table, header=part == parts[0]))


def _write_mat(parts: list[Path], file: Path) -> None:
    """A variable for each column, written one at a time."""
    from scipy.io import savemat

    tables = [_flat(pl.scan_parquet(part, glob=False)) for part in parts]
    taken: set[str] = set()
    stream: Any  # scipy takes an open file, and then appends; its type stubs allow only a path.
    with file.open("wb") as stream:
        for index, column in enumerate(tables[0].collect_schema()):
            # Renamed, since polars takes a name such as ^x$ for a pattern.
            pieces = [table.select(pl.nth(index).alias("values")) for table in tables]
            name = re.sub(r"\W", "_", column, flags=re.ASCII)
            name = re.sub(r"^(?![A-Za-z])", "x", name)[:_MAT_NAME_LENGTH]
            while {name, f"{name}_names"} & taken:
                name += "_"
            variables = _variables(name, pieces)
            taken |= set(variables)
            if variables[name].nbytes >= _MAT_VARIABLE_BYTES:
                raise BadInput(
                    f"'{column}' is over the 2 GB that a .mat variable holds; MATLAB can read Parquet"
                )
            savemat(stream, variables, oned_as="column")


def _variables(name: str, pieces: list[pl.LazyFrame]) -> dict[str, Any]:
    if pieces[0].collect_schema().dtypes()[0] == pl.List:
        width = max(piece.select(pl.all().list.len().max()).collect().item() or 0 for piece in pieces)
        return {name: np.concatenate([_matrix(piece.collect().to_series(), width) for piece in pieces])}
    values = pl.concat(pieces).collect().to_series()
    if values.dtype != pl.String:
        return {name: values.cast(pl.Float64).to_numpy()}
    # A cell array with a text for each step would be many times the size of all the rest.
    names = values.drop_nulls().unique(maintain_order=True)
    codes = values.cast(pl.Enum(names)).to_physical().cast(pl.Float64) + 1
    return {name: codes.to_numpy(), f"{name}_names": np.array(names.to_list(), dtype=object)}


def _matrix(lists: pl.Series, width: int) -> np.ndarray:
    """A row for each list. Levels keep a small integer type; other rows are padded with NaN."""
    lengths = lists.list.len().fill_null(0).to_numpy()
    values = lists.filter(lists.list.len() > 0).list.explode()
    if values.dtype.is_integer() and np.all(lengths == width) and len(values):
        levels = values.to_numpy()
        return levels.astype(np.min_scalar_type(levels.max())).reshape(-1, width)
    matrix = np.full((len(lists), width), np.nan)
    matrix[np.arange(width) < lengths[:, None]] = values.to_numpy()
    return matrix


_WRITERS: dict[str, Callable[[list[Path], Path], None]] = {
    "parquet": _write_parquet,
    "csv": _write_csv,
    "mat": _write_mat,
}
