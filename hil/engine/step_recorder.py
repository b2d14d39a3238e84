"""Credits each reward to its step, and writes the steps in order however late the rewards come."""

import asyncio
import collections
import math
from typing import Any

from hil.drivers import PendingReading, Reading
from hil.engine.policy_runner import PolicyRunner
from hil.engine.run_control import Progress
from hil.errors import DeviceFailed, describe
from hil.record.schema import BOUND_FIELDS, Step, reward_or_bound_db
from hil.record.writer import TrialLog


def usable(reading: Reading) -> Reading:
    """The reading with a reward only if it is a sound one."""
    if reading.status != "ok":
        return Reading(None, reading.status, reading.loss_db, reading.details)
    if reading.reward_db is None or not math.isfinite(reading.reward_db):
        return Reading(None, "invalid", None, reading.details)
    return reading


def reading_so_far(reading: Reading | PendingReading) -> Reading:
    """The reading if it has arrived, and otherwise one that says why there is no reward."""
    if isinstance(reading, Reading):
        return reading
    if reading.reading.done() and not reading.reading.cancelled():
        return reading.reading.result()
    return reading.so_far()


class StepRecorder:
    """Holds a trial's open steps. A step that is closed waits for those before it, and is then written."""

    def __init__(self, log: TrialLog, progress: Progress) -> None:
        self._log = log
        self._progress = progress
        self._waiting: collections.deque[Step] = collections.deque()  # A step is open until it has a status.
        self._all_written = asyncio.Event()
        self._callback_error: Exception | None = None
        self._closed = False

    def credit(self, step: Step, runner: PolicyRunner, reading: Reading) -> None:
        """Close the step with its reading, and teach the policy."""
        reading = usable(reading)
        step["reward_db"] = reading.reward_db
        step["status"] = reading.status
        if reading.loss_db is not None:
            step["loss_db"] = reading.loss_db
        if reading.details:
            for key, value in reading.details.items():
                step.setdefault(key, value)  # type: ignore[misc]
        if (reward_db := reward_or_bound_db(step)) is not None:
            # The policy gets its own copy of a pattern, since the step is yet to be written.
            arm = step["arm"] if type(step["arm"]) is int else runner.arms.checked(step["arm"])
            if notes := runner.update(step["tti"], arm, reward_db, step.get("context")):
                step["notes"] = notes

    def append(self, step: Step) -> None:
        """Write the step now, or once it and all before it are closed."""
        if self._callback_error:
            raise self._callback_error
        self._waiting.append(step)
        self._write_closed()

    def credit_later(self, step: Step, runner: PolicyRunner, pending: PendingReading) -> None:
        """Credit the step when its reading comes, or close it with no reward when its wait ends."""

        def arrive(future: asyncio.Future[Reading]) -> None:
            timer.cancel()
            if future.cancelled():
                give_up()
            elif error := future.exception():
                self._fail(DeviceFailed(f"the reading of TTI {step['tti']} failed: {describe(error)}"))
            else:
                self._from_callback(step, runner, future.result())

        def give_up() -> None:
            has_come = pending.reading.done() and not pending.reading.cancelled()  # `arrive` is then due.
            if not has_come and "status" not in step:
                self._from_callback(step, runner, pending.so_far())

        timer = asyncio.get_running_loop().call_later(pending.wait_s, give_up)
        pending.reading.add_done_callback(arrive)

    async def drain(self) -> None:
        """Wait until every step has its reward or has waited long enough."""
        if self._waiting and not self._callback_error:
            self._all_written.clear()
            await self._all_written.wait()
        if self._callback_error:
            raise self._callback_error

    def close(self) -> None:
        """Write what is still open when a trial is cut short."""
        self._closed = True
        for step in self._waiting:
            if "status" not in step:
                step |= {"reward_db": None, "status": "stopped"}
        self._write_closed()

    def _from_callback(self, step: Step, runner: PolicyRunner, reading: Reading) -> None:
        if self._closed:
            return
        try:
            if "status" not in step:
                self.credit(step, runner, reading)
                self._write_closed()
            elif reading.status in ("ok", *BOUND_FIELDS):
                late: Any = {key: step.get(key) for key in ("policy", "tti", "arm", "context") if key in step}
                self.credit(late, runner, reading)
                self._log.event("late_report", **late)
        except Exception as error:
            self._fail(error)

    def _fail(self, error: Exception) -> None:
        """Hand the error to the loop. Raised in a callback, it would only be logged."""
        self._callback_error = error
        self._all_written.set()

    def _write_closed(self) -> None:
        waiting = self._waiting
        while waiting and "status" in waiting[0]:
            self._log.step(waiting[0])
            waiting.popleft()
            self._progress.steps += 1
        if not waiting:
            self._all_written.set()
