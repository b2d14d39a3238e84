"""Time and peak memory of `hil report` on 10 million steps, beside a plain polars read of the same files.

The target is under 30 s and 2 GB. Each record is made by repeating a short real run's steps, and each
measurement is a fresh process, imports included.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import hil
from hil.record.writer import to_json, write_json

SEED_TTIS = 500
CASES = {  # Scene, policies, clock and trials.
    "one trial": ("sim:phaser-walk", 5, "virtual", 1),
    "one trial, one policy, timed": ("sim:phaser-walk", 1, "wall", 1),
    "4,000 trials": ("sim:phaser-walk", 5, "virtual", 4000),
    "one trial, 100 cells": ("sim:ris", 5, "virtual", 1),
    "4,000 trials, 100 cells": ("sim:ris", 5, "virtual", 4000),
    "20,000 trials, 100 cells": ("sim:ris", 5, "virtual", 20_000),
}
REPORT = (
    "import hil, sys; from hil.report.page import write_report; write_report([hil.load_run(sys.argv[1])])"
)
PLAIN_READ = "import polars, sys; polars.scan_ndjson(sys.argv[1] + '/steps/*.jsonl').collect()"


def make_record(folder: Path, steps: int, scene: str, policies: int, clock: str, trials: int) -> None:
    labelled = [{"name": "random", "label": f"p{index}"} for index in range(policies)]
    design = {"ttis": SEED_TTIS, "clock": clock, "tti_ms": 0.1, "mqtt": False}
    run = hil.run({"bench": scene, "policies": labelled, **design}, out=folder, report=False)
    rests = [
        (
            step["policy"],
            to_json({key: step[key] for key in step if key not in ("trial", "policy", "tti")})[1:],
        )
        for step in run.iter_steps()
    ]
    ttis = steps // (policies * trials)
    for trial in range(trials):
        with run.steps_file(trial).open("wb") as stream:
            for policy in range(policies):
                head = b'{"trial":%d,"policy":"p%d","tti":' % (trial, policy)
                own = [rest for label, rest in rests if label == f"p{policy}"]
                # A shift that differs by policy, or the trials would all give the same differences.
                shifted = (own[(tti + trial * policy) % (SEED_TTIS - trial % 7)] for tti in range(ttis))
                stream.writelines(b"%b%d,%b" % (head, tti, rest) for tti, rest in enumerate(shifted))
    run.manifest["experiment"] |= {"ttis": ttis, "trials": trials}
    write_json(run.manifest_file, run.manifest)


def measure(code: str, folder: Path) -> tuple[float, float]:
    """Seconds, and peak resident GB."""
    began_s = time.perf_counter()
    with subprocess.Popen([sys.executable, "-c", code, folder]) as child:
        _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise SystemExit(f"failed: {code}")
    return time.perf_counter() - began_s, usage.ru_maxrss / (1e9 if sys.platform == "darwin" else 1e6)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=10_000_000)
    parser.add_argument("--case", choices=CASES, action="append")
    given = parser.parse_args()
    print(f"{given.steps:,} steps{'report':>28}{'polars read':>22}{'ratio':>9}")
    for name in given.case or CASES:
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch, "run")
            make_record(folder, given.steps, *CASES[name])
            (ours_s, ours_gb), (plain_s, plain_gb) = (measure(code, folder) for code in (REPORT, PLAIN_READ))
        both = f"{ours_s:6.1f} s {ours_gb:5.2f} GB {plain_s:10.1f} s {plain_gb:5.2f} GB"
        print(f"{name:<30}{both}{ours_s / plain_s:9.2f}", flush=True)


if __name__ == "__main__":
    main()
