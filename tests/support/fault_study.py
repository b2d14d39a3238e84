"""Runs the whole loop on twins that misbehave, and judges each reward by the twins' own log."""

import bisect
import collections
import random

import numpy as np
from scipy.spatial.transform import Rotation

import hil
from hil.policies import make_policy
from hil.sims.twins.faults import FAULT_KINDS
from hil.twins import Twins

QUICK = {"timeout_s": 0.15}
TTIS = 60
KITS = {
    "phaser": {"array": QUICK},
    "ris": {"surface": QUICK | {"boot_s": 0.1}, "receiver": QUICK},
    "stage": {"stage": QUICK, "receiver": QUICK},
}
YAW_PITCH_ROLL_DEG = [(y, p, r) for y in range(-60, 61, 15) for p in range(-30, 31, 15) for r in (0, 45, 90)]


def study(kit, faults, folder, seed=1):
    """Plays random arms until `faults` are injected. Returns counts, of which `wrong` must be 0."""
    counts, draw = collections.Counter(), random.Random(seed)
    with Twins(kit, world={"snr_db": 25, "azimuth_deg": 20}, seed=seed) as twins:
        bench = {"extends": twins.bench, "devices": KITS[kit], "reconnect_s": 120}
        troubles = [twin.faults for twin in twins.devices.values()]
        for twin in twins.devices.values():
            twin.faults.late_s, twin.boot_s = 0.3, 0.05

        class Saboteur:
            """Plants a fault at any exchange of the coming TTIs, and at times a second in the reconnection."""

            def __init__(self, space, seed=0):
                self.random = make_policy("random", space, seed=seed)

            def select(self, t, context=None):
                victim = draw.choice(troubles)
                # The last TTIs use up what is planted: a bench that cannot connect at all is refused.
                if (
                    t < TTIS - 20
                    and not victim.pending
                    and sum(f.injected.total() for f in troubles) < faults
                ):
                    for _ in range(draw.choice([1, 1, 1, 2])):
                        victim.inject(draw.choice(list(FAULT_KINDS)), after=draw.randrange(16))
                return self.random.select(t)

            def update(self, t, arm, reward_db, context=None):
                pass

        while sum(f.injected.total() for f in troubles) < faults:
            experiment = {"bench": bench, "policies": [Saboteur], "ttis": TTIS, "mqtt": False}
            run = hil.run(experiment | {"seed": counts["steps"]}, folder / str(counts["steps"]), report=False)
            counts += judge(kit, twins, list(run.iter_steps()))
        return sum((f.injected for f in troubles), counts)


def judge(kit, twins, steps):
    """A reward is right if its samples were taken under its arm, and it matches the world's power there."""
    captures = list(twins.air.captures)
    times = [capture.time for capture in captures]
    rewarded = [step for step in steps if step["status"] == "ok"]
    wrong, powers_db = set(), []
    for step in rewarded:
        applied = step["time"] + (step["select_us"] + step["apply_us"]) / 1e6
        during = captures[
            bisect.bisect(times, applied) : bisect.bisect(times, applied + step["measure_us"] / 1e6)
        ]
        holds, amplitude = truth(kit, twins, step["arm"])
        if not during or not all(holds(capture.states) for capture in during):
            wrong.add(step["tti"])
        powers_db.append(20 * np.log10(abs(amplitude)))
    errors_db = np.array([step["reward_db"] for step in rewarded]) - powers_db
    errors_db -= np.median(errors_db)
    above_noise = np.array(powers_db) > 10
    wrong |= {rewarded[i]["tti"] for i in np.flatnonzero(above_noise & (abs(errors_db) > 1))}
    return collections.Counter(steps=len(steps), marked=len(steps) - len(rewarded), wrong=len(wrong))


def truth(kit, twins, arm):
    """A test of the twins' states for this arm, and its amplitude. Neither uses a driver's code."""
    world = twins.air.world
    if kit == "phaser":
        phases_deg = np.arange(8) * 360 * 0.014 * 10.25e9 / 299_792_458 * np.sin(np.radians(2 * arm - 60))
        phases_deg = np.round(phases_deg / 2.8125) * 2.8125 % 360

        def holds(states):
            return np.allclose(states["array"]["phase_deg"], phases_deg) and states["array"]["manual_gain"]

        return holds, np.exp(1j * np.radians(phases_deg)) @ world.element_channels(0, 0)[:, 0]
    if kit == "ris":
        levels = tuple(arm) * 16
        reflections = twins.devices["surface"].states[list(levels)]
        return lambda states: states["surface"] == levels, world.element_channels(0, 0, reflections)[0, 0]
    angles_deg = YAW_PITCH_ROLL_DEG[arm]
    pose = Rotation.from_euler("ZYX", angles_deg, degrees=True).as_quat()
    return lambda s: np.allclose(s["stage"], angles_deg, atol=0.01), world.element_channels(0, 0, None, pose)[
        0, 0
    ]
