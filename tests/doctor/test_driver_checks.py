"""The checks that a driver brings, and a bench that goes on without the devices that fail."""

import asyncio
import pickle
from pathlib import Path

import pytest

from hil import DeviceFailed
from hil.bench.building import load_bench
from hil.bench.failures import BenchFailure
from hil.doctor import diagnose

DRIVER = """
from hil.drivers import DeviceFault, DeviceUnusable, Settings

class Sensor:
    class Settings(Settings):
        breaks: str = ""
        faults: int = 0

    def __init__(self, settings):
        self.breaks, self.faults = settings.breaks, settings.faults

    def stage(self, name):
        if self.breaks == name:
            raise KeyError(name)

    def load_libraries(self):
        self.stage("loading")
        if self.breaks == "library":
            raise DeviceUnusable("libsensor is missing", "install libsensor")
        return "libsensor 2"

    async def connect(self):
        self.stage("connect")

    async def close(self):
        self.stage("connect")

    async def park(self):
        self.stage("park")

    async def temperature_c(self):
        self.faults -= 1
        if self.faults >= 0:
            raise DeviceFault("timeout", "no answer,\\nbox: nor here")
        return 30

    async def run_checks(self, checks):
        async def reward(check):
            self.stage("deferred")
            await checks.retry(lambda: checks.bench.apply(2))
            check.ok("read", reward_db=(await checks.retry(checks.bench.measure)).reward_db)

        checks.defer("reward", reward)
        with checks.checking("temperature") as check:
            self.stage("check")
            check.ok("cool", celsius=await checks.retry(self.temperature_c))
        self.stage("run_checks")
"""


@pytest.fixture
def with_sensor(box, tmp_path: Path):
    (tmp_path / "sensor.py").write_text(DRIVER)

    def bench(box_settings=None, **settings):
        bench = box(**box_settings or {})
        bench["devices"]["sensor"] = {"driver": str(tmp_path / "sensor.py:Sensor"), **settings}
        return bench

    return bench


def test_a_driver_s_checks_follow_its_connection(with_sensor):
    diagnosis = diagnose(with_sensor(faults=2))
    own = [(each.check, each.status) for each in diagnosis.findings if each.device == "sensor"]
    assert own == [("connection", "ok"), ("temperature", "ok"), ("reward", "ok"), ("exchanges", "warning")]
    assert diagnosis.find("libraries").message == "libsensor 2"
    assert diagnosis.find("reward").figures == {"reward_db": -6}


@pytest.mark.parametrize(
    ("settings", "check", "words"),
    [
        ({"breaks": "library"}, "libraries", "install libsensor"),
        ({"breaks": "loading"}, "libraries", "KeyError"),
        ({"breaks": "connect"}, "connection", "KeyError"),
        ({"breaks": "check"}, "temperature", "KeyError"),
        ({"breaks": "run_checks"}, "driver checks", "KeyError"),
        ({"breaks": "deferred"}, "reward", "KeyError"),
        ({"breaks": "park"}, "closing", "KeyError"),
        ({"faults": 99}, "exchanges", "no answer"),
    ],
)
def test_whatever_a_driver_raises_is_one_finding(with_sensor, only_fault, settings, check, words):
    diagnosis = diagnose(with_sensor(**settings))
    only_fault(diagnosis, check, words)
    assert diagnosis.find("effect").status == "ok"


def test_a_deferred_check_needs_the_meter(with_sensor):
    diagnosis = diagnose(with_sensor({"needs": "vendor_library"}))
    assert (diagnosis.find("temperature").status, diagnosis.find("reward").message) == ("ok", "needs 'box'")


def test_a_bench_names_the_devices_that_fail(with_sensor):
    async def connect(partial):
        bench = load_bench(with_sensor({"needs": "vendor_library"}))
        async with bench.connected(partial):
            return list(bench.left_out)

    assert asyncio.run(connect(partial=True)) == ["box"]
    with pytest.raises(BenchFailure) as raised:
        asyncio.run(connect(partial=False))
    assert list(raised.value.errors) == ["box"]
    from_a_worker = pickle.loads(pickle.dumps(raised.value))
    assert (type(from_a_worker), str(from_a_worker)) == (DeviceFailed, str(raised.value))
