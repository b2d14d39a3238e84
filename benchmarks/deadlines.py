"""Missed 1 ms deadlines with `gp-ucb`, the record and MQTT all on, beside a bare timer loop."""

import tempfile
import time
from pathlib import Path

import hil

TTIS = 10_000
ROUNDS = 3
PERIOD_S = 1e-3


def bare_misses():
    """By the loop's own rule: a slot is missed if its work ends late, and slots that have passed are given up."""
    misses, end_s = 0, time.perf_counter()
    for _ in range(TTIS):
        start_s = end_s + max(0, time.perf_counter() - end_s) // PERIOD_S * PERIOD_S
        end_s = start_s + PERIOD_S
        time.sleep(max(0.0, start_s - time.perf_counter()))
        misses += time.perf_counter() > end_s
    return misses


def our_misses(folder):
    experiment = {"bench": "sim:sphere", "policies": [{"name": "gp-ucb", "window": 200}], "ttis": TTIS}
    run = hil.run(experiment | {"tti_ms": 1e3 * PERIOD_S, "clock": "wall"}, folder, report=False)
    return sum("overrun_us" in step for step in run.iter_steps())


def main():
    with tempfile.TemporaryDirectory() as folder:
        rounds = [(bare_misses(), our_misses(Path(folder, str(index)))) for index in range(ROUNDS)]
    bare, ours = (sum(column) / (TTIS * ROUNDS) for column in zip(*rounds, strict=True))
    print(f"missed: bare timer {bare:.2%}, hil {ours:.2%}; {ours - bare:+.2%} beyond it")


if __name__ == "__main__":
    main()
