"""A new meter, with its doctor check and its twin, in one file of the user's."""

import numpy as np
import pytest

import hil
from hil.doctor import diagnose
from hil.twins import Twins
from support.fakes import cli

SENSOR = """
import math

import serial

from hil.drivers import Metric, Reading, Settings, Worker
from hil.sims.twins.serial.terminal import TerminalTwin


class SensorTwin(TerminalTwin):
    class Quirks(Settings):
        battery_percent: int = 80

    def __init__(self, spec):
        super().__init__(seed=spec.seed)
        self.air, self.quirks = spec.air, spec.quirks

    def receive(self, data):
        self.exchange(data, self.answer)

    def answer(self, query):
        power_dbm = 10 * math.log10(1 + self.air.snr()) - 90
        self.send(b"%.3f\\n" % (self.quirks.battery_percent if query == b"B" else power_dbm))


class Sensor:
    class Settings(Settings):
        port: str

    metric = Metric("power", "dBm")
    can_transmit = False
    twin = SensorTwin

    def __init__(self, settings):
        self.port, self.worker = serial.Serial(timeout=10), None
        self.port.port = settings.port

    async def connect(self):
        await self.close()
        self.worker = Worker("sensor")
        self.port.open()
        return {}

    async def close(self):
        if self.worker:
            self.worker.stop()
        self.port.close()

    async def ask(self, query):
        return float(await self.worker.call(lambda: self.port.write(query) and self.port.readline(), 10))

    async def measure(self):
        return Reading(await self.ask(b"P"))

    async def run_checks(self, checks):
        with checks.checking("battery") as check:
            percent = await checks.retry(lambda: self.ask(b"B"))
            if percent < 10:
                check.fail(f"it is at {percent:g}%", "charge it", battery_percent=percent)
            else:
                check.ok(f"{percent:g}%", battery_percent=percent)
"""
BENCH = """
devices:
  surface: {driver: open-source-ris, port: unused, frequency_hz: 5.5e9, group: columns}
  sensor: {driver: sensor.py, port: unused}
control: {surface: cells}
measure: sensor
"""


@pytest.fixture
def bench(tmp_path):
    (tmp_path / "sensor.py").write_text(SENSOR)
    (tmp_path / "bench.yaml").write_text(BENCH)
    return tmp_path / "bench.yaml"


def test_a_run_reads_the_power_under_each_pattern(bench, tmp_path):
    with Twins(bench) as twins:
        experiment = {"bench": twins.bench, "policies": ["random"], "ttis": 12, "mqtt": False}
        steps = hil.run(experiment, tmp_path / "run", report=False).steps
        states, world = twins.devices["surface"].states, twins.air.world
        fields = [world.element_channels(0, 0, states[arm * 16])[0, 0] for arm in steps["arm"].to_list()]
    expected_dbm = 10 * np.log10(1 + np.abs(fields) ** 2) - 90
    assert np.ptp(expected_dbm) > 3
    assert steps["reward_db"].to_numpy() == pytest.approx(expected_dbm, abs=0.001)


@pytest.mark.parametrize(("percent", "faults"), [(80, []), (3, [("battery", "sensor", "charge it")])])
def test_the_doctor_makes_its_check_beside_the_general_ones(bench, percent, faults):
    with Twins(bench, quirks={"sensor": {"battery_percent": percent}}) as twins:
        diagnosis = diagnose(twins.bench)
    assert [(fault.check, fault.device, fault.remedy) for fault in diagnosis.faults] == faults
    assert diagnosis.find("battery").figures == {"battery_percent": percent}
    assert diagnosis.find("effect", "surface").status == "ok"


def test_hil_safe_takes_its_word(bench):
    done = cli("safe", bench)
    assert (done.returncode, "sensor: cannot transmit" in done.stdout) == (0, True)
