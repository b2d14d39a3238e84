"""All that is known of one run. Sources write on the board, and the server reads it."""

import collections
import math
import time
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import Field, TypeAdapter

from hil.config.experiment import MAX_POLICIES
from hil.record.positions import number
from hil.watch.messages import ArmSet, Belief, Manifest, Status
from hil.watch.series import Step, TrialSeries

MOST_EVENTS = 100
_REMEMBERED_SERIES = 20_000
_UNLISTED_EVENTS = ("late_report", "reference", "report", "origin")
_LONGEST_TEXT = 1000
_MOST_EVENT_FIELDS = 16
_Arms = TypeAdapter(Annotated[list[ArmSet], Field(min_length=1, max_length=2)])


@dataclass(slots=True)
class Tally:
    """Of the steps that were seen, in every trial."""

    index: int
    steps: int = 0
    rewarded: int = 0
    total_db: float = 0.0


class Board:
    """The `take_` methods accept any JSON. They raise ValueError for a message of the wrong form."""

    def __init__(self, run_id: str | None = None) -> None:
        self.run_id = run_id
        self.manifest: Manifest | None = None
        self.status: Status | None = None
        self.arms: list[ArmSet] = []
        self.belief: Belief | None = None
        self.trial = TrialSeries()
        self.tallies: dict[str, Tally] = {}
        self.events: collections.deque[dict[str, Any]] = collections.deque(maxlen=MOST_EVENTS)
        self.malformed = 0
        # On the monotonic clock. What a broker retained is of unknown age, and leaves these as they are.
        self.status_heard_s = self.step_heard_s = self.belief_heard_s = -math.inf
        self._last_ttis: dict[tuple[int, int, int], int] = {}

    @property
    def tti_ms(self) -> float | None:
        conditions = self.manifest.conditions if self.manifest else []
        index = max(self.trial.key[0], 0)
        return conditions[index].tti_ms if index < len(conditions) else None

    @property
    def steps_seen(self) -> int:
        return sum(tally.steps for tally in self.tallies.values())

    def take_manifest(self, content: Any) -> None:
        self.manifest = Manifest.model_validate(content)
        for policy in self.manifest.experiment.policies:
            self.tallies.setdefault(policy.label, Tally(len(self.tallies)))

    def take_status(self, status: Status, retained: bool = False) -> None:
        self.status = status
        if not retained:
            self.status_heard_s = time.monotonic()

    def take_arms(self, content: Any) -> None:
        self.arms = _Arms.validate_python(content)

    def take_belief(self, content: Any, retained: bool = False) -> None:
        self.belief = Belief.model_validate(content)
        if not retained:
            self.belief_heard_s = time.monotonic()

    def take_events(self, events: Any) -> None:
        for event in _array(events):
            if not (isinstance(event, dict) and isinstance(event.get("kind"), str)):
                self.malformed += 1
            elif event["kind"] not in _UNLISTED_EVENTS and (brief := _brief(event)) not in self.events:
                self.events.append(brief)

    def take_steps(self, steps: Any) -> None:
        """Steps keep their order within a trial, so one that is not the newest of its policy is a repeat."""
        drawn: list[tuple[int, float | None, Step]] = []
        last_ttis, shown, manifest, new = self._last_ttis, self.trial.key, self.manifest, False
        trials = manifest.experiment.trials if manifest else 2**53
        conditions = len(manifest.conditions) if manifest else 2**53
        for step in _array(steps):
            try:
                condition, trial, tti = step.get("condition", 0), step["trial"], step["tti"]
                reward_db = step["reward_db"]
                sound = (
                    type(condition) is type(trial) is type(tti) is int
                    and (0 <= condition < conditions and 0 <= trial < trials and 0 <= tti < 2**53)
                    and (reward_db is None or number(reward_db) is not None)
                )
                tally = sound and (self.tallies.get(step["policy"]) or self._new_tally(step["policy"]))
            except (AttributeError, KeyError, TypeError):
                tally = None
            if not tally:
                self.malformed += 1
                continue
            series = condition, trial, tally.index
            if tti <= last_ttis.get(series, -1):
                continue
            last_ttis[series], new = tti, True
            tally.steps += 1
            if reward_db is not None:
                tally.rewarded += 1
                tally.total_db += reward_db
            if (condition, trial) > shown:  # Where trials run side by side, the newest is drawn.
                shown, drawn = (condition, trial), []
            if (condition, trial) == shown:
                drawn.append((tally.index, reward_db, step))
        if shown != self.trial.key:
            self.trial = TrialSeries(shown, manifest.experiment.round_ttis if manifest else 1)
        self.trial.extend(drawn)
        if new:
            self.step_heard_s = time.monotonic()
        for series in (
            list(last_ttis)[:-_REMEMBERED_SERIES] if len(last_ttis) > 2 * _REMEMBERED_SERIES else ()
        ):
            del last_ttis[series]

    def _new_tally(self, label: Any) -> Tally | None:
        """Steps may come before the manifest that lists their policies."""
        fits = isinstance(label, str) and len(label) <= _LONGEST_TEXT and len(self.tallies) < MAX_POLICIES
        if self.manifest or not fits:
            return None
        return self.tallies.setdefault(label, Tally(len(self.tallies)))


def _array(content: Any) -> Iterable[Any]:
    if not isinstance(content, list):
        raise ValueError("not an array")
    return content


def _brief(event: dict[str, Any]) -> dict[str, Any]:
    """Its texts and numbers, and a list of names as one text."""
    brief: dict[str, Any] = {"kind": event["kind"][:64]}
    for name, value in list(event.items())[:_MOST_EVENT_FIELDS]:
        if isinstance(value, list) and all(isinstance(item, str) for item in value):
            value = ", ".join(value)
        brief.setdefault(name[:64], value[:_LONGEST_TEXT] if isinstance(value, str) else number(value))
    return {name: value for name, value in brief.items() if value is not None}
