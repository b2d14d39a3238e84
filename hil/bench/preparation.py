"""What a connected bench does before its first TTI: its meter adapts, and its exchanges are timed."""

import decimal
import itertools
import logging
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from hil.bench.arms import as_bench_arm, sample_arms
from hil.bench.bench import Bench
from hil.bench.failures import BenchFault
from hil.drivers.preparation import Preparing
from hil.record.writer import write_event

_log = logging.getLogger("hil")
_TIMED_EXCHANGES = 8  # Enough that one slow exchange does not decide.
_BUDGET_S = 1.0  # So that a slow stage does not hold up the start of a run.
_MARGIN = 1.1  # On the advised TTI, for jitter that so few exchanges do not show.


async def prepare(
    bench: Bench, events_file: Path, condition: int, earlier: Mapping[str, Any] | None = None
) -> None:
    """Call the meter's `prepare`, again after each passing fault, and record what it found.

    `earlier` is this condition's last `prepared` event, on a resume.
    """
    if not isinstance(meter := bench.meter, Preparing):
        return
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


@dataclass(frozen=True)
class Timing:
    """How long each exchange took: apply, settle and measure. A policy's own time comes on top."""

    durations_ms: list[float]
    faults: list[BenchFault]

    @property
    def median_ms(self) -> float:
        """The typical exchange, to a microsecond."""
        return round(float(np.median(self.durations_ms)), 3)

    @property
    def shortest_tti_ms(self) -> float:
        """A tenth more than nine in ten exchanges need."""
        return rounded_up(_MARGIN * float(np.quantile(self.durations_ms, 0.9)))

    def keeps(self, tti_ms: float) -> bool:
        """One slow exchange among a handful is an overrun, and no reason to change the TTI."""
        return bool(np.quantile(self.durations_ms, 0.75) <= tti_ms)

    def warning(self, tti_ms: float) -> str:
        """The warning for a TTI that is not kept."""
        return f"this bench cannot keep a TTI of {tti_ms:g} ms: a step takes about {self.median_ms:.3g} ms"


def rounded_up(value: float) -> float:
    """To two significant digits."""
    return float(decimal.Context(2, decimal.ROUND_CEILING).create_decimal(f"{value:.6g}"))


async def time_exchanges(bench: Bench, most: int) -> Timing:
    """Up to `most` exchanges with a new arm each, or as many as fit in a second. One more comes first, untimed."""
    cycles = [itertools.cycle(sample_arms(arms, most + 1)) for arms in bench.arms.sets]
    arms = enumerate(itertools.islice(zip(*cycles, strict=True), most + 1))
    timing, end_s = Timing([], []), np.inf

    async def exchanges() -> None:
        """After a fault this goes on with the next arm, which is again untimed."""
        nonlocal end_s
        for since_connecting, (index, parts) in enumerate(arms):
            began_s = time.perf_counter()
            if index == 1:
                end_s = began_s + _BUDGET_S
            if began_s > end_s and (timing.durations_ms or len(timing.faults) > 1):
                return
            await bench.apply(as_bench_arm(parts))
            await bench.measure()
            if since_connecting:
                timing.durations_ms.append(1e3 * (time.perf_counter() - began_s))

    await bench.retry(exchanges, on_fault=timing.faults.append)
    return timing
