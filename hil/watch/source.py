"""What the page's server needs from a broker, a live folder or a playback."""

import abc
from typing import Any, Literal

from pydantic import BaseModel, Field

from hil.mqtt.commands import LONGEST_NOTE
from hil.watch.run_state import Banner, RunState


class PageRequest(BaseModel):
    """From the page's buttons. `run_id` is the run that the operator was looking at."""

    action: Literal["pause", "resume", "stop", "mark", "speed", "seek"]
    run_id: str
    note: str = Field("", max_length=LONGEST_NOTE)
    value: float = Field(0, ge=0, le=1e15)


class RunSource(abc.ABC):
    """Where the page's run comes from. `state` is replaced when another run begins."""

    state: RunState

    @abc.abstractmethod
    async def follow(self) -> None:
        """Keep `state` up to date until cancelled."""

    @abc.abstractmethod
    def banner(self) -> Banner:
        """Whether the run is live, and if not, why."""

    @abc.abstractmethod
    def refusal(self) -> str | None:
        """Why the run cannot be commanded just now."""

    async def carry_out(self, request: PageRequest) -> str | None:
        """Act on it, or else return why not, in words for the operator."""
        return self.refusal()

    def playback(self) -> dict[str, Any] | None:
        """The speed and position of a playback; None for a live run."""
        return None
