"""Examines a bench, and says how to mend each fault."""

from collections.abc import Mapping
from typing import Any

from hil.config.bench_file import BenchSource
from hil.drivers.diagnostics import Diagnosis, Finding

__all__ = ["Diagnosis", "Finding", "diagnose"]


def diagnose(bench: BenchSource, *, mqtt: str | Mapping[str, Any] | None = None) -> Diagnosis:
    """Examine a bench, or an experiment's bench with its broker and TTI. `mqtt` names a broker to try.

    A bad file raises `BadInput`; faults are returned. A signal makes the bench safe, and then raises
    KeyboardInterrupt or SystemExit.
    """
    from hil.doctor.examination import examine  # Slow to import.

    return examine(bench, mqtt)
