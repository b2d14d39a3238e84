"""What the writers of reports and exports share. Users' text stays text."""

import polars as pl
import polars.selectors as cs

_FORMULA = r"^(\s*[=+\-@]|[\t\r])"


def printable(text: str) -> str:
    """XML, and so SVG, has no way to write a control character."""
    return "".join(character if character.isprintable() else " " for character in text)


def to_csv(table: pl.DataFrame, header: bool = True) -> bytes:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    names = pl.Series(table.columns).str.replace(_FORMULA, "'${1}")
    table = table.with_columns(cs.string().str.replace(_FORMULA, "'${1}"), cs.float().fill_nan(None))
    table.columns = names.to_list()
    return table.write_csv(include_header=header).encode()
