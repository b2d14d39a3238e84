"""Finds the character between a table's cells."""

import re
from pathlib import Path

from clevercsv import Detector

from hil.sims.replay.table import TraceError

_SEPARATORS = "\t;|, "
_SAMPLE_CHARACTERS = 10_000  # CleverCSV is slow on more, and a few lines decide.
_FINAL_NOTE = re.compile(r'[\t;|,]"?[^\W\d][^\t;|,]*$')
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|\.\d+)(e[-+]?\d+)?|nan|n/?a|-*", re.IGNORECASE)


def find_separator(path: Path, head: list[str], key: str) -> str:
    """CleverCSV's choice for a file's first lines, if their numbers bear it out. Empty for one column."""
    sample = [re.sub(r" *([\t;|,]) *|( )+", r"\1\2", line[:_SAMPLE_CHARACTERS].strip(" ")) for line in head]
    # Titles, comments and the header are ignored, unless there is nothing else.
    lines = list(filter(_is_mostly_numbers, sample)) or sample
    lines = lines[-min(20, 2 + _SAMPLE_CHARACTERS // len(lines[-1])) :]
    present = [mark for mark in _SEPARATORS if 2 * sum(mark in line for line in lines) >= len(lines)]
    if len(present) < 2:
        found = "".join(present)
    else:
        dialect = Detector().detect("\n".join(lines), present, method="consistency")
        found = (dialect and dialect.delimiter) or ""
        # Values end a line, so the right separator leaves the longest run of numbers there.
        runs = {separator: sum(_final_numbers(line, separator) for line in lines) for separator in present}
        if runs.get(found, -1) < max(runs.values()):
            choices = " or ".join(map(repr, present)).replace("'", '"')
            raise TraceError(path, f"its cells may be divided in several ways; set {key}: {choices}", key)
    if found == "," and all(re.fullmatch(r"[-+]?\d+,\d+|[^,]*", line) for line in head):
        cause = f"'{lines[-1]}' may be two numbers or one"
        raise TraceError(path, f'{cause}; set {key}: "," for two, or {key}: ";" for one', key)
    return found


def _is_mostly_numbers(line: str) -> bool:
    return sum(map(str.isdigit, line)) > sum(map(str.isalpha, line)) and not line.startswith(("#", "%", "!"))


def _final_numbers(line: str, separator: str) -> int:
    cells = [cell.strip(' "') for cell in _FINAL_NOTE.sub("", line).split(separator)]
    texts = [at for at, cell in enumerate(cells) if not _NUMBER.fullmatch(cell)]
    return sum(map(bool, cells[max(texts, default=-1) + 1 :]))
