"""Times a connected bench's exchanges, for the doctor and for a run that is about to start."""

import decimal
import itertools
import logging
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from hil.bench.arms import sample_arms
from hil.bench.bench import Bench, BenchFault
from hil.drivers import Arm
from hil.record.writer import write_event

_log = logging.getLogger("hil")
_BUDGET_S = 1.0
_RUN_EXCHANGES = 8
_MARGIN = 1.1


@dataclass(frozen=True)
class Timing:
    """How long each exchange took: apply, settle and measure. A policy's own time comes on top."""

    durations_ms: list[float]
    faults: list[BenchFault]

    @property
    def median_ms(self) -> float:
        return round(float(np.median(self.durations_ms)), 3)

    @property
    def shortest_tti_ms(self) -> float:
        """A tenth more than nine in ten exchanges need."""
        return rounded_up(_MARGIN * float(np.quantile(self.durations_ms, 0.9)))

    def keeps(self, tti_ms: float) -> bool:
        """One slow exchange among a handful is an overrun, and no reason to change the TTI."""
        return bool(np.quantile(self.durations_ms, 0.75) <= tti_ms)

    def complaint(self, tti_ms: float) -> str:
        return f"this bench cannot keep a TTI of {tti_ms:g} ms: a step takes about {self.median_ms:.3g} ms"


def rounded_up(value: float) -> float:
    """To two significant digits."""
    return float(decimal.Context(2, decimal.ROUND_CEILING).create_decimal(f"{value:.6g}"))


def as_bench_arm(parts: list[Arm] | tuple[Arm, ...]) -> Any:
    return parts[0] if len(parts) == 1 else tuple(parts)


async def time_exchanges(bench: Bench, most: int) -> Timing:
    """Up to `most` exchanges with a new arm each, or as many as fit in a second. One more comes first, untimed."""
    cycles = [itertools.cycle(sample_arms(arms, most + 1)) for arms in bench.arms.sets]
    timing, warm, end_s = Timing([], []), False, np.inf
    for parts in itertools.islice(zip(*cycles, strict=True), most + 1):
        began_s = time.perf_counter()
        try:
            await bench.apply(as_bench_arm(parts))
            await bench.measure()
        except BenchFault as fault:
            timing.faults.append(fault)
            await bench.recover(fault)
            warm = False
        else:
            if warm:
                timing.durations_ms.append(1e3 * (time.perf_counter() - began_s))
            warm = True
        end_s = min(end_s, time.perf_counter() + _BUDGET_S)
        if time.perf_counter() > end_s and (timing.durations_ms or len(timing.faults) > 1):
            break
    return timing


class PaceCheck:
    """Records each bench's pace before its first TTI, and warns once in a run if a TTI is too short."""

    def __init__(self, events_file: Path) -> None:
        self._events_file = events_file
        self._warned = False

    async def __call__(self, bench: Bench, tti_ms: float, condition: int) -> None:
        timing = await time_exchanges(bench, _RUN_EXCHANGES)
        event: dict[str, Any] = {"tti_ms": tti_ms, "kept": None, "faults": list(map(str, timing.faults))}
        if timing.durations_ms:
            event |= {
                "kept": timing.keeps(tti_ms),
                "median_ms": timing.median_ms,
                "shortest_tti_ms": timing.shortest_tti_ms,
            }
        write_event(self._events_file, "pace", condition=condition, **event)
        if event["kept"] is False and not self._warned:
            self._warned = True
            _log.warning(
                "%s. Set tti_ms to %g or more. The run goes on, and records each overrun.",
                timing.complaint(tti_ms),
                timing.shortest_tti_ms,
            )
