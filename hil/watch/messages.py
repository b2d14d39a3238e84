"""What the page uses of a run's messages. A message that does not fit is dropped whole."""

from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from hil.config.experiment import MAX_POLICIES

Text = Annotated[str, Field(max_length=1000)]
Count = Annotated[int, Field(ge=0, lt=2**53)]
RunId = Annotated[str, Field(pattern=r"^[^/+#\p{C}]{1,128}$")]  # It goes into a topic.
State = Literal["running", "paused", "done", "stopped", "failed", "lost"]
ENDED = ("done", "stopped", "failed")
_MOST_DEVICES = 256


class Message(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)


class UeHealth(Message):
    state: Text
    age_s: float | None = None
    clock_offset_s: float | None = None
    clock_error_s: float | None = None
    reports: dict[Text, Count] = Field({}, max_length=64)


class Status(Message):
    state: State
    run_id: RunId
    time: float | None = None
    steps: Count = 0
    planned_steps: Count = 0
    faults: Count | None = None
    overruns: Count | None = None
    devices: dict[Text, Text] = Field({}, max_length=_MOST_DEVICES)
    ues: dict[Text, UeHealth] = Field({}, max_length=_MOST_DEVICES)
    commands: bool = False
    command_token: Text | None = None


class _Policy(Message):
    label: str


class _Experiment(Message):
    policies: list[_Policy] = Field(min_length=1, max_length=MAX_POLICIES)
    trials: Count
    clock: Text
    mode: Text
    block_ttis: int = Field(ge=1, le=10**12)
    guard_ttis: int = Field(ge=0, le=10**12)

    @property
    def round_ttis(self) -> int:
        """How long it takes until each policy has had a turn."""
        return len(self.policies) * (self.block_ttis + self.guard_ttis) if self.mode == "turns" else 1


class _Named(Message):
    name: Text


class _Device(Message):
    driver: str


class _Bench(_Named):
    devices: dict[str, _Device] = {}


class _Metric(_Named):
    unit: Text


class _Condition(Message):
    tti_ms: float | None = None


class Manifest(Message):
    run_id: str
    state: State
    reason: str | None = None
    simulated: bool = False
    bench: _Bench
    metric: _Metric
    experiment: _Experiment
    conditions: list[_Condition] = Field(min_length=1)

    @property
    def origin(self) -> str | None:
        """Where the numbers come from, unless they are being measured."""
        replayed = any(device.driver == "replay" for device in self.bench.devices.values())
        return "replayed" if replayed else "simulated" if self.simulated else None


class ArmSet(Message):
    kind: Literal["directions", "phases", "orientations", "cells", "indexed"]
    size: Count = 0
    points: list[list[float]] = []
    elements: Count = 0
    levels: Count = 0
    positions: list[tuple[float, float, float]] | None = None

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        widths = {len(point) for point in self.points}
        placed = len(self.points) == self.size and len(widths) == 1
        whole = {
            "directions": placed and widths == {3},
            "orientations": placed and widths == {4},
            "phases": placed and widths != {0},
            "cells": self.elements and self.levels,
            "indexed": self.size,
        }
        if not whole[self.kind]:
            raise ValueError(f"these are not whole {self.kind}")
        return self


class Posterior(Message):
    mean_db: list[float | None] = Field(min_length=1)
    sd_db: list[float | None]

    @model_validator(mode="after")
    def _lengths_agree(self) -> Self:
        if len(self.mean_db) != len(self.sd_db):
            raise ValueError("each mean needs its standard deviation")
        return self


class Belief(Message):
    condition: Count = 0
    trial: Count
    tti: Count
    policies: dict[str, Posterior] = Field(max_length=MAX_POLICIES)
