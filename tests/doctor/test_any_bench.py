import json
import socket

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

from hil import BadInput
from hil.bench.preparation import rounded_up
from hil.cli import app
from hil.config.bench_file import scenes
from hil.doctor import diagnose, response
from support.fakes import run, scripted_bench


@pytest.mark.parametrize("scene", scenes())
def test_every_scene_is_healthy(scene):
    diagnosis = diagnose(scene)
    assert diagnosis.healthy
    assert [finding.check for finding in diagnosis.having("not-checked")] == ["broker"]


def test_a_short_trace_with_gaps_is_healthy(tmp_path):
    np.save(tmp_path / "t.npy", [[-60, np.nan, -70], [-60, -65, -70.0]])
    trace = {"driver": "replay", "file": tmp_path / "t.npy", "unit": "dB"}
    diagnosis = diagnose({"devices": {"t": trace}, "control": {"t": "codebook"}, "measure": "t"})
    assert diagnosis.healthy
    assert diagnosis.find("effect").figures["change_db"] == 10


def test_noise_is_measured_through_a_drift(box, monkeypatch):
    monkeypatch.setattr(response, "FEWEST_REPEATS", 400)
    monkeypatch.setattr(response, "MOST_REPEATS", 400)
    diagnosis = diagnose(box(noise_db=0.5, drift_db_per_s=2, reports_later=True))
    assert diagnosis.healthy
    assert diagnosis.find("noise").figures["noise_db"] == pytest.approx(0.5, rel=0.15)
    assert diagnosis.find("effect").figures["change_db"] == pytest.approx(9, abs=1)


def test_a_drift_does_not_pass_for_an_effect(box, only_fault):
    only_fault(diagnose(box(step_db=0, noise_db=0.1, drift_db_per_s=1)), "effect", "does not change")


def test_an_effect_lost_in_noise_is_neither_passed_nor_failed(box):
    diagnosis = diagnose(box(step_db=0.1, noise_db=6))
    assert diagnosis.healthy
    assert (diagnosis.find("effect").status, diagnosis.find("noise").status) == ("not-checked", "warning")


def test_a_lag_is_a_fault_unless_the_bench_waits_for_it(box, only_fault):
    fault = only_fault(diagnose(box(lag_s=0.02, noise_db=0.1)), "settling", "set settle_s to")
    assert fault.figures["settling_ms"] >= 17
    diagnosis = diagnose(box(lag_s=0.01, settle_s=0.01))
    assert diagnosis.healthy
    assert diagnosis.find("shortest TTI").figures["shortest_tti_ms"] >= 10


def test_a_queue_of_readings_is_not_taken_for_a_lag(box, only_fault):
    assert only_fault(diagnose(box(queued=3)), "settling", "stale").figures == {"stale_readings": 3}


@pytest.mark.parametrize(
    ("settings", "check", "words"),
    [
        ({"status": "clipped"}, "readings", "clipping"),
        ({"status": "no-report"}, "readings", "no-report"),
        ({"needs": "vendor_library"}, "connection", "vendor_library"),
        ({"fails_from": 3}, "exchanges", "no answer"),
    ],
)
def test_what_a_fault_prevents_is_not_passed(box, only_fault, settings, check, words):
    diagnosis = diagnose(box(**settings))
    only_fault(diagnosis, check, words)
    assert {diagnosis.find(name).status for name in ("settling", "effect", "noise")} == {"not-checked"}


def test_a_ue_is_left_to_a_run(box):
    bench = box()
    bench["devices"]["phone"] = {"driver": "ue", "id": "ue1", "clock": "shared"}
    diagnosis = diagnose(bench | {"measure": "phone"})
    assert diagnosis.healthy
    assert [diagnosis.find("connection", name).status for name in ("box", "phone")] == ["ok", "not-checked"]
    assert diagnosis.find("effect").status == "not-checked"


def test_a_bug_in_a_driver_is_a_finding(only_fault):
    only_fault(diagnose(scripted_bench(script={2: "bug"})), "exchanges", "KeyError")


def test_a_passing_fault_is_a_warning(box):
    diagnosis = diagnose(box(fails_from=3, fails_to=4))
    assert diagnosis.healthy
    assert diagnosis.find("exchanges").figures == {"failed": 2}


def test_an_experiment_brings_its_tti_and_broker(box, hil_broker):
    diagnosis = diagnose({"bench": box(cost_s=0.005), "tti_ms": 2, "mqtt": hil_broker})
    assert diagnosis.find("broker").status == "ok"
    pace = diagnosis.find("shortest TTI")
    assert pace.status == "warning"
    assert pace.figures["shortest_tti_ms"] > pace.figures["median_ms"] >= 5


def test_an_absent_broker_hides_nothing(only_fault):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        diagnosis = diagnose("sim:phaser-walk", mqtt=f"mqtt://127.0.0.1:{unused.getsockname()[1]}")
    only_fault(diagnosis, "broker", "nothing listens")
    assert diagnosis.find("effect").status == "ok"
    with pytest.raises(BadInput, match="--mqtt"):
        diagnose("sim:phaser-walk", mqtt="localhost")


def test_the_command_and_its_exit_status(box, tmp_path):
    (tmp_path / "sound.yaml").write_text(json.dumps(box()))
    (tmp_path / "e.yaml").write_text("bench: sound.yaml\n")
    (tmp_path / "clips.yaml").write_text(json.dumps(box(status="clipped")))
    (tmp_path / "typo.yaml").write_text(json.dumps(box(nosie_db=1)))
    done = CliRunner().invoke(app, ["doctor", str(tmp_path / "e.yaml"), "--json"])
    assert (done.exit_code, json.loads(done.stdout)["healthy"]) == (0, True)
    done = CliRunner().invoke(app, ["doctor", str(tmp_path / "clips.yaml")])
    assert done.exit_code == 3
    assert "To mend: lower the receiver's gain" in done.stdout
    with pytest.raises(BadInput, match=r"typo\.yaml:1.*noise_db"):
        diagnose(tmp_path / "typo.yaml")


def pace_events(recorded):
    events = map(json.loads, recorded.events_file.read_text().splitlines())
    return [event for event in events if event["kind"] == "pace"]


def test_a_run_warns_once_that_its_tti_is_too_short(tmp_path, caplog):
    bench = scripted_bench(delay_s=0.005, script={2: "fault"})
    recorded = run(tmp_path, bench=bench, ttis=3, tti_ms=1, vary={"bench.devices.box.wait_s": [1, 2]})
    [warning], events = caplog.records, pace_events(recorded)
    assert [(event["kept"], event["faults"]) for event in events] == [(False, ["box: no answer"])] * 2
    assert events[0]["shortest_tti_ms"] >= 5
    assert warning.name == "hil"
    assert f"Set tti_ms to {events[0]['shortest_tti_ms']:g}" in warning.getMessage()
    assert [step["status"] for step in recorded.iter_steps()] == ["ok"] * 6


def test_a_run_that_can_keep_its_tti_is_not_warned(tmp_path, caplog):
    recorded = run(tmp_path / "paced", bench=scripted_bench(), ttis=1, tti_ms=2000)
    assert [event["kept"] for event in pace_events(recorded)] == [True]
    assert not pace_events(run(tmp_path / "free", bench=scripted_bench(), ttis=1))
    assert not caplog.records


@given(st.floats(1e-3, 1e6))
def test_a_figure_to_use_is_rounded_up_to_two_digits(value):
    assert value * (1 - 1e-5) <= rounded_up(value) <= value * 1.1001
    assert float(f"{rounded_up(value):.2g}") == rounded_up(value)
