"""Claim 5: the paper's premise, that the intrinsic kernel is the better model of a channel."""

import contextlib
import re
import shutil
import subprocess

import design
import numpy as np
from estimates import by_trial, mean, percent_less, table
from runner import EXPERIMENTS, HIL, children_cpu_s, is_done, shipped

from hil.report.kernels import held_out_scores

_TWIN_BENCH = "twin-bench.yaml"


def holdout(runner):
    rows = []
    for name, (title, bench, ttis) in design.HOLDOUT_BENCHES.items():
        run = runner.run(f"holdout-{name}", shipped("holdout") | {"bench": bench, "ttis": ttis})
        scores = held_out_scores(run, 0, run.manifest["experiment"]["trials"])
        errors_db = " / ".join(f"{trials[:, 0].mean():.2f}" for trials in scores.values())
        leads = [
            f"{mean(scores['intrinsic'][:, 1] - scores[rival][:, 1]):+.3f}" if rival in scores else ""
            for rival in ("euclidean", "embedding")
        ]
        rows.append([title, errors_db, *leads])
    head = [
        "Bench",
        "Rms error (dB): intrinsic / Euclidean / embedded",
        "Lead over Euclidean",
        "Over embedded",
    ]
    return table(head, rows)


@contextlib.contextmanager
def _serving(runner, name, bench, azimuth_deg):
    """`hil twin` in place of the bench's Phaser, with the source where the operator would have put it."""
    command = [*HIL, "twin", EXPERIMENTS / bench, "--out", _TWIN_BENCH, "--set", f"azimuth_deg={azimuth_deg}"]
    with subprocess.Popen(
        command, cwd=runner.out, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as twins:
        try:
            if not twins.stdout.readline():  # It prints the bench once it is serving.
                raise SystemExit(f"hil twin did not start:\n{twins.stderr.read()}")
            yield
        finally:
            before_s = children_cpu_s()
            twins.terminate()
            twins.wait()
            runner.charge(name, children_cpu_s() - before_s)


def twin(runner):
    campaign, gaps_db = shipped("phaser-torus"), {}
    for index, prompt in enumerate(campaign.pop("vary")["prompt"]):
        name, azimuth_deg = f"phaser-torus-{index}", int(re.search(r"-?\d+", prompt)[0])
        # A twin gets new ports each time, so its unfinished run cannot be resumed.
        if not is_done(runner.out / name):
            shutil.rmtree(runner.out / name, ignore_errors=True)
        with contextlib.ExitStack() as serving:
            if not is_done(runner.out / name):
                serving.enter_context(_serving(runner, name, campaign["bench"], azimuth_deg))
            run = runner.run(
                name, campaign | {"bench": _TWIN_BENCH, "mqtt": False, "seed": campaign["seed"] + index}
            )
        gaps_db[f"{azimuth_deg}°"] = by_trial(run, "gap_db")
    gaps_db["All four"] = {
        label: np.concatenate([each[label] for each in gaps_db.values()]) for label in run.labels
    }
    rows = [
        [
            *(place, f"{mean(each['gp-ucb']):.2f}"),
            *(
                f"{percent_less(each['gp-ucb'], each[rival]):.0f}"
                for rival in ("euclidean-gp-ucb", "embedded")
            ),
        ]
        for place, each in gaps_db.items()
    ]
    return table(["Source at", "`gp-ucb`'s gap (dB)", "% less than Euclidean", "% less than embedded"], rows)
