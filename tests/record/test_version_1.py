"""Files in format version 1, recorded on the Phaser twin. Every release must read them: never write them anew."""

import json
import shutil

import polars as pl
import pytest
from scipy.io import loadmat

import hil
from hil.analysis.export import export
from hil.bench.building import load_bench
from hil.bench.calibration import read_calibration
from hil.report.page import write_report
from support import ROOT
from support.calibrating import phaser_bench

FIXTURES = ROOT / "tests" / "fixtures" / "v1"
FIRST_STEP = {
    "trial": 0,
    "policy": "random",
    "tti": 12,
    "time": 1798881407.672996,
    "arm": 0,
    "status": "ok",
    "reward_db": -34.522180430487424,
    "power_db": -34.522180430487424,
    "snr_db": 8.926453902740349,
    "offset_hz": 19,
    "detected": True,
    "select_us": 99,
    "apply_us": 31063,
    "measure_us": 28312,
    "update_us": 38,
}


@pytest.fixture
def run(tmp_path):
    return hil.load_run(shutil.copytree(FIXTURES / "run", tmp_path / "run"))


def test_the_run_loads(run):
    assert run.steps.rows(named=True) == [dict.fromkeys(FIRST_STEP) | step for step in run.iter_steps()]
    assert run.steps.row(0, named=True) == FIRST_STEP
    assert run.steps["status"].to_list() == ["ok"] * 2 + ["link-lost"] + ["ok"] * 21
    assert [event["kind"] for event in run.events] == [
        *("connected", "reference", "fault", "recovered", "reference"),
        *("stopped", "resume", "connected", "reference"),
    ]
    assert [(arms["kind"], arms["size"]) for arms in run.arms()] == [("directions", 9)]


def test_the_run_is_summarised(run):
    """The figures were worked out from the lines with plain means and scipy's ttest_rel."""
    summary = run.summary
    names = ("steps", "rewarded_steps", "mean_reward_db", "mean_gap_db", "mean_loss_db")
    assert {label: [each[name] for name in names] for label, each in summary["policies"].items()} == {
        "random": pytest.approx([12, 12, -35.356308, 20.091677, None], abs=1e-6),
        "boresight": pytest.approx([12, 11, -15.266233, 0.001602, None], abs=1e-6),
    }
    (pair,) = summary["comparisons"]
    assert [pair[key] for key in ("a", "b", "diff_db", "ci_low_db", "ci_high_db", "p_holm")] == pytest.approx(
        ["random", "boresight", -20.090075, -34.064233, -6.115917, 0.025153], abs=1e-6
    )
    assert (summary["origin"], summary["calibrated"], summary["faults"]) == ("twin", True, 1)


def test_the_summary_keeps_every_key_that_it_had(run):
    then, now = json.loads(run.summary_file.read_text()), run.summary
    assert then.keys() <= now.keys()
    assert then["policies"]["random"].keys() <= now["policies"]["random"].keys()
    assert then["comparisons"][0].keys() <= now["comparisons"][0].keys()


def test_the_run_is_reported(run):
    page = write_report([run]).read_text("utf-8")
    assert "boresight is ahead of random by 20.09 dB (95% interval 6.12 to 34.06)." in page
    assert all(text in page for text in ("link-lost", "SIGINT", "gap_s: 1.392", "twin-array"))
    drawn = {file.stem for file in (run.folder / "figures").glob("*.pdf")}
    assert drawn >= {"reward", "gap", "differences", "cdf", "outage", "throughput", "tti", "timing", "beam"}
    beams = pl.read_csv(run.folder / "figures" / "beam.csv").filter(policy="random")
    assert beams["azimuth_deg"].to_list() == pytest.approx([-60, 0, -30, 60], abs=1e-3)


def test_the_run_is_exported(run, tmp_path):
    export(run, tmp_path, ["parquet", "csv", "mat"])
    assert pl.read_parquet(tmp_path / "steps.parquet").equals(run.steps)
    assert pl.read_csv(tmp_path / "steps.csv").equals(run.steps)
    assert loadmat(tmp_path / "steps.mat")["arm"].ravel().tolist() == [
        *(0, 4, 4, 4, 2, 8, 4, 4, 5, 2, 4, 4),
        *(6, 1, 4, 4, 4, 3, 4, 4, 5, 4, 4, 4),
    ]
    assert pl.read_csv(tmp_path / "trials.csv")["reward_db"].to_list() == pytest.approx(
        [-31.284321, -15.266663, -41.774800, -15.266029, -33.009803, -15.266007], abs=1e-6
    )


def test_the_calibration_loads_and_is_the_runs_own(run):
    calibration = read_calibration(FIXTURES / "cal.json")
    assert calibration.sha256 == run.manifest["calibration"]["sha256"]
    correction = calibration.content.array_correction(load_bench(phaser_bench()).meter.layout)
    assert correction.phase_deg == (0.0, 59.11, 115.84, 174.01, -129.46, -67.48, -8.74, 53.11)
    assert correction.gain == (0.9251, 0.9589, 0.9507, 1.0, 0.9724, 0.9737, 0.9707, 0.9441)
