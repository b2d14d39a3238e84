import concurrent.futures
import socket

import pytest

from hil.campaign.plan import make_plan
from hil.campaign.recording import record_sweeps
from hil.errors import BadInput, DeviceFailed
from support import reporting
from support.fakes import run, scripted_bench, spy
from support.mosquitto import Mosquitto, Subscriber, free_port, wait_until
from support.reporting import Reporter, surface_class

HERE = {"lat": 60.0, "lon": 5.0}


@pytest.fixture
def surface(monkeypatch):
    monkeypatch.setattr(reporting, "Surface", surface_class(), raising=False)
    return reporting.Surface


def yard(surface=None, **phone):
    devices = {
        "surface": {"driver": "support.reporting:Surface", **(surface or {})},
        "phone": {"driver": "ue", "id": "ue1", "clock": "shared", **phone},
    }
    return {"name": "yard", "devices": devices, "control": {"surface": "codebook"}, "measure": "phone"}


def reports(recorded):
    return [event for event in recorded.events if event["kind"] == "report"]


def rewards_are_right(steps):
    return all(step["reward_db"] == -60 - step["arm"] for step in steps if step["status"] == "ok")


def test_bare_reports_are_credited_recorded_once_and_late_ones_reach_the_policy(tmp_path, surface):
    policy, updates = spy()
    bench = yard({"loses_pattern_on": 3}, wait_s=0.5)
    with (
        Mosquitto(tmp_path) as broker,
        Subscriber(broker.url, "hil/yard/status") as watcher,
        Reporter(broker.url, surface.switches, lambda arm: 0.8 * (arm == 5), **HERE) as reporter,
    ):
        done = run(tmp_path / "run", bench=bench, policies=[policy], ttis=40, mqtt=broker.url)
        status = watcher.wait_for_state("done")
    steps, late = list(done.iter_steps()), [e for e in done.events if e["kind"] == "late_report"]
    assert [step["tti"] for step in steps] == list(range(40))
    assert rewards_are_right(steps + late)
    assert steps[2]["status"] == "reset"
    assert sum(step["status"] == "ok" for step in steps) >= 20
    assert 5 in {event["arm"] for event in late}
    assert any(f"{len(late)} got one late" in caveat for caveat in done.summary["caveats"])
    rewarded = sorted((s["tti"], s["arm"], s["reward_db"]) for s in steps + late if s["status"] == "ok")
    assert sorted(updates) == rewarded
    assert sorted(e["tti"] for e in reports(done) if e["verdict"] == "credited") == [r[0] for r in rewarded]

    heard, sent = [event["seq"] for event in reports(done)], [report["seq"] for report in reporter.sent]
    first = min(map(sent.index, heard))  # A report that counts is recorded only when its hold ends.
    assert sorted(heard) == sorted(sent[first : first + len(heard)])
    assert HERE.items() <= steps[-1].items() and steps[-1]["context"] == [0, 0]
    assert done.manifest["metric"] == {"name": "rsrp", "unit": "dBm"}
    assert status["ues"]["ue1"]["reports"]["credited"] == len(rewarded)


def test_the_embedded_broker_carries_reports_through_turns_and_reference_sweeps(tmp_path, surface):
    port = free_port()
    experiment = {"policies": ["random", "ucb1"], "ttis": 6, "block_ttis": 3, "mqtt": {"port": port}}
    experiment["reference"] = {"every_ttis": 100, "repeats": 2}

    def listens():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with concurrent.futures.ThreadPoolExecutor(1) as thread:
        running = thread.submit(run, tmp_path / "run", bench=yard(), **experiment)
        wait_until(lambda: running.done() or listens())
        with Reporter(f"mqtt://127.0.0.1:{port}", surface.switches):
            done = running.result()
    steps = list(done.iter_steps())
    assert rewards_are_right(steps)
    assert sum(step["status"] == "ok" for step in steps) >= 6
    (sweep,) = (event for event in done.events if event["kind"] == "reference")
    assert all(reward_db in (None, -60 - arm) for arm, reward_db in enumerate(sweep["rewards_db"]))
    assert "probe" in {event["verdict"] for event in reports(done)}


def test_a_moving_transmitters_position_reaches_the_steps_of_another_meter(tmp_path):
    bench = scripted_bench(delay_s=0.01) | {"name": "yard"}
    bench["devices"]["van"] = {"driver": "ue", "id": "ue1", "origin": [60.001, 5.0]}
    with Mosquitto(tmp_path) as broker, Reporter(broker.url, [(0, None)], **HERE, rsrp_dbm=None, window_s=0):
        done = run(tmp_path / "run", bench=bench, ttis=50, mqtt=broker.url)
    last = list(done.iter_steps())[-1]
    assert (last["reward_db"], last["lat"], last["lon"]) == (-last["arm"], 60, 5)
    assert last["context"] == pytest.approx([0, -111.41], abs=0.01)
    assert {event["verdict"] for event in reports(done)} == {"position"}


def test_with_no_broker_the_run_ends_with_no_rewards(tmp_path, surface, caplog):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        mqtt = {"url": f"mqtt://127.0.0.1:{deaf.getsockname()[1]}", "drain_s": 0.1}
        done = run(tmp_path / "run", bench=yard(wait_s=0.05), ttis=3, mqtt=mqtt)
    assert [step["status"] for step in done.iter_steps()] == ["no-report"] * 3
    assert [event["kind"] for event in done.events].count("broker_lost") == 1
    assert "No reports can arrive" in caplog.text


@pytest.mark.parametrize(
    ("phone", "cause"),
    [
        ({}, "reports need a broker"),
        ({"id": "a/b"}, "MQTT topic"),
        ({"id": ["a", "a"]}, "listed twice"),
        ({"combine": "sum-rate"}, "bandwidth_hz"),
        ({"clock": "shard"}, "did you mean 'shared'"),
    ],
)
def test_a_bench_that_cannot_work_is_refused_before_any_device_is_touched(tmp_path, phone, cause):
    bench = scripted_bench(log=str(tmp_path / "log")) | {"measure": "phone"}
    bench["devices"]["phone"] = {"driver": "ue", "id": "ue1"} | phone
    with pytest.raises(BadInput, match=cause):
        run(tmp_path / "run", bench=bench)
    assert not list(tmp_path.iterdir())


def test_a_dry_run_refuses_a_ue_with_no_broker(surface):
    with pytest.raises(BadInput, match="reports need a broker"):
        make_plan({"bench": yard(), "mqtt": False})


def test_record_says_why_it_cannot_use_a_ue(tmp_path, surface):
    with pytest.raises(DeviceFailed, match="only 'hil run' can measure"):
        record_sweeps(yard(), tmp_path / "trace", 1, 1)
    assert not list(tmp_path.iterdir())
