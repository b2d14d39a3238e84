"""Time a step (select plus update) of every registered policy at its defaults, beside MABWiser's UCB1.

Prints a Markdown table of median / 99th percentile in microseconds. The channel drifts, so that learning, windows
and resets do their work. Install MABWiser from benchmarks/requirements.txt.
"""

import argparse
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from hil.policies import Arm, DiscreteTorus, PolicyError, Space, Sphere, describe_policies, make_policy
from hil.policies.spaces import Floats

NOISE_DB = 0.5
CONTEXTUAL = ("rw-gpb", "decay-linucb")
PEER = "MABWiser UCB1"


class Case(NamedTuple):
    title: str
    spaces: list[Space]  # a policy gets the first that it serves
    channel_db: Callable[[Any, int, Arm], float]
    steps: int


class MabwiserUcb1:
    def __init__(self, arms: int) -> None:
        from mabwiser.mab import MAB, LearningPolicy

        self._bandit = MAB(list(range(arms)), LearningPolicy.UCB1())
        self._bandit.fit(list(range(arms)), np.random.default_rng(0).normal(size=arms))

    def select(self, t: int, context: Any) -> Any:
        return self._bandit.predict()

    def update(self, t: int, arm: int, reward_db: float, context: Any) -> None:
        self._bandit.partial_fit([arm], [reward_db])


def beams(columns: int, rows: int) -> Sphere:
    azimuth, elevation = map(np.ravel, np.meshgrid(np.linspace(-1, 1, columns), np.linspace(-0.6, 0.6, rows)))
    flat = np.cos(elevation)
    return Sphere(np.c_[flat * np.cos(azimuth), flat * np.sin(azimuth), np.sin(elevation)])


def position(t: int) -> Floats:
    return np.array([0.6 * np.sin(t / 400), 0.3 * np.cos(t / 300)])


def panel_db(space: Sphere, t: int, arm: Arm) -> float:
    """An 8 x 8 half-wave panel's gain towards a moving source."""
    phases = np.pi * np.outer(space.points[arm, 1:] - position(t), np.arange(8))
    return float(10 * np.log10(abs(np.exp(1j * phases).mean(axis=1).prod()) ** 2 + 1e-3))


def arms_case(side: int, steps: int) -> Case:
    return Case(f"{side**2:,} arms", [beams(side, side), beams(side**2, 1)], panel_db, steps)


def cells_case(cells: int, steps: int) -> Case:
    real, imaginary, doppler = np.random.default_rng(0).normal(size=(3, cells))

    def surface_db(space: DiscreteTorus, t: int, arm: Arm) -> float:
        paths = (real + 1j * imaginary) * np.exp(1e-3j * doppler * t)
        return float(20 * np.log10(abs(np.sqrt(2 * cells) + paths @ space.states[arm])))

    return Case(f"{cells:,} cells", [DiscreteTorus(cells, 8)], surface_db, steps)


def step_times_us(
    policy: Any, space: Space, case: Case, clock_ns: Callable[[], int], told: bool = False
) -> Floats:
    """Every step counts, from the first. With `told`, the source's position is the context."""
    noises_db, times_us = np.random.default_rng(1).normal(0, NOISE_DB, case.steps), np.empty(case.steps)
    for t in range(case.steps):
        context = position(t) if told else None
        began = clock_ns()
        arm = policy.select(t, context)
        selecting = clock_ns() - began
        reward_db = case.channel_db(space, t, arm) + float(noises_db[t])
        began = clock_ns()
        policy.update(t, arm, reward_db, context)
        times_us[t] = (selecting + clock_ns() - began) / 1e3
    return times_us


def measure(name: str, case: Case, clock_ns: Callable[[], int], told: bool) -> Floats | None:
    if name == PEER:
        space = case.spaces[0]
        if not isinstance(space, Sphere):
            return None
        return step_times_us(
            MabwiserUcb1(space.size), space, case._replace(steps=200_000 // (space.size + 1000)), clock_ns
        )
    for space in case.spaces:
        try:
            policy = make_policy(name, space)
        except PolicyError:
            continue
        # A first sweep costs next to nothing, and would flatter the bandits that make one.
        if name in ("ucb1", "thompson", "sliding-ucb", "discounted-ucb", "periodic"):
            for arm in range(space.size):
                policy.update(0, arm, case.channel_db(space, 0, arm))
        return step_times_us(policy, space, case, clock_ns, told)
    return None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="policies to time; by default all")
    parser.add_argument(
        "--cpu-time", action="store_true", help="count this thread's CPU time, on a busy machine"
    )
    options = parser.parse_args()
    clock_ns = time.thread_time_ns if options.cpu_time else time.perf_counter_ns
    cases = [arms_case(8, 1000), arms_case(32, 2000), arms_case(100, 500)]
    cases += [cells_case(100, 2000), cells_case(256, 500), cells_case(1024, 250)]
    names = options.names or list(describe_policies())
    rows = [
        (name, told) for name in [*names, PEER] for told in (False, True) if not told or name in CONTEXTUAL
    ]

    print("| Median / p99 µs |", " | ".join(case.title for case in cases), "|")
    print("|---" + "|--:" * len(cases) + "|")
    times: dict[str, list[Floats | None]] = {}
    for name, told in rows:
        with threadpool_limits(1):
            times[name] = [measure(name, case, clock_ns, told) for case in cases]
        cells = [
            "" if us is None else f"{np.median(us):,.0f} / {np.percentile(us, 99):,.0f}" for us in times[name]
        ]
        label = name if name == PEER else f"`{name}`" + " with context" * told
        print(f"| {label} |", " | ".join(cells), "|", flush=True)
    if "ucb1" in times:
        pairs = zip(times[PEER], times["ucb1"], strict=True)
        ratios = [
            "" if peer is None or ours is None else f"{peer.mean() / ours.mean():,.0f}x"
            for peer, ours in pairs
        ]
        print("| `ucb1` against MABWiser, by means |", " | ".join(ratios), "|")


if __name__ == "__main__":
    main()
