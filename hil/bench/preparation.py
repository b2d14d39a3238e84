"""What a connected bench does before its first TTI: its meter adapts, and its pace is checked."""

import logging
from pathlib import Path
from typing import Any

from hil.bench.bench import Bench
from hil.bench.timing import time_exchanges
from hil.drivers.preparation import Preparing
from hil.record.reader import read_events
from hil.record.writer import write_event

_log = logging.getLogger("hil")
_TIMED_EXCHANGES = 8  # Enough that one slow exchange does not decide.


async def prepare(bench: Bench, events_file: Path, condition: int) -> None:
    """Call the meter's `prepare`, again after each passing fault, and record what it found."""
    if not isinstance(meter := bench.meter, Preparing):
        return
    earlier = None
    for event in read_events(events_file):
        if event["kind"] == "prepared" and event["condition"] == condition:
            earlier = event
    found = await bench.retry(lambda: meter.prepare(bench, earlier))
    write_event(events_file, "prepared", condition=condition, **found)


async def check_pace(bench: Bench, tti_ms: float, events_file: Path, condition: int, quiet: bool) -> bool:
    """Record whether the bench keeps a TTI. Returns True if it does not, and then warns unless `quiet`."""
    timing = await time_exchanges(bench, _TIMED_EXCHANGES)
    event: dict[str, Any] = {"tti_ms": tti_ms, "kept": None, "faults": list(map(str, timing.faults))}
    if timing.durations_ms:
        event["kept"] = timing.keeps(tti_ms)
        event |= {"median_ms": timing.median_ms, "shortest_tti_ms": timing.shortest_tti_ms}
    write_event(events_file, "pace", condition=condition, **event)
    if event["kept"] is False and not quiet:
        advice = "%s. Set tti_ms to %g or more. The run goes on, and records each overrun."
        _log.warning(advice, timing.warning(tti_ms), timing.shortest_tti_ms)
    return event["kept"] is False
