"""What real sources, clocks and amplifiers do to a signal."""

from dataclasses import dataclass
from typing import Any


@dataclass
class Impairments:
    """The defaults are an ordinary lab."""


CLEAN: dict[str, Any] = {}  # The settings that turn every impairment off.
