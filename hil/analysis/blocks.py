"""Reads a steps file in blocks of whole lines, and names the line that is damaged."""

import contextlib
import io
import re
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, get_type_hints

import numpy as np
import polars as pl

from hil.errors import BadInput
from hil.record.schema import Step

_BLOCK_BYTES = 4 << 20
_PATTERN = re.compile(rb',"arm":\[[^"]*\],')  # Twice as fast as a class of digits and commas.
_REQUIRED = ("policy", "tti", "status")
_FIELD_TYPES = get_type_hints(Step)
_COLUMN_TYPES = {float: pl.Float64, float | None: pl.Float64, int: pl.Int64, bool: pl.Boolean}


def column_types(*names: str) -> dict[str, Any]:
    """The polars types of these fields of a step. Other than numbers and flags, they are read as text."""
    return {name: _COLUMN_TYPES.get(_FIELD_TYPES[name], pl.String) for name in names}


@dataclass(frozen=True)
class LineBlock:
    """Whole lines of a steps file. `first_line` counts from 1, and a `row` from 0 within the block."""

    file: Path
    first_line: int
    text: bytes

    @cached_property
    def lines(self) -> list[bytes]:
        """Each with its newline."""
        return io.BytesIO(self.text).readlines()

    @cached_property
    def line_count(self) -> int:
        """Quicker than splitting the text, which most blocks never need."""
        return int(np.count_nonzero(np.frombuffer(self.text, np.uint8) == ord("\n")))

    def damaged(self, row: int, cause: str) -> BadInput:
        """The error to raise, with the file and line of this row."""
        return BadInput(f"{self.file}:{self.first_line + row}: damaged: {cause}")

    def parse(self, schema: Mapping[str, Any]) -> pl.DataFrame:
        """A row for each line."""
        with contextlib.suppress(pl.exceptions.PolarsError):
            # Cutting out surface patterns that nobody asked for is quicker than letting polars walk past them.
            # A power cut can leave NUL bytes that span lines, and cutting would hide that damage.
            uncut = "arm" in schema or b"\0" in self.text
            text = self.text if uncut else _PATTERN.sub(b",", self.text)
            frame = pl.read_ndjson(text, schema=schema)
            whole = frame.height == self.line_count and not any(frame[key].has_nulls() for key in _REQUIRED)
            # In numpy, as polars would start a query that costs a third as much as the parsing.
            if whole and np.all(
                (frame["status"] == "ok").to_numpy() != np.isnan(frame["reward_db"].to_numpy())
            ):
                return frame
        if self.line_count == 1:
            raise self.damaged(
                0, f"not a step of this run: {self.text[:120].decode(errors='replace').strip()!r}"
            )
        # polars does not say where it failed, so halve the block until one line is left.
        half = self.line_count // 2
        head = LineBlock(self.file, self.first_line, b"".join(self.lines[:half]))
        tail = LineBlock(self.file, self.first_line + half, b"".join(self.lines[half:]))
        return pl.concat([head.parse(schema), tail.parse(schema)])


def read_blocks(file: Path, size: int = sys.maxsize) -> Iterator[LineBlock]:
    """The whole lines within the first `size` bytes. What follows them is torn, or is still being written."""
    line = 1
    # Once glibc has freed a buffer this large it keeps that much heap, which spares short trials page faults.
    with file.open("rb", buffering=_BLOCK_BYTES) as stream:
        while text := stream.read(min(_BLOCK_BYTES, size - stream.tell())):
            text += stream.readline(size - stream.tell())
            block = LineBlock(file, line, text[: text.rfind(b"\n") + 1])
            if block.text:
                yield block
            if not text.endswith(b"\n"):
                return
            line += block.line_count
