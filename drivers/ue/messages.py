"""The JSON messages that a UE sends, and a filter for those that are delivered twice."""

import collections
import math
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError, model_validator

LARGEST_MESSAGE_BYTES = 16 << 10
LONGEST_TEXT = 512  # Characters kept of any text from a UE.
REMEMBERED_REPORTS = 100_000  # Hours of one UE's reports, in bounded memory.
_MID_SCALE_DBM = -100.0  # A modem's scale starts at -140 dBm or less, and ends at -44 or more.

Seconds = Annotated[float, Field(ge=0, lt=1e15)]
Text = Annotated[str | int, AfterValidator(lambda given: str(given)[:LONGEST_TEXT])]


class MalformedMessage(ValueError):
    """A payload is not the message that its topic promises. `raw` is its start, as text."""

    def __init__(self, problem: str, payload: bytes) -> None:
        self.problem, self.raw = problem, payload[:LONGEST_TEXT].decode(errors="replace")


def first_problem(error: ValidationError) -> str:
    """Such as `seq: Field required`."""
    first = error.errors()[0]
    return ": ".join([*map(str, first["loc"][:1]), first["msg"]])


class UeMessage(BaseModel):
    """A message whose fields must have exactly their stated JSON types."""

    model_config = ConfigDict(strict=True, frozen=True, defer_build=True)

    @classmethod
    def parse(cls, payload: bytes) -> Self:
        """Raises `MalformedMessage`."""
        if len(payload) > LARGEST_MESSAGE_BYTES:
            raise MalformedMessage(f"it is over the limit of {LARGEST_MESSAGE_BYTES:,} bytes", payload)
        try:
            return cls.model_validate_json(payload)
        except ValidationError as error:
            raise MalformedMessage(first_problem(error), payload) from None


class Pong(UeMessage):
    """The answer to a ping, with when the UE received that and sent this, on its own clock."""

    nonce: str
    agent: Text | None = None
    received: Seconds
    sent: Seconds


class Report(UeMessage):
    """A measurement over the `window_s` that ends at `time`, in Unix seconds on the UE's clock."""

    seq: int = Field(ge=0, lt=2**63)
    time: Seconds
    window_s: Seconds
    rsrp_dbm: float | None = None
    snr_db: float | None = None
    lat: float | None = None
    lon: float | None = None
    agent: Text | None = None
    cell: Text | None = None
    unit: Text | None = None
    clipped: bool | None = None
    raw: Text | None = None

    @model_validator(mode="after")
    def _is_not_in_milliseconds(self) -> Self:
        if self.time > 1e11:
            raise ValueError("'time' must be in Unix seconds")
        return self

    @property
    def is_position_only(self) -> bool:
        """Whether it carries no measurement."""
        return self.window_s == 0 and self.rsrp_dbm is None and self.snr_db is None

    @property
    def is_under_scale(self) -> bool:
        """Whether it is clipped at the bottom of the modem's scale."""
        is_low = self.rsrp_dbm is not None and self.rsrp_dbm < _MID_SCALE_DBM
        return bool(self.clipped) and is_low and self.unit != "dBFS"  # A radio only ever saturates.

    @property
    def is_over_scale(self) -> bool:
        """Whether it is clipped at the top of the scale."""
        return bool(self.clipped) and not self.is_under_scale

    @property
    def fix(self) -> dict[str, float]:
        """`lat` and `lon` in degrees, or nothing. A receiver with no fix gives 0, 0."""
        if self.lat is None or self.lon is None or not (abs(self.lat) <= 90 and abs(self.lon) <= 180):
            return {}
        return {"lat": self.lat, "lon": self.lon} if self.lat or self.lon else {}

    def as_recorded(self) -> dict[str, Any]:
        """Its fields in a `report` event, where `time` is the controller's and this one's is `ue_time`."""
        fields = self.model_dump(exclude={"time", "lat", "lon"}, exclude_none=True)
        return fields | {"ue_time": self.time, "rsrp_dbm": self.rsrp_dbm} | self.fix


@dataclass(slots=True)
class ReceivedReport:
    """A report. Once located, all that it may have measured lies between `start_s` and `end_s` on our clock."""

    ue: str
    report: Report
    arrived_s: float
    start_s: float = math.nan
    end_s: float = math.nan


class DuplicateFilter:
    """Remembers the latest `REMEMBERED_REPORTS` keys."""

    def __init__(self) -> None:
        self._known: collections.OrderedDict[int, None] = collections.OrderedDict()

    def is_new(self, *key: Hashable) -> bool:
        """True only the first time that a key is given."""
        if (digest := hash(key)) in self._known:
            return False
        self._known[digest] = None
        if len(self._known) > REMEMBERED_REPORTS:
            self._known.popitem(last=False)
        return True
