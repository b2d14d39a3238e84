"""What those who watch a run ask of the loop. Other threads ask, and the loop answers between two TTIs."""

import asyncio
import logging
import time
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from hil.engine.player import Player
from hil.errors import describe

_log = logging.getLogger("hil")
_PAUSED_POLL_S = 0.02
_MOST_BELIEF_ARMS = 16_384


class WatchedPlayer(Player):
    _can_tell = True

    def belief(self) -> dict[str, Any] | None:
        """A rounded copy of the policy's posterior. A fault in it costs the picture, and not the run."""
        posterior = getattr(self._policy, "posterior", None)
        if not (posterior and self._can_tell and (self.arms.count or 0) <= _MOST_BELIEF_ARMS):
            return None
        try:
            mean_db, sd_db = (np.array(part, dtype=float).ravel().round(2) for part in posterior())
        except Exception as error:
            self._can_tell = False
            _log.warning("The posterior of policy '%s' is not shown: %s", self.label, describe(error))
            return None
        return {"mean_db": mean_db, "sd_db": sd_db}


class Audience:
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
        self._playing: WatchedPlayer | None = None
        self._played: set[WatchedPlayer] = set()  # Since the last belief: no other has learned much.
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

    def begin_turn(self, player: WatchedPlayer) -> None:
        self._playing = player
        self._played.add(player)

    def show_belief(self, keys: Mapping[str, int], tti: int) -> None:
        self.wants_belief = False
        if not (self._on_belief and self._playing):
            return
        self._beliefs |= {player.label: belief for player in self._played if (belief := player.belief())}
        self._played = {self._playing}
        if self._beliefs:
            self._on_belief({"time": time.time(), **keys, "tti": tti, "policies": self._beliefs})
