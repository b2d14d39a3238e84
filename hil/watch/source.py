"""What the server asks of a source of runs, and how fresh a live one is."""

import abc
import math
import time
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel, Field

from hil.mqtt.commands import LONGEST_NOTE
from hil.watch.board import Board
from hil.watch.messages import ENDED

SILENCE_S = 3.0  # A controller sends its status twice a second.
_BEHIND_S = 5.0
_LATE_TTIS = 3


class Refused(Exception):
    """Its message tells the operator why a request was not carried out."""


class Request(BaseModel):
    """From the page. `run_id` is the run that the operator was looking at."""

    action: Literal["pause", "resume", "stop", "mark", "speed", "seek"]
    run_id: str
    note: str = Field("", max_length=LONGEST_NOTE)
    value: float = Field(0, ge=0, le=1e15)


class Condition(NamedTuple):
    level: str  # waiting, live, paused, stale, playback, or how the run ended.
    detail: str = ""


class Source(abc.ABC):
    """`board` is replaced when another run begins."""

    board: Board

    @abc.abstractmethod
    async def follow(self) -> None:
        """Keep the board up to date until cancelled."""

    @abc.abstractmethod
    def condition(self) -> Condition: ...

    @abc.abstractmethod
    def refusal(self) -> str | None:
        """Why the run cannot be commanded just now."""

    @abc.abstractmethod
    async def carry_out(self, request: Request) -> None: ...

    def playback(self) -> dict[str, Any] | None:
        return None


def status_is_fresh(board: Board) -> bool:
    return time.monotonic() - board.status_heard_s < SILENCE_S


def ending(board: Board) -> Condition | None:
    """The manifest tells of the end even when the broker has ended with the run."""
    reason = f" ({board.manifest.reason})" if board.manifest and board.manifest.reason else ""
    for told in filter(None, [board.manifest, board.status]):
        if told.state in ENDED:
            return Condition(told.state, f"This run has ended{reason}.")
    return None


def flow(board: Board) -> Condition:
    """Whether steps are coming as they should. Ages are on our own clock, which the run's need not match."""
    tti_s = (board.tti_ms or 0.0) / 1e3
    quiet_s = time.monotonic() - board.step_heard_s
    if math.isinf(quiet_s):
        return Condition("waiting", "No step has come yet.")
    if quiet_s > max(SILENCE_S, _LATE_TTIS * tti_s):
        return Condition("stale", f"No step for {span(quiet_s)}.")
    timed = board.manifest and board.manifest.experiment.clock == "wall"
    if timed and board.status and board.status.time and board.trial.last_time_s:
        behind_s = board.status.time - board.trial.last_time_s
        if behind_s > _BEHIND_S + _LATE_TTIS * tti_s:
            return Condition("stale", f"These steps are {span(behind_s)} old.")
    return Condition("live")


def span(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.0f} h"
