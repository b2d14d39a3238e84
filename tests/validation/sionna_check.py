"""Needs the `sionna` extra, so it is collected only by name: pytest tests/validation/sionna_check.py"""

import subprocess
import sys

import numpy as np

import hil
from hil.sims.sionna_cdl import drops
from support.cdl import cdl_settings


def test_the_best_beam_points_along_the_line_of_sight():
    settings = cdl_settings(model="D", drops=8)
    for azimuth_deg, sweeps_db in drops(settings):
        assert abs(settings.azimuths_deg[sweeps_db[0].argmax()] - azimuth_deg) < 2


def test_one_element_has_the_stated_snr_plus_its_own_gain():
    """CDL-D's line of sight leaves 8.5 degrees below the horizon, and carries 89% of the power."""
    for azimuth_deg, sweeps_db in drops(cdl_settings(model="D", drops=4, columns=1, rows=200, speed_kmh=100)):
        gain_db = 8 - 12 * (azimuth_deg / 65) ** 2 - 12 * (8.5 / 65) ** 2
        assert abs(10 * np.log10(np.mean(10 ** (sweeps_db / 10) - 1)) - 10 - gain_db) < 1


def test_only_a_moving_channel_fades_and_a_seed_repeats():
    still, moving, again = (next(drops(cdl_settings(rows=50, speed_kmh=speed)))[1] for speed in (0, 30, 30))
    assert np.ptp(still, axis=0).max() < 1e-3 < 1 < np.ptp(moving, axis=0).max()
    assert np.array_equal(moving, again)


def test_the_saved_bench_replays(tmp_path):
    command = [sys.executable, "-P", "-m", "hil", "cdl", "d", "--rows", "200", "--out", tmp_path / "cdl"]
    subprocess.run(command, check=True)
    experiment = {"bench": tmp_path / "cdl" / "bench.yaml", "policies": ["fixed"], "ttis": 200, "mqtt": False}
    run = hil.run(experiment, out=tmp_path / "run", report=False)
    trace_db = np.loadtxt(tmp_path / "cdl" / "trace.csv", delimiter=",", skiprows=1)
    assert np.allclose(run.steps["loss_db"], trace_db.max(axis=1) - trace_db[:, 0], atol=1e-3)
    assert np.allclose(run.arms()[0]["points"][0], [0.5, -(3**0.5) / 2, 0], atol=1e-5)
