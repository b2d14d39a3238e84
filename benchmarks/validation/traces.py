"""Claim 6: channels that we did not write."""

import sys
from importlib.util import find_spec

import design
from estimates import by_trial, mean, percent_less, table
from runner import Skipped, shipped

_DROPS = "30"


def _replayed(runner, name):
    return runner.tuned(name, shipped(name), 1, design.TUNING_AXES[name])


def _by_file(run, titles):
    """Losses for each trace. Its drops, stretches or angles are the samples."""
    each = len(run.manifest["conditions"]) // len(titles)
    return {
        title: by_trial(run, "loss_db", slice(n * each, (n + 1) * each)) for n, title in enumerate(titles)
    }


def _still_table(losses_db, rivals):
    rows = [
        [
            title,
            f"{mean(each['gp-ucb']):.2f}",
            *(f"{percent_less(each['gp-ucb'], each[r]):.0f}" for r in rivals),
        ]
        for title, each in losses_db.items()
    ]
    return table(
        ["Trace", "`gp-ucb`'s loss (dB)", *(f"% less regret than `{rival}`" for rival in rivals)], rows
    )


def _link_data(runner, folder):
    """The shipped files name their traces from their own folder, which here is the output folder."""
    link = runner.out / folder
    if link.exists():
        return
    if not runner.data or not (runner.data / folder).is_dir():
        raise Skipped(f"it needs measured data: give DATA (or --data) a folder that holds {folder}/")
    link.unlink(missing_ok=True)
    link.symlink_to(runner.data.resolve() / folder)


def cdl(runner):
    for seed, model in enumerate("abcd", 1):
        folder = f"cdl-{model}"
        if (runner.out / folder / "bench.yaml").exists():
            continue
        if not find_spec("sionna"):
            install = f"{sys.executable} -m pip install -e '.[sionna]'"
            raise Skipped(f"it needs Sionna. In the project's folder, run: {install}")
        runner.command(
            folder, "cdl", model, "--drops", _DROPS, "--rows", "1", "--seed", str(seed), "--out", folder
        )
    losses_db = _by_file(_replayed(runner, "cdl"), ["CDL-A", "CDL-C", "CDL-D"])
    return _still_table(losses_db, ("ucb1", "thompson", "euclidean-gp-ucb"))


def talon(runner):
    _link_data(runner, "talon-ad7200")
    return _still_table(_by_file(_replayed(runner, "talon"), ["Talon AD7200"]), ("ucb1", "thompson"))


def deepsense(runner):
    _link_data(runner, "deepsense6g")
    run = _replayed(runner, "deepsense")
    drives, pooled = _by_file(run, ["Drive 2", "Drive 3", "Drive 4"]), by_trial(run, "loss_db")
    rows = [
        [
            f"`{label}`",
            *(f"{each[label].mean():.2f}" for each in drives.values()),
            f"{mean(pooled[label]):.2f}",
            "" if label == "gp-ucb" else f"{percent_less(pooled['gp-ucb'], pooled[label]):.0f}",
        ]
        for label in run.labels
    ]
    return table(["Loss (dB)", *drives, "All", "`gp-ucb` has % less"], rows)
