"""What every routine shares: its stages, the count of its captures, and how it fails."""

import collections
from collections.abc import Awaitable, Callable
from typing import Any, TypeAlias, TypeVar

Result = TypeVar("Result")
Persist: TypeAlias = Callable[[Callable[[], Awaitable[Any]]], Awaitable[Any]]
ProgressCallback: TypeAlias = Callable[[str, int], None]


class CalibrationFailed(Exception):
    """The measurements cannot be trusted. The message says what to change."""


class Procedure:
    """`persist` runs a step again after a passing fault, and `show` hears the stage and its captures so far.

    `discard` is how many stale captures the radio drops before each one that it returns.
    """

    def __init__(
        self, persist: Persist = lambda step: step(), show: ProgressCallback | None = None, discard: int = 0
    ) -> None:
        self.captures: collections.Counter[str] = collections.Counter()  # By stage.
        self.stage = "start"
        self.persist = persist
        self._show = show
        self._discard = discard

    async def take(self, step: Callable[[], Awaitable[Result]]) -> Result:
        """`step` sets all that it relies on, then captures. Stale captures and failed attempts are counted too."""

        def counted() -> Awaitable[Result]:
            self.captures[self.stage] += 1 + self._discard
            return step()

        result: Result = await self.persist(counted)
        if self._show:
            self._show(self.stage, self.captures[self.stage])
        return result
