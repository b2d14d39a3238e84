"""Calibration and the doctor's signal checks on drivers that hil does not ship."""

import asyncio
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from hil.bench.building import load_bench
from hil.calibrating import calibrate
from hil.calibrating.summary import summarise
from hil.doctor import diagnose
from hil.errors import BadInput, DeviceFailed
from support.calibrating import shortfall

SWITCH = """
from hil.drivers import DeviceFault, DeviceUnusable, Indexed, Metric, Reading, SettingError, Settings

class Losses(Settings):
    loss_db: tuple[float, ...]

class Switch:
    class Settings(Settings):
        serial: str = "A1"
        flaw: str = ""

    Calibration = Losses
    metric, settle_s = Metric("power", "dBm"), 0.0

    def __init__(self, settings):
        self.settings, self.loss_db, self.connections = settings, (0, 0, 0), 0

    async def connect(self):
        self.connections += 1
        return {"serial": self.settings.serial}

    async def close(self): ...

    def control(self, mode):
        return Indexed(3)

    async def apply(self, arm):
        self.arm = arm

    async def measure(self):
        if self.settings.flaw == "passing" and self.connections == 1:
            raise DeviceFault("timeout", "no answer")
        return Reading(-40.0 - 1.5 * self.arm + self.loss_db[self.arm])

    async def measure_calibration(self, bench):
        if self.settings.flaw == "open":
            raise DeviceUnusable("the reference is off", "switch it on")
        loss_db = []
        for arm in range(3):
            await bench.apply(arm)
            loss_db.append(-40 - (await bench.measure()).reward_db)
        flawed = {"nan": [float("nan")] * 3, "short": [0], "huge": [0.125] * 30_000}
        return Losses(loss_db=flawed.get(self.settings.flaw, loss_db))

    def apply_calibration(self, calibration):
        if len(calibration.loss_db) < 3:
            raise SettingError("there are three ports", "loss_db")
        self.loss_db = calibration.loss_db
"""


@pytest.fixture
def out(tmp_path):
    return tmp_path / "cal.json"


def small_array(**settings):
    array = {"driver": str(Path(__file__).with_name("small_array.py")), "beams": 21}
    array |= {"errors_deg": [0, 140, -75, 30, -160], "gains": [1, 0.7, 0.85, 0.5, 0.6]} | settings
    return {"devices": {"array": array}, "control": {"array": "steering"}, "measure": "array"}


@pytest.fixture
def switch(tmp_path):
    def bench(folder=tmp_path, **settings):
        (folder / "switch.py").write_text(SWITCH)
        devices = {"box": {"driver": str(folder / "switch.py")} | settings}
        return {"devices": devices, "control": {"box": "codebook"}, "measure": "box"}

    return bench


def rewards_db(bench, arms):
    async def sweep():
        async with bench.connected():
            return [await read(arm) for arm in arms]

    async def read(arm):
        await bench.apply(arm)
        return (await bench.measure()).reward_db

    return asyncio.run(sweep())


def test_another_array_is_calibrated_and_then_found_healthy(out):
    source = small_array(source_hz=2.4013e9)
    found = calibrate(source, out)
    assert found.array.source_hz == pytest.approx(2.4013e9, abs=2e3)
    assert (len(found.gain), found.array.device.serial, found.array.receiver_db) == (5, "S5", (0, 4))
    assert out.with_suffix(".png").exists()

    bench = load_bench(source | {"calibration": out})
    assert np.argmax(rewards_db(bench, range(21))) == 10
    rewards_db(bench, [10])
    balance = 10 ** (np.take(found.array.receiver_db, bench.meter.layout.receivers) / 20)
    phase_deg, gain_db, _ = shortfall(bench.meter.weights * bench.meter.errors * balance)
    assert phase_deg < 2.5
    assert gain_db < 0.1

    diagnosis = diagnose(source | {"calibration": out})
    for check in ("calibration", "stale captures", "source", "headroom", "elements", "calibration fit"):
        assert diagnosis.find(check).status == "ok", diagnosis.find(check)
    assert diagnosis.find("cables").message == "elements 1 to 3 reach RX1, and 4 to 5 reach RX2"

    changed = small_array(source_hz=2.4013e9, errors_deg=[0, 140, 15, 30, -160]) | {"calibration": out}
    assert [fault.check for fault in diagnose(changed).faults] == ["calibration fit"]


@pytest.mark.parametrize(
    ("flaw", "check", "words"),
    [
        ({"swapped": True}, "cables", "swapped: elements 1 to 3 reach RX2"),
        ({"gains": [1, 0, 1, 1, 1]}, "elements", "element 2 is dead"),
        ({"source_hz": 2.402e9}, "source", "its tone is at 2.4020 GHz"),
        ({"source_hz": 2.45e9}, "source", "no source"),
    ],
)
def test_another_array_s_faults_are_named(flaw, check, words):
    (fault,) = diagnose(small_array(**flaw)).faults
    assert fault.check == check
    assert words in fault.message


@pytest.mark.parametrize("flaw", ["", "passing"])
def test_a_driver_s_own_part_is_stored_and_handed_back(switch, out, flaw):
    assert diagnose(switch()).find("calibration").status == "warning"
    assert "  loss_db   [0.0, 1.5, 3.0]" in summarise(calibrate(switch(flaw=flaw), out))
    written = json.loads(out.read_text())
    assert (written["format_version"], written["drivers"]["box"]["values"]) == (1, {"loss_db": [0, 1.5, 3]})
    assert written["drivers"]["box"]["device"] == {
        "name": "box",
        "driver": "switch.py:Switch",
        "serial": "A1",
    }

    (elsewhere := out.parent / "moved").mkdir()
    moved = switch(elsewhere) | {"calibration": shutil.copy(out, elsewhere)}
    assert rewards_db(load_bench(moved), range(3)) == [-40] * 3
    assert [diagnose(moved).find(check).status for check in ("calibration", "calibration age")] == ["ok"] * 2


def test_a_driver_s_part_serves_only_its_own_device(switch, out):
    calibrate(switch(), out)
    other = switch(serial="B2") | {"calibration": out}
    with pytest.raises(BadInput, match=r"drivers\.box\.device\.serial: .*another device, A1"):
        rewards_db(load_bench(other), [0])
    assert diagnose(other).find("calibration").status == "fault"
    with pytest.raises(BadInput, match=r"drivers\.box: .*the bench has none of this name"):
        load_bench(small_array() | {"calibration": out})


@pytest.mark.parametrize(("loss_db", "message"), [([1], "three ports"), (["much"], "valid number")])
def test_bad_values_are_refused_by_line_and_key(switch, out, loss_db, message):
    out.write_text(json.dumps({"format_version": 1, "drivers": {"box": {"values": {"loss_db": loss_db}}}}))
    with pytest.raises(BadInput, match=rf"cal\.json:1: drivers\.box\.values\.loss_db.*{message}"):
        load_bench(switch() | {"calibration": out})


@pytest.mark.parametrize(
    ("flaw", "message"),
    [("open", "is off; switch it on"), ("nan", "finite"), ("short", "three ports"), ("huge", "256 KiB")],
)
def test_a_driver_that_fails_leaves_the_old_file(switch, out, flaw, message):
    out.write_text("old")
    with pytest.raises(DeviceFailed, match=message):
        calibrate(switch(flaw=flaw), out)
    assert out.read_text() == "old"


def test_only_keeps_a_driver_s_part_beside_an_array_s(switch, out):
    bench = switch()
    bench["devices"] |= small_array()["devices"]
    first = calibrate(bench, out, plot=False)
    assert calibrate(bench, out, plot=False, only="array").drivers == first.drivers
    assert calibrate(bench, out, only="drivers").phase_deg == first.phase_deg
