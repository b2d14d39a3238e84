"""A figure with its caption and data, and the view of a study that figures and tables are made from."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import polars as pl
from matplotlib.figure import Figure

from hil.analysis.results import ConditionTrials, ExperimentResults, PolicyTrials
from hil.analysis.verdict import counted, level, needs_calibration
from hil.report.pooling import run_name
from hil.report.style import COLOURS

QUANTITIES = {
    "reward_db": "Reward",
    "loss_db": "Loss",
    "regret_db": "Cumulative regret",
    "gap_db": "Gap to swept best",
}


@dataclass(frozen=True)
class Chart:
    """A drawn figure, with the data that is saved beside it as CSV."""

    name: str  # Of its files, so never a user's text.
    title: str
    caption: str
    figure: Figure
    data: pl.DataFrame


@dataclass(frozen=True)
class StudyView:
    """A study and its summary, with one condition chosen for drawing."""

    results: ExperimentResults
    summary: Mapping[str, Any]
    condition: int = 0

    @property
    def has_conditions(self) -> bool:
        """Whether the experiment varies anything besides the policy."""
        return "conditions" in self.summary

    @property
    def conditions(self) -> list[Mapping[str, Any]]:
        """Each condition's part of the summary; the whole of it if nothing is varied."""
        return list(self.summary.get("conditions", [self.summary]))

    @property
    def run_names(self) -> str:
        """The study's runs, as `lab/monday + lab/tuesday`."""
        return " + ".join(map(run_name, self.results.runs))

    @property
    def confidence(self) -> str:
        """The level of the intervals, such as `95%`."""
        return level(self.results)

    @property
    def tags(self) -> list[str]:
        """Short warnings about the data, for the page's heading."""
        applies = {
            self.summary["origin"]: self.summary["origin"] != "measured",
            "uncalibrated": needs_calibration(self.results),
            "unfinished": self.results.finished_trials < self.results.planned_trials,
            "source absent": self.results.left_out,
            "unverified": self.summary["unverified"],
        }
        return [tag for tag in applies if applies[tag]]

    @cached_property
    def labels(self) -> list[str]:
        """The policies that are drawn: all, or those of highest reward where colours run out."""
        means = {label: each["mean_reward_db"] for label, each in self.summary["policies"].items()}
        best = sorted(means, key=lambda label: (means[label] is None, -(means[label] or 0.0)))[: len(COLOURS)]
        return [label for label in means if label in best]

    @cached_property
    def group(self) -> ConditionTrials:
        """The trials of the chosen condition."""
        return self.results.groups[self.condition]

    @property
    def samples(self) -> dict[str, PolicyTrials]:
        """Each drawn policy's values in those trials."""
        return {label: self.group.samples[label] for label in self.labels}

    @property
    def scores(self) -> dict[str, Mapping[str, Any]]:
        """Each drawn policy's entry in the summary of the chosen condition."""
        return {label: self.conditions[self.condition]["policies"][label] for label in self.labels}

    @property
    def shortfall(self) -> str | None:
        """How distance from the best arm is known: `loss_db`, or else `gap_db`, or not at all."""
        policies = self.summary["policies"].values()
        known = (key for key in ("loss_db", "gap_db") for each in policies if each[f"mean_{key}"] is not None)
        return next(known, None)

    @property
    def best(self) -> str:
        """What `shortfall` is measured from, in words."""
        return "the best arm" if self.shortfall == "loss_db" else "the swept best"

    def axis_name(self, quantity: str) -> str:
        """The name of one of `QUANTITIES`, with its unit."""
        unit = {"reward_db": self.results.metric.unit, "regret_db": "dB·TTIs"}.get(quantity, "dB")
        return f"{QUANTITIES[quantity]} ({unit})"

    def averaging(self, interval: str) -> str:
        """A sentence on what a mean is over, and what its `interval` (such as `bands`) shows."""
        trials = len(self.group.trials)
        if trials == 1:
            return "One trial." if self.results.finished_trials else "One unfinished trial."
        known = any(each["reward_ci_db"] for each in self.scores.values())
        meaning = f"; {interval} are {self.confidence} intervals" if known else ""
        return f"Mean of {counted(trials, 'trial')}{meaning}."
