"""What a UE sends, and a memory of what it has sent before."""

import collections
from collections.abc import Hashable
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError, model_validator

LARGEST_MESSAGE_BYTES = 16 << 10
LONGEST_TEXT = 512
REMEMBERED_REPORTS = 100_000
_MID_SCALE_DBM = -100.0  # A modem's scale starts at -140 dBm or less, and ends at -44 or more.

Seconds = Annotated[float, Field(ge=0, lt=1e15)]
Text = Annotated[str | int, AfterValidator(lambda given: str(given)[:LONGEST_TEXT])]


class Malformed(ValueError):
    pass


class Message(BaseModel):
    model_config = ConfigDict(strict=True, frozen=True, defer_build=True)

    @classmethod
    def parse(cls, payload: bytes) -> Self:
        if len(payload) > LARGEST_MESSAGE_BYTES:
            raise Malformed(f"it is over the limit of {LARGEST_MESSAGE_BYTES:,} bytes")
        try:
            return cls.model_validate_json(payload)
        except ValidationError as error:
            first = error.errors()[0]
            raise Malformed(": ".join([*map(str, first["loc"][:1]), first["msg"]])) from None


class Pong(Message):
    nonce: str
    agent: Text | None = None
    received: Seconds
    sent: Seconds


class Report(Message):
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
        return self.window_s == 0 and self.rsrp_dbm is None and self.snr_db is None

    @property
    def is_under_scale(self) -> bool:
        is_low = self.rsrp_dbm is not None and self.rsrp_dbm < _MID_SCALE_DBM
        return bool(self.clipped) and is_low and self.unit != "dBFS"  # A radio only ever saturates.

    @property
    def is_over_scale(self) -> bool:
        return bool(self.clipped) and not self.is_under_scale

    @property
    def fix(self) -> dict[str, float]:
        """Empty without one. Receivers then log 0, 0."""
        if self.lat is None or self.lon is None or not (abs(self.lat) <= 90 and abs(self.lon) <= 180):
            return {}
        return {"lat": self.lat, "lon": self.lon} if self.lat or self.lon else {}

    def as_recorded(self) -> dict[str, Any]:
        """A record's own `time` is on the controller's clock."""
        fields = self.model_dump(exclude={"time", "lat", "lon"}, exclude_none=True)
        return fields | {"ue_time": self.time, "rsrp_dbm": self.rsrp_dbm} | self.fix


class Repeats:
    """Knows the latest keys again, in bounded memory."""

    def __init__(self) -> None:
        self._order: collections.deque[int] = collections.deque()
        self._known: set[int] = set()

    def is_new(self, *key: Hashable) -> bool:
        if (digest := hash(key)) in self._known:
            return False
        self._known.add(digest)
        self._order.append(digest)
        if len(self._order) > REMEMBERED_REPORTS:
            self._known.remove(self._order.popleft())
        return True
