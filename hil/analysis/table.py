"""A run's steps as a table, with every field that any step has."""

import collections
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import orjson
import polars as pl

from hil.analysis.blocks import LineBlock, column_types, read_blocks
from hil.errors import BadInput
from hil.record.arms import has_patterns
from hil.record.reader import RunReader, reading

_KNOWN = column_types("trial", "policy", "tti", "time", "arm", "reward_db", "status")
_PAIR = r"^\[(?<first>\[[^\]]*\]|\d+), ?(?<second>.*)\]$"


def read_steps(run: RunReader) -> pl.DataFrame:
    """A row for each step. A pair of arms is a struct of `first` and `second`; `notes` is JSON text."""
    return pl.concat(step_tables(run), rechunk=True)


def step_tables(run: RunReader) -> Iterator[pl.DataFrame]:
    """The steps in pieces of bounded size, all with the same columns. The first piece is empty."""
    if run.manifest["experiment"]["keep"] == "curves":
        raise BadInput(f"{run.folder}: this run kept curves, not steps; run it again with 'keep: steps'")
    sizes = {file: file.stat().st_size for file in run.step_files()}  # Both passes then see the same lines.
    parts = _arm_types(run)
    schema = _schema(sizes) | ({"arm": parts[0]} if len(parts) == 1 else {})
    yield _with_pairs(pl.DataFrame(schema=schema), parts)
    for block in _blocks(sizes):
        try:
            yield _with_pairs(block.parse(schema), parts)
        except pl.exceptions.PolarsError:
            raise BadInput(f"{block.file}: damaged: an arm is not a pair of this bench's arms") from None


def _blocks(sizes: dict[Path, int]) -> Iterator[LineBlock]:
    for file, size in sizes.items():
        with reading(file):
            yield from read_blocks(file, size)


def _arm_types(run: RunReader) -> list[Any]:
    """One for each controlled device; none if conditions disagree, and arms then stay JSON text."""
    conditions = [index for index in range(len(run.manifest["conditions"])) if run.arms_file(index).exists()]
    kinds = {tuple(map(has_patterns, run.arms(index))) for index in conditions}
    return [pl.List(pl.Int32) if cells else pl.Int64() for cells in kinds.pop()] if len(kinds) == 1 else []


def _with_pairs(table: pl.DataFrame, parts: list[Any]) -> pl.DataFrame:
    if len(parts) != 2:
        return table
    texts = pl.col("arm").str.extract_groups(_PAIR).struct
    fields = zip(("first", "second"), parts, strict=True)
    return table.with_columns(
        arm=pl.struct(texts.field(name).str.json_decode(dtype) for name, dtype in fields)
    )


def _schema(sizes: dict[Path, int]) -> dict[str, Any]:
    """From every line, as a field may first appear in the last. polars' own guess fails on mixed lists."""
    shapes: dict[tuple[tuple[str, ...], tuple[type, ...]], None] = {}
    for block in _blocks(sizes):
        for row, line in enumerate(block.lines):
            try:
                step = orjson.loads(line)
                shapes[tuple(step), tuple(map(type, step.values()))] = None
            except (orjson.JSONDecodeError, AttributeError, TypeError):
                raise block.damaged(row, "not a JSON object") from None
    types = collections.defaultdict(set)
    for names, kinds in shapes:
        for name, kind in zip(names, kinds, strict=True):
            types[name].add(kind)
    return _KNOWN | {
        name: _dtype(name, kinds - {type(None)}) for name, kinds in types.items() if name not in _KNOWN
    }


def _dtype(name: str, kinds: set[type]) -> Any:
    if name == "context":
        return pl.List(pl.Float64)
    if kinds == {bool}:
        return pl.Boolean
    if kinds == {int} and not name.endswith("_db"):
        return pl.Int64
    return pl.Float64 if kinds <= {int, float} else pl.String
