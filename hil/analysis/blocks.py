"""Reads a steps file in blocks of whole lines, and names the line that is damaged."""

import contextlib
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from hil.errors import BadInput

_BLOCK_BYTES = 16 << 20
REQUIRED = ("policy", "tti", "status")


@dataclass(frozen=True)
class Block:
    file: Path
    first_line: int
    lines: int
    text: bytes

    def damaged(self, row: int, cause: str) -> BadInput:
        return BadInput(f"{self.file}:{self.first_line + row}: damaged: {cause}")

    def parse(self, schema: Mapping[str, Any]) -> pl.DataFrame:
        """A row for each line."""
        with contextlib.suppress(pl.exceptions.PolarsError):
            frame = pl.read_ndjson(self.text, schema=schema)
            if frame.height == self.lines and not any(frame[key].has_nulls() for key in REQUIRED):
                return frame
        if self.lines == 1:
            raise self.damaged(
                0, f"not a step of this run: {self.text[:120].decode(errors='replace').strip()!r}"
            )
        # polars does not say where it failed, so halve the block until one line is left.
        half, lines = self.lines // 2, self.text.split(b"\n", self.lines // 2)
        head = Block(self.file, self.first_line, half, self.text[: -len(lines[-1])])
        tail = Block(self.file, self.first_line + half, self.lines - half, lines[-1])
        return pl.concat([head.parse(schema), tail.parse(schema)])


def read_blocks(file: Path, size: int = sys.maxsize) -> Iterator[Block]:
    """The whole lines within the first `size` bytes. What follows them is torn, or is still being written."""
    line, rest = 1, b""
    with file.open("rb") as stream:
        while fresh := stream.read(min(_BLOCK_BYTES, size - stream.tell())):
            text = rest + fresh
            end = text.rfind(b"\n") + 1
            rest = text[end:]
            if lines := text.count(b"\n"):
                yield Block(file, line, lines, text[:end])
                line += lines
