"""What every routine shares: its stages, the count of its captures, and how it fails."""

import collections
from collections.abc import Awaitable, Callable
from typing import Any, TypeAlias, TypeVar

from hil.drivers import DeviceUnusable

Result = TypeVar("Result")
Retry: TypeAlias = Callable[[Callable[[], Awaitable[Any]]], Awaitable[Any]]
ProgressCallback: TypeAlias = Callable[[str, int], None]


class CalibrationFailed(DeviceUnusable):
    """The measurements cannot be trusted: `problem` says why, and `remedy` what to change."""


class Procedure:
    """`retry` runs a step again after a passing fault, and `show` is given the stage and its captures so far.

    `discard` is how many stale captures the radio drops before each one that it returns.
    """

    def __init__(
        self, retry: Retry = lambda step: step(), show: ProgressCallback | None = None, discard: int = 0
    ) -> None:
        self.captures: collections.Counter[str] = collections.Counter()  # By stage.
        self.stage = "start"
        self.retry = retry
        self._show = show
        self._discard = discard

    async def take(self, step: Callable[[], Awaitable[Result]]) -> Result:
        """`step` sets all that it relies on, then captures. Stale captures and failed attempts are counted too."""

        def counted() -> Awaitable[Result]:
            self.captures[self.stage] += 1 + self._discard
            return step()

        result: Result = await self.retry(counted)
        if self._show:
            self._show(self.stage, self.captures[self.stage])
        return result
