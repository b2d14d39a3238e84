"""Paces TTIs on the wall clock."""

import asyncio
import time

# The event loop wakes up to a millisecond late, so the end of each wait is slept outside it.
_LOOP_TIMER_SLACK_S = 0.002


async def sleep_until(deadline_s: float) -> None:
    """Wait until `time.perf_counter()` reaches the deadline. Other tasks always get a turn."""
    await asyncio.sleep(max(0.0, deadline_s - time.perf_counter() - _LOOP_TIMER_SLACK_S))
    if (left_s := deadline_s - time.perf_counter()) > 0:
        time.sleep(left_s)  # noqa: ASYNC251


class Pace:
    """Slots on a fixed grid, so that lateness never adds up. With no period, TTIs follow back to back."""

    def __init__(self, period_s: float | None) -> None:
        self._period_s = period_s or 0.0
        self._slot_end_s: float | None = None

    async def next_slot(self) -> None:
        """Wait for the start of the next slot."""
        now_s = time.perf_counter()
        start_s = self._slot_end_s or now_s
        if self._period_s and now_s > start_s:
            # Slots that have passed are given up. Catching up would squeeze the next TTIs.
            start_s += (now_s - start_s) // self._period_s * self._period_s
        self._slot_end_s = start_s + self._period_s
        await sleep_until(start_s)

    def restart(self) -> None:
        """Begin a new grid, so that the first slot after a pause is a whole one."""
        self._slot_end_s = None

    def left_s(self) -> float | None:
        """What remains of the present slot; None with no period."""
        return self._slot_end_s - time.perf_counter() if self._period_s and self._slot_end_s else None

    def overrun_s(self) -> float:
        """How far the present TTI has run past the end of its slot."""
        return max(0.0, -(self.left_s() or 0.0))
