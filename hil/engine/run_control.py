"""How a run is stopped, paused and watched. Other threads ask, and the loop answers between two TTIs."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from hil.engine.policy_runner import PolicyRunner
from hil.record.schema import Belief, TrialKeys
from hil.stop import Stop

_PAUSED_POLL_S = 0.02  # Quicker than a person notices.


@dataclass
class Progress:
    """Counts over the whole run: steps on record, TTIs with a device fault, and TTIs that overran."""

    steps: int = 0
    faults: int = 0
    overruns: int = 0


class RunControl:
    """`on_pause` is called when `paused` changes. With no `on_belief`, no policy is asked for its posterior."""

    def __init__(
        self, on_pause: Callable[[], None] = lambda: None, on_belief: Callable[[Belief], None] | None = None
    ) -> None:
        self.stop, self.progress = Stop(), Progress()
        self.wants_pause = self.wants_belief = self.paused = False
        self._on_pause, self._on_belief = on_pause, on_belief
        self.begin_trial()

    async def wait_while_paused(self) -> None:
        """Return once `wants_pause` is cleared."""
        self.paused = True
        try:
            self._on_pause()
            while self.wants_pause:  # noqa: ASYNC110 (another thread clears it)
                await asyncio.sleep(_PAUSED_POLL_S)
        finally:
            self.paused = False
        self._on_pause()

    def begin_trial(self) -> None:
        """Forget the last trial's policies."""
        self._playing: PolicyRunner | None = None
        self._played: set[PolicyRunner] = set()  # Since the last belief: no other has learned much.
        self._beliefs: dict[str, Any] = {}

    def begin_turn(self, runner: PolicyRunner) -> None:
        """Note which policy plays now."""
        self._playing = runner
        self._played.add(runner)

    def publish_belief(self, keys: TrialKeys, tti: int) -> None:
        """Hand each policy's latest posterior to `on_belief`. Only the loop's thread may call this."""
        self.wants_belief = False
        if not (self._on_belief and self._playing):
            return
        self._beliefs |= {runner.label: belief for runner in self._played if (belief := runner.belief())}
        self._played = {self._playing}
        if self._beliefs:
            self._on_belief({"time": time.time(), **keys, "tti": tti, "policies": self._beliefs})
