"""What readers rely on in a record's JSON. Other keys pass, so a later release may add some."""

from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from hil.errors import BadInput


class Shape(BaseModel):
    model_config = ConfigDict(strict=True, defer_build=True)

    @classmethod
    def check(cls, content: object, where: object) -> None:
        try:
            cls.model_validate(content)
        except ValidationError as error:
            problem = error.errors()[0]
            key = ".".join(map(str, problem["loc"]))
            raise BadInput(f"{where}: damaged: {key}{': ' * bool(key)}{problem['msg']}") from None


class _Policy(Shape):
    label: str


class _Experiment(Shape):
    ttis: int = Field(ge=1, le=10**10)
    trials: int = Field(ge=1, le=10**6)
    seed: int
    clock: Literal["virtual", "wall"]
    mode: Literal["turns", "solo"]
    keep: Literal["steps", "curves"]
    block_ttis: int
    guard_ttis: int
    reference: dict[str, Any] | None
    policies: list[_Policy] = Field(min_length=1)


class _Device(Shape):
    driver: str


class _Bench(Shape):
    name: str
    devices: dict[str, _Device]
    measure: str


class _Metric(Shape, extra="forbid"):
    name: str
    unit: str


class _Calibration(Shape):
    sha256: str | None


class _Condition(Shape):
    values: dict[str, Any]
    bench: _Bench
    tti_ms: float | None
    calibration: _Calibration


class Manifest(Shape):
    run_id: str
    state: str
    started: str
    ended: str | None = None
    experiment: _Experiment
    bench: _Bench
    metric: _Metric
    simulated: bool
    versions: dict[str, str]
    devices: dict[str, dict[str, Any]]
    calibration: _Calibration
    policy_sha256: dict[str, str]
    code_sha256: dict[str, str] = {}
    conditions: list[_Condition] = Field(min_length=1)


class Event(Shape):
    kind: str
    condition: int = 0


class _Reference(Event):
    trial: int
    tti: int
    ttis: int
    policy: str | None
    best_arm: int | None
    score_db: float | None
    rewards_db: list[float | None] = []
    lacking_arms: list[int] = []


EVENTS: dict[str, type[Event]] = {"reference": _Reference}


class ArmSet(Shape):
    kind: str
    size: int = 0
    points: list[list[float]] = []
    elements: int = 0
    levels: int = 0
    positions: list[list[float]] | None = None

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        widths = {len(point) for point in self.points}
        fitting = {"directions": {3}, "orientations": {4}, "phases": widths}
        if self.kind in fitting:
            whole = len(self.points) == self.size and len(widths) == 1 and widths == fitting[self.kind]
        elif self.kind == "cells":
            whole = self.elements > 0 and self.levels > 1
        else:
            whole = self.size > 0 and not self.points
        if not whole:
            raise ValueError(f"these are not whole '{self.kind}' arms")
        return self
