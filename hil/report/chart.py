"""A figure with its words and data, and the part of a study that it is drawn from."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import polars as pl
from matplotlib.figure import Figure

from hil.analysis.study import Group, Sample, Study
from hil.analysis.verdict import counted, level
from hil.report.style import COLOURS

QUANTITIES = {
    "reward_db": "Reward",
    "loss_db": "Loss",
    "regret_db": "Cumulative regret",
    "gap_db": "Gap to swept best",
}


@dataclass(frozen=True)
class Chart:
    name: str  # Of its files, so never a user's text.
    title: str
    caption: str
    figure: Figure
    data: pl.DataFrame


@dataclass(frozen=True)
class View:
    study: Study
    summary: Mapping[str, Any]
    condition: int = 0

    @cached_property
    def labels(self) -> list[str]:
        """The policies that are drawn: all, or those of highest reward where colours run out."""
        means = {label: each["mean_reward_db"] for label, each in self.summary["policies"].items()}
        best = sorted(means, key=lambda label: (means[label] is None, -(means[label] or 0.0)))[: len(COLOURS)]
        return [label for label in means if label in best]

    @cached_property
    def group(self) -> Group:
        return self.study.groups[self.condition]

    @property
    def samples(self) -> dict[str, Sample]:
        return {label: self.group.samples[label] for label in self.labels}

    @property
    def scores(self) -> dict[str, Mapping[str, Any]]:
        policies = self.summary.get("conditions", [self.summary])[self.condition]["policies"]
        return {label: policies[label] for label in self.labels}

    @property
    def shortfall(self) -> str | None:
        """What tells how far policies are from the best arm."""
        policies = self.summary["policies"].values()
        known = (
            name for name in ("loss_db", "gap_db") if any(p[f"mean_{name}"] is not None for p in policies)
        )
        return next(known, None)

    @property
    def best(self) -> str:
        return "the best arm" if self.shortfall == "loss_db" else "the swept best"

    def axis_name(self, quantity: str) -> str:
        unit = {"reward_db": self.study.metric.unit, "regret_db": "dB·TTIs"}.get(quantity, "dB")
        return f"{QUANTITIES[quantity]} ({unit})"

    def averaging(self, interval: str) -> str:
        """Says what a mean is over, and what its band or bar is."""
        trials = len(self.group.trials)
        if trials == 1:
            return "One trial." if self.study.finished_trials else "One unfinished trial."
        known = any(each["reward_ci_db"] for each in self.scores.values())
        told = f"; {interval} are {level(self.study)} intervals" if known else ""
        return f"Mean of {counted(trials, 'trial')}{told}."
