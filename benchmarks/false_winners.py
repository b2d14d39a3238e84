"""How often two identical policies yield a winner, and how often a true gap of 1 dB is found.

Each campaign runs two copies of a learning policy, taking turns on a drifting simulated channel. For the gap,
the same record is judged again with 1 dB taken off one copy's rewards, as an attenuator would: policies do not
depend on the level of their rewards, so that copy would have played the same arms.
"""

import argparse
import collections
import tempfile
from pathlib import Path

from scipy import stats

import hil
from hil.analysis.summary import write_summary
from hil.record.reader import read_json, read_lines
from hil.record.writer import to_json

GAP_DB = 1.0
ROWS = {
    "winner": "Identical policies: a winner is named",
    "winner_by_tti": "Identical policies: a t-test over TTIs would name one",
    "covered": "Identical policies: the 95% interval holds 0 dB",
    "gap_found": "1 dB apart: the better one wins",
    "gap_reversed": "1 dB apart: the worse one wins",
    "gap_equivalent": "1 dB apart: they are called equivalent",
}


def campaign(seed: int, policy: str, trials: int, ttis: int) -> dict[str, bool]:
    experiment = {
        "bench": "sim:phaser-walk",
        "policies": [{"name": policy, "label": label} for label in "ab"],
        "mode": "turns",
        "trials": trials,
        "ttis": ttis,
        "seed": seed,
        "mqtt": False,
    }
    with tempfile.TemporaryDirectory() as folder:
        run = hil.run(experiment, out=Path(folder, "run"), workers=1, report=False)
        (same,) = read_json(run.summary_file)["comparisons"]
        rewards_db = collections.defaultdict(list)
        for file in run.step_files():
            steps = list(read_lines(file))
            for step in steps:
                rewards_db[step["policy"]].append(step["reward_db"])
                step["reward_db"] -= GAP_DB * (step["policy"] == "b")
            file.write_bytes(b"".join(map(to_json, steps)))
        (apart,) = write_summary(hil.load_run(run.folder))["comparisons"]
    return {
        "winner": same["winner"] is not None,
        "winner_by_tti": bool(stats.ttest_ind(*rewards_db.values()).pvalue <= 0.05),
        "covered": same["ci_low_db"] <= 0 <= same["ci_high_db"],
        "gap_found": apart["winner"] == "a",
        "gap_reversed": apart["winner"] == "b",
        "gap_equivalent": apart["equivalent"],
    }


def count(campaigns: int, policy: str, trials: int, ttis: int) -> dict[str, int]:
    outcomes = [campaign(seed, policy, trials, ttis) for seed in range(1, campaigns + 1)]
    return {name: sum(outcome[name] for outcome in outcomes) for name in ROWS}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--campaigns", type=int, default=400)
    parser.add_argument("--policy", default="ucb1")
    parser.add_argument("--trials", type=int, default=24)
    parser.add_argument("--ttis", type=int, default=300)
    given = parser.parse_args()
    print(f"{given.campaigns} campaigns of {given.policy}, each {given.trials} trials of {given.ttis} TTIs")
    for name, hits in count(**vars(given)).items():
        low, high = stats.binomtest(hits, given.campaigns).proportion_ci()
        print(
            f"{ROWS[name]:<56}{hits:>5}  {hits / given.campaigns:6.1%}  (95% interval {low:.1%} to {high:.1%})"
        )


if __name__ == "__main__":
    main()
