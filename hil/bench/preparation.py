"""Lets a bench's meter adapt before the first TTI, and records what it found."""

from pathlib import Path

from hil.bench.bench import Bench, BenchFault
from hil.drivers.preparation import Preparing
from hil.record.run import read_events
from hil.record.writer import write_event


async def prepare(bench: Bench, events_file: Path, condition: int) -> None:
    """Call the meter's `prepare`, again after each passing fault."""
    if not isinstance(bench.meter, Preparing):
        return
    earlier = None
    for event in read_events(events_file):
        if event["kind"] == "prepared" and event["condition"] == condition:
            earlier = event
    while True:
        try:
            found = await bench.meter.prepare(bench, earlier)
        except BenchFault as fault:
            await bench.recover(fault)
        else:
            write_event(events_file, "prepared", condition=condition, **found)
            return
