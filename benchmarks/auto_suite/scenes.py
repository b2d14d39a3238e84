"""The scenes on which `auto` is measured, played in process with no recording."""

import sys
from pathlib import Path

import numpy as np
import yaml

from hil.engine.arms import Arms
from hil.policies import Codebook, Sphere, make_policy

sys.path.insert(0, str(Path(__file__).parents[2] / "tests"))
from support.beams import arc
from support.sim_bench import SCENES, SimBench

FIRST_TUNING_SEED = 1000
TTIS_PER_ROW = 10


def finished(coroutine):
    """Simulated devices never wait, so they need no event loop."""
    try:
        coroutine.send(None)
    except StopIteration as stop:
        return stop.value
    raise RuntimeError("a simulated device waited")


class Scene:
    """`seeds` is how many trials are reported. Rewards come `late` TTIs late, and a share `lost` never."""

    def __init__(self, space, ttis, seeds, late=0, lost=0.0):
        self.space, self.ttis, self.seeds, self.late, self.lost = space, ttis, seeds, late, lost

    def losses_db(self, policy, seed, **settings):
        read = self.begin(seed)
        player = make_policy(policy, self.space, seed, **settings)
        heard = np.random.default_rng([seed, 1]).random(self.ttis) >= self.lost
        steps, losses_db = [], np.empty(self.ttis)
        for t in range(self.ttis):
            arm = player.select(t)
            reward_db, losses_db[t] = read(t, arm)
            steps.append((t, arm, reward_db))
            if t >= self.late and heard[t]:
                player.update(*steps[t - self.late])
        return losses_db


class Simulated(Scene):
    """A shipped scene, with changes to its world and to the device that measures."""

    def __init__(self, name, ttis, seeds, world=None, meter=None, known="all", **delivery):
        scene = yaml.safe_load((SCENES / f"{name}.yaml").read_text())
        scene["world"] |= world or {}
        scene["devices"][scene["measure"]] |= meter or {}
        self._bench = SimBench(**scene)
        space = Arms(self._bench.arms).space
        if known != "all":
            space = Sphere(space.points) if known == "directions" else Codebook(space.size)
        super().__init__(space, ttis, seeds, **delivery)

    def begin(self, seed):
        bench = self._bench.begin(seed)

        def read(t, arm):
            bench.meter.seek(t)
            finished(bench.controlled[0].apply(arm))
            reading = finished(bench.meter.measure())
            return reading.reward_db, reading.loss_db

        return read


class Drive(Scene):
    """300 rows of a DeepSense 6G drive, with synthetic noise. Tuning seeds play the other drive of a pair."""

    def __init__(self, folder, tuning, reported, seeds, noise_db=0.5):
        super().__init__(arc(64), 300 * TTIS_PER_ROW, seeds)
        self._folder, self._numbers, self._noise_db = folder, (reported, tuning), noise_db

    def begin(self, seed):
        number = self._numbers[seed >= FIRST_TUNING_SEED]
        (file,) = Path(self._folder).rglob(f"scenario{number}_unit1_pwr_60ghz_*.npy")
        rng, rows_db = np.random.default_rng(seed), 10 * np.log10(np.load(file))
        rows_db = rows_db[rng.integers(len(rows_db) - 300) :]
        best_db, noise_db = rows_db.max(axis=1), rng.normal(0, self._noise_db, self.ttis)

        def read(t, arm):
            power_db = rows_db[t // TTIS_PER_ROW, arm]
            return power_db + noise_db[t], best_db[t // TTIS_PER_ROW] - power_db

        return read


def suite(data):
    """The measured drives are left out if `data`, their folder, is None."""
    fine = {"beams": 64, "elevation_beams": 32, "rows": 16, "columns": 16}
    scenes = {
        "steering": Simulated("sphere", 500, 100),
        "torus": Simulated("torus", 300, 100),
        "so3": Simulated("so3", 500, 100),
        "high-floor": Simulated("sphere", 500, 100, {"snr_db": -10}, fine, known="directions"),
        "walker": Simulated("phaser-walk", 3000, 20),
        "ris": Simulated("ris", 3000, 10),
        "ris-0.08": Simulated("ris", 3000, 10, {"speed_kmh": 0.08}),
        "ris-0.20": Simulated("ris", 3000, 10, {"speed_kmh": 0.2}),
        "ris-1bit": Simulated("ris-1bit", 3000, 6),
    }
    if data:
        scenes |= {"slow-drive": Drive(data, 1, 2, 15), "fast-drive": Drive(data, 3, 4, 15)}
    return scenes


def wrong_models():
    """Scenes that break one of `auto`'s assumptions each."""
    scattered, wide = {"k_factor_db": -30}, {"bandwidth_hz": 100e6}
    return {
        "steering-scattered": Simulated("sphere", 500, 20, scattered),
        "steering-wideband": Simulated("sphere", 500, 20, wide | {"k_factor_db": 0}),
        "steering-uncalibrated": Simulated("sphere", 500, 20, {"phase_error_deg": 60, "gain_error_db": 2}),
        "steering-3dB": Simulated("sphere", 500, 20, meter={"reading_noise_db": 3}),
        "steering-steps": Simulated("sphere", 500, 20, meter={"reading_noise_db": 0.1, "report_step_db": 1}),
        "steering-late": Simulated("sphere", 500, 20, late=4, lost=0.2),
        "steering-no-weights": Simulated("sphere", 500, 20, known="directions"),
        "walker-fast": Simulated("phaser-walk", 1500, 6, {"speed_kmh": 20}),
        "walker-scattered": Simulated("phaser-walk", 1500, 6, {"k_factor_db": 0}),
        "walker-3dB": Simulated("phaser-walk", 1500, 6, meter={"reading_noise_db": 3}),
        "walker-codebook": Simulated("phaser-walk", 1500, 6, known="nothing"),
        "walker-rotating-blocker": Simulated("rotating-blocker", 1000, 10),
        "ris-scattered": Simulated("ris", 1000, 4, scattered),
        "ris-wideband": Simulated("ris", 1000, 4, wide | {"k_factor_db": -3}),
        "ris-no-direct-stuck": Simulated("ris", 1000, 4, {"direct_path_db": None, "stuck_cells": 15}),
        "ris-3dB-late": Simulated("ris", 1000, 4, meter={"reading_noise_db": 3}, late=4, lost=0.2),
        "ris-1kmh": Simulated("ris", 1000, 4, {"speed_kmh": 1}),
    }
