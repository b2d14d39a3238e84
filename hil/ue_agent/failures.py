"""Reporting failures: a lasting one is logged once, and a task's is raised as itself."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator

logger = logging.getLogger(__name__)


class WarnOnce:
    """The warnings about one thing, such as the broker. `all_clear` is logged when it works again."""

    def __init__(self, all_clear: str) -> None:
        self._all_clear = all_clear
        self._logged: set[str] = set()

    def warn(self, message: str) -> None:
        """Log the message, unless it has been logged since the last `clear`."""
        if message not in self._logged:
            self._logged.add(message)
            logger.warning("%s", message)

    def clear(self) -> None:
        """Log the all-clear, if there was a warning."""
        if self._logged:
            self._logged.clear()
            logger.warning("%s", self._all_clear)


@contextlib.asynccontextmanager
async def task_group() -> AsyncIterator[asyncio.TaskGroup]:
    """Like `asyncio.TaskGroup`, but raises the first task's error in place of an ExceptionGroup."""
    try:
        async with asyncio.TaskGroup() as group:
            yield group
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from errors.exceptions[0].__cause__
