"""Reads a steps file in blocks of whole lines, and names the line that is damaged."""

import contextlib
import re
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from hil.drivers.arms import Integers
from hil.errors import BadInput

_BLOCK_BYTES = 4 << 20
_PATTERN = re.compile(rb',"arm":\[[^"]*\],')  # Twice as fast as a class of digits and commas.
_REQUIRED = ("policy", "tti", "status")


@dataclass(frozen=True)
class Block:
    file: Path
    first_line: int
    text: bytes

    @cached_property
    def _ends(self) -> Integers:
        return np.flatnonzero(np.frombuffer(self.text, np.uint8) == ord("\n")) + 1

    @cached_property
    def lines(self) -> int:
        return int(np.count_nonzero(np.frombuffer(self.text, np.uint8) == ord("\n")))

    def line(self, row: int) -> bytes:
        return self.text[self._ends[row - 1] if row else 0 : self._ends[row]]

    def damaged(self, row: int, cause: str) -> BadInput:
        return BadInput(f"{self.file}:{self.first_line + row}: damaged: {cause}")

    def parse(self, schema: Mapping[str, Any]) -> pl.DataFrame:
        """A row for each line."""
        with contextlib.suppress(pl.exceptions.PolarsError):
            # Cutting out patterns that nobody asked for is quicker than letting polars walk past them.
            # A power cut can leave zeros from one line's pattern to another's, and those must be seen.
            uncut = "arm" in schema or b"\0" in self.text
            text = self.text if uncut else _PATTERN.sub(b",", self.text)
            frame = pl.read_ndjson(text, schema=schema)
            whole = frame.height == self.lines and not any(frame[key].has_nulls() for key in _REQUIRED)
            # In numpy, as polars would start a query that costs a third as much as the parsing.
            if whole and np.all(
                (frame["status"] == "ok").to_numpy() != np.isnan(frame["reward_db"].to_numpy())
            ):
                return frame
        if self.lines == 1:
            raise self.damaged(
                0, f"not a step of this run: {self.text[:120].decode(errors='replace').strip()!r}"
            )
        # polars does not say where it failed, so halve the block until one line is left.
        half = self.lines // 2
        head = Block(self.file, self.first_line, self.text[: self._ends[half - 1]])
        tail = Block(self.file, self.first_line + half, self.text[self._ends[half - 1] :])
        return pl.concat([head.parse(schema), tail.parse(schema)])


def read_blocks(file: Path, size: int = sys.maxsize) -> Iterator[Block]:
    """The whole lines within the first `size` bytes. What follows them is torn, or is still being written."""
    line = 1
    # Once glibc has freed a buffer this large it keeps that much heap, so short trials stop paging theirs in.
    with file.open("rb", buffering=_BLOCK_BYTES) as stream:
        while text := stream.read(min(_BLOCK_BYTES, size - stream.tell())):
            text += stream.readline(size - stream.tell())
            block = Block(file, line, text[: text.rfind(b"\n") + 1])
            if block.text:
                yield block
            if not text.endswith(b"\n"):
                return
            line += block.lines
