"""Tells the operator when a reader cannot use its input, and quotes the line."""

import asyncio
import collections
import logging
import re

from hil.drivers.ue_readers.base import SignalLevel

WARN_AFTER_S = 3.0  # Outlasts two of OpenAirInterface's periods, the longest of any reader by default.
_QUOTED_CHARACTERS = 200

_log = logging.getLogger(__name__)


class InputMonitor:
    """Logs what is wrong with one reader's input, which messages call `name`."""

    def __init__(self, name: str) -> None:
        self.rejected: collections.Counter[str] = collections.Counter()  # By cause.
        self._name = name
        self._timer: asyncio.TimerHandle | None = None
        self._first = self._last = self._cause = ""
        self._warned = False

    def accept(self) -> None:
        """A line gave a value."""
        if self._timer:
            self._timer.cancel()
        if self._warned:
            _log.warning("%s gives values again", self._name)
        self._timer, self._warned = None, False

    def reject(self, line: str, cause: str, number: int | None = None) -> None:
        """A line is wrong in itself. The 1st, 10th, 100th and so on with each cause is logged at once."""
        kind = re.sub(r"\d+", "", cause)
        self.rejected[kind] += 1
        if (count := str(self.rejected[kind])).rstrip("0") == "1":
            place = f"line {number}" if number else "a line"
            again = "" if count == "1" else f" ({count} so far)"
            _log.warning("%s, %s is skipped: %s%s: %s", self._name, place, cause, again, _quote(line))

    def skip(self, line: str, cause: str) -> None:
        """A line gave no value, as some do in valid input. That is logged if no value follows in time."""
        self._last, self._cause = line, cause
        if self._timer is None:
            self._first, self._timer = line, asyncio.get_running_loop().call_later(WARN_AFTER_S, self._warn)

    def observe(self, level: SignalLevel) -> None:
        """Accept, reject or skip the line that a level was read from."""
        if level.problem:
            self.reject(level.raw or "", level.problem)
        if level.rsrp_dbm is not None:
            self.accept()
        elif not level.problem:
            self.skip(level.raw or "", "the UE reports no RSRP")

    def _warn(self) -> None:
        self._warned = True
        quoted = " ... ".join(map(_quote, dict.fromkeys([self._first, self._last])))
        _log.warning("%s has given no value for %g s: %s: %s", self._name, WARN_AFTER_S, self._cause, quoted)


def _quote(line: str) -> str:
    return repr(line[:_QUOTED_CHARACTERS])
