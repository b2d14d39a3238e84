"""What those who watch a run ask of the loop. Other threads ask, and the loop answers between two TTIs."""

import asyncio
import time
from collections.abc import Callable, Mapping
from typing import Any

from hil.engine.policy_runner import PolicyRunner

_PAUSED_POLL_S = 0.02


class RunControl:
    """`on_pause` is called when `paused` changes. With no `on_belief`, no policy is asked for its posterior."""

    def __init__(
        self,
        on_pause: Callable[[], None] = lambda: None,
        on_belief: Callable[[dict[str, Any]], None] | None = None,
    ) -> None:
        self.wants_pause = False
        self.wants_belief = False
        self.paused = False
        self._on_pause, self._on_belief = on_pause, on_belief
        self._playing: PolicyRunner | None = None
        self._played: set[PolicyRunner] = set()  # Since the last belief: no other has learned much.
        self._beliefs: dict[str, dict[str, Any]] = {}

    async def sit_out_pause(self) -> None:
        self.paused = True
        try:
            self._on_pause()
            while True:
                await asyncio.sleep(_PAUSED_POLL_S)
                if not self.wants_pause:
                    break
        finally:
            self.paused = False
        self._on_pause()

    def begin_trial(self) -> None:
        self._playing, self._played, self._beliefs = None, set(), {}

    def begin_turn(self, runner: PolicyRunner) -> None:
        self._playing = runner
        self._played.add(runner)

    def show_belief(self, keys: Mapping[str, int], tti: int) -> None:
        self.wants_belief = False
        if not (self._on_belief and self._playing):
            return
        self._beliefs |= {runner.label: belief for runner in self._played if (belief := runner.belief())}
        self._played = {self._playing}
        if self._beliefs:
            self._on_belief({"time": time.time(), **keys, "tti": tti, "policies": self._beliefs})
