"""Adds up the digests of a run's trials, or of several runs of the same design."""

import array
import collections
import contextlib
import itertools
import math
from collections.abc import Container, Generator, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from hil.analysis.absence import absences
from hil.analysis.alignment import Spell
from hil.analysis.blocks import read_blocks
from hil.analysis.digest import (
    FIGURES,
    Digest,
    DigestSettings,
    add_limits,
    bin_ends,
    digest_trial,
    read_curves,
)
from hil.analysis.histogram import Histogram
from hil.analysis.statistics import Moments
from hil.analysis.sweeps import Sweep, sweep_of
from hil.config.analysis import Analysis
from hil.config.node import ConfigNode
from hil.drivers import Metric
from hil.drivers.arms import Floats, Integers
from hil.errors import BadInput
from hil.record.run import Run, read_events, reading

_MOST_LISTED_EVENTS = 200
_ROUTINE_EVENTS = ("reference", "report", "late_report", "connected")  # They would crowd out the faults.


class Sample:
    """One policy's trials in one condition."""

    def __init__(self) -> None:
        self.curves: dict[str, Moments] = {}
        self.histograms: dict[str, Histogram] = collections.defaultdict(Histogram)
        self.spells: collections.Counter[Spell] = collections.Counter()
        self.arms: dict[str, Any] | None = None
        self._figures = array.array("d")
        self._fingerprints = array.array("q")

    def add(self, digest: Digest) -> None:
        self._figures.extend([digest.figures.get(name, math.nan) for name in FIGURES])
        rewards_db = np.append(digest.curves.get("reward_db", []), digest.figures.get("reward_db", math.nan))
        self._fingerprints.append(hash(np.where(np.isnan(rewards_db), np.inf, rewards_db.round(9)).tobytes()))
        for name, curve in digest.curves.items():
            if name in self.curves:
                self.curves[name].add(curve)
            else:
                self.curves[name] = Moments.of(curve[:, None])
        for name, histogram in digest.histograms.items():
            self.histograms[name].add(histogram)
        self.spells.update({(length, ended): count for length, ended, count in digest.spells})
        self.arms = self.arms or digest.arms

    @property
    def fingerprints(self) -> Integers:
        """A number for each trial, which is the same for trials whose rewards repeat one another."""
        return np.array(self._fingerprints, dtype=np.int64)

    def means(self) -> Floats:
        """Of each of FIGURES, over the trials that know it."""
        return Moments.of(np.array(self._figures).reshape(-1, len(FIGURES)).T).mean

    def __getitem__(self, figure: str) -> Floats:
        """Its value in each trial."""
        return np.array(self._figures[FIGURES.index(figure) :: len(FIGURES)])


class Group:
    """The trials of one condition. Every policy has the same trials, in the same order."""

    def __init__(self, labels: list[str], steps: int) -> None:
        self.samples = {label: Sample() for label in labels}
        self.bin_ends = bin_ends(steps)
        self.trials: list[int] = []

    def add(self, number: int, digests: list[Digest]) -> None:
        self.trials.append(number)
        for sample, digest in zip(self.samples.values(), digests, strict=True):
            sample.add(digest)


@dataclass
class Tally:
    """Counts over every recorded step of a policy, in finished trials or not."""

    counts: collections.Counter[str] = field(default_factory=collections.Counter)
    statuses: collections.Counter[str] = field(default_factory=collections.Counter)
    detected_shares: list[float] = field(default_factory=list)  # By trial.


@dataclass(frozen=True)
class Absence:
    """A finished trial that is left out, because its source was absent `throughout` or `partly`."""

    run_id: str
    condition: int
    trial: int
    absent: str


class Study:
    def __init__(self, run: Run) -> None:
        """Empty until `add`. Its design is that of `run`."""
        self.manifest, self.labels = run.manifest, run.labels
        self.design: dict[str, Any] = run.manifest["experiment"]
        self.metric = Metric(**run.manifest["metric"])
        self.analysis = ConfigNode(self.design.get("analysis") or {}, str(run.manifest_file)).read(Analysis)
        self.conditions: list[dict[str, Any]] = run.manifest["conditions"]
        self.runs: list[Run] = []
        self.planned_trials = 0
        self.finished = [
            Group(self.labels, self.design["ttis"]) for _ in self.conditions
        ]  # But for `left_out`.
        self.left_out: list[Absence] = []
        self.tallies = [{label: Tally() for label in self.labels} for _ in self.conditions]
        self.event_counts: collections.Counter[str] = collections.Counter()
        self.events: list[dict[str, Any]] = []  # The first of those that a reader wants to see.
        self._reported_late: set[tuple[str, int, int]] = (
            set()
        )  # The run, condition and number of such trials.
        self._longest_unfinished: tuple[float, int, Group] | None = None

    @property
    def finished_trials(self) -> int:
        return self.counted_trials + len(self.left_out)

    @property
    def counted_trials(self) -> int:
        """Those that are behind means and comparisons."""
        return sum(len(group.trials) for group in self.finished)

    @property
    def groups(self) -> list[Group]:
        """What figures are drawn from: finished trials or, until there is one, the longest unfinished trial."""
        if self.finished_trials or not self._longest_unfinished:
            return self.finished
        _, condition, group = self._longest_unfinished
        return [group if index == condition else empty for index, empty in enumerate(self.finished)]

    def add(self, run: Run, skip: Container[int] = ()) -> None:
        """Read a run, but for the trials whose index is in `skip`."""
        judged = {
            (each.condition, each.trial) for each in self.left_out if each.run_id == run.manifest["run_id"]
        }
        self.runs.append(run)
        trials = run.manifest["experiment"]["trials"]
        self.planned_trials += sum(index not in skip for index in range(trials * len(self.conditions)))
        # Sizes come first: in a live run, every step within them then has its sweep among the events.
        files = trial_files(run)
        if files and not run.events_file.exists():  # It would pass for a run with no faults.
            raise BadInput(f"{run.events_file}: damaged: the file is missing")
        sweeps = self._read_events(run)

        def finished() -> Iterator[tuple[int, int, list[Digest]]]:
            for index, (file, size) in files.items():
                condition, number = divmod(index, trials)
                if condition >= len(self.conditions):
                    raise BadInput(f"{file}: the run's manifest plans no such trial")
                if index not in skip and (condition, number) not in judged:
                    digests = self._digests(run, file, size, condition, number, sweeps[condition, number])
                    add_limits(digests, sweeps[condition, number])
                    if self._tally(file, condition, number, digests):
                        yield condition, number, digests

        for condition, found in itertools.groupby(finished(), lambda trial: trial[0]):
            counted = ((number, digests) for _, number, digests in found)
            if not self.manifest["simulated"]:
                counted = self._with_source(run, condition, dict(counted), sweeps)
            for number, digests in counted:
                self.finished[condition].add(number, digests)

    def _with_source(
        self,
        run: Run,
        condition: int,
        trials: dict[int, list[Digest]],
        sweeps: dict[tuple[int, int], list[Sweep]],
    ) -> Generator[tuple[int, list[Digest]], None, None]:
        """The trials whose source was present. The others go to `left_out`."""
        scores_db = ([sweep.score_db for sweep in sweeps[condition, number]] for number in trials)
        lowest_db = [float(np.min(np.array(each or [None], dtype=float))) for each in scores_db]
        bench = self.conditions[condition]["bench"]
        is_ue = bench["devices"].get(bench["measure"], {}).get("driver") == "ue"
        found = absences(list(trials.values()), lowest_db, by_level=not is_ue)
        for (number, digests), absent in zip(trials.items(), found, strict=True):
            trial = run.manifest["run_id"], condition, number
            # Reports that were only held up show that the source was there.
            held_up = trial in self._reported_late and not any(
                "no-value" in each.statuses for each in digests
            )
            if absent and not held_up:
                self.left_out.append(Absence(*trial, absent))
            else:
                yield number, digests

    def _digests(
        self, run: Run, file: Path, size: int, condition: int, number: int, sweeps: list[Sweep]
    ) -> list[Digest]:
        if file.suffix == ".jsonl":
            bench, timed = self.conditions[condition]["bench"], self.design["clock"] == "wall"
            real = not self.manifest["simulated"]
            recipe = DigestSettings(self.labels, self.analysis, self.metric, bench, timed, bool(sweeps), real)
            # A live run may have replaced it by its curves.
            with reading(file), contextlib.suppress(FileNotFoundError):
                return digest_trial(read_blocks(file, size), recipe, sweeps, number)
        return read_curves(run.curves_file(int(file.stem)), self.labels)

    def _tally(self, file: Path, condition: int, number: int, digests: list[Digest]) -> bool:
        """Count a trial's steps, and say whether it is finished."""
        steps = [digest.figures["steps"] for digest in digests]
        if max(steps) > self.design["ttis"]:
            raise BadInput(f"{file}: damaged: it holds more steps than the run's manifest plans")
        for tally, digest in zip(self.tallies[condition].values(), digests, strict=True):
            for name in ("steps", "rewarded_steps", "overruns"):
                tally.counts[name] += int(digest.figures.get(name, 0))
            tally.statuses.update(digest.statuses)
            if "detected_share" in digest.figures:
                tally.detected_shares.append(digest.figures["detected_share"])
        if min(steps) == self.design["ttis"]:
            return True
        if sum(steps) > (self._longest_unfinished[0] if self._longest_unfinished else 0):
            group = Group(self.labels, int(max(steps)))
            group.add(number, digests)
            self._longest_unfinished = sum(steps), condition, group
        return False

    def _read_events(self, run: Run) -> dict[tuple[int, int], list[Sweep]]:
        sweeps = collections.defaultdict(list)
        for event in read_events(run.events_file):
            kind = event["kind"]
            self.event_counts[kind] += 1
            if kind == "reference":
                sweeps[event.get("condition", 0), event["trial"]].append(sweep_of(event))
            if kind == "late_report":
                self._reported_late.add(
                    (run.manifest["run_id"], event.get("condition", 0), event.get("trial", 0))
                )
            if kind not in _ROUTINE_EVENTS and len(self.events) < _MOST_LISTED_EVENTS:
                self.events.append(event)
        return sweeps


def trial_files(run: Run) -> dict[int, tuple[Path, int]]:
    """The file and size of each recorded trial, in order. Its curves outrank steps that are yet to be deleted."""

    def found() -> Iterator[tuple[int, tuple[Path, int]]]:
        for kind in (("steps", ".jsonl"), ("curves", ".jsonl"), ("curves", ".json")):
            for file in run.files(*kind):
                with contextlib.suppress(FileNotFoundError):
                    yield int(file.stem), (file, file.stat().st_size)

    return dict(sorted(dict(found()).items()))


def study_of(run: Run) -> Study:
    """Kept with the `Run` while its files stay as they are, so that summary and report share one reading."""
    state = trial_files(run), run.events_file.exists() and run.events_file.stat().st_size
    kept: tuple[object, Study] | None = vars(run).get("_study")
    if not kept or kept[0] != state:
        study = Study(run)
        study.add(run)
        kept = vars(run)["_study"] = state, study
    return kept[1]
