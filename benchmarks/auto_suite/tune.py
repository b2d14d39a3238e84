"""Tunes gp-ucb for each scene, on seeds and drives that are not reported, and writes tuned.json.

Usage: python benchmarks/auto_suite/tune.py [--data DEEPSENSE_FOLDER] [--only SCENE ...]
"""

import argparse
import json
from functools import cache
from pathlib import Path

import numpy as np
from scenes import FIRST_TUNING_SEED, only, suite, wrong_models

from hil.policies import FiniteSpace

TUNED = Path(__file__).with_name("tuned.json")


def choices(scene):
    """Each setting's values, in the order in which they are searched. None leaves a setting to be learned."""
    if not isinstance(scene.space, FiniteSpace):
        lengthscales = [None, 14] if scene.space.levels > 2 else [None]
        return {
            "window": [150, 75, 250, 400],
            "exploration": ["auto", 0.4, 0.8, 1.3],
            "lengthscale": lengthscales,
        }
    return {
        "window": ["auto"] if scene.ttis <= 500 else [25, 8, 12, 18, 40, 70, 120],
        "exploration": ["auto", 0.5, 1, 1.5, 2, 2.5, 3],
        "lengthscale": [None, 0.07, 0.1, 0.15, 0.22, 0.33, 0.5, 0.8, 1.3, 2.0, 3.0],
        "nu": [2.5, 1.5, "inf"],
        "noise_db": [None, 0.5, 1.0],
    }


def tune(scene):
    """One setting at a time, until a whole round changes nothing."""
    # On a surface its loss hardly varies by seed; on listed arms a rare miss makes the mean.
    count = 5 if not isinstance(scene.space, FiniteSpace) else 100 if scene.ttis <= 500 else 20
    seeds = range(FIRST_TUNING_SEED, FIRST_TUNING_SEED + count)

    @cache
    def loss_db(**settings):
        return np.mean([scene.losses_db("gp-ucb", seed, **settings).mean() for seed in seeds])

    grid, before = choices(scene), None
    best = {key: values[0] for key, values in grid.items()}
    while best != before:
        before = best
        for key, values in grid.items():
            best = min((best | {key: value} for value in values), key=lambda settings: loss_db(**settings))
    return best, loss_db(**best)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, help="the folder of DeepSense 6G scenarios 1 to 4")
    parser.add_argument("--only", nargs="+", metavar="SCENE")
    arguments = parser.parse_args()
    scenes = suite(arguments.data) | only(wrong_models(), ["three-paths"])
    for name, scene in only(scenes, arguments.only).items():
        settings, mean_db = tune(scene)
        print(f"{name}: {mean_db:.3f} dB with {settings}", flush=True)
        TUNED.write_text(json.dumps(json.loads(TUNED.read_text()) | {name: settings}, indent=1) + "\n")


if __name__ == "__main__":
    main()
