"""The agent on the twins of a modem, a GPS receiver and a Pluto, and on the real gpsd."""

import collections
import itertools
import math
import subprocess
import time

import numpy as np
import pytest

from hil.sims.twins.radio.pluto import PlutoTwin
from hil.sims.twins.serial.gps import GpsTwin
from hil.sims.twins.serial.handset import Handset
from hil.sims.twins.serial.modem import ModemTwin
from support import require_libiio, require_program
from support.agent import make_air, running_agent
from support.mosquitto import Mosquitto, Subscriber, free_port, wait_until

QUICK = {"window_s": 0.02, "period_s": 0.005}
DRIVE = {"route_m": [[10, 0, 0], [10, 5000, 0]], "speed_kmh": 36}


@pytest.fixture
def heard(tmp_path):
    with Mosquitto(tmp_path) as broker, Subscriber(broker.url) as subscriber:

        def next_report(wanted=lambda report: True):
            before = len(subscriber.payloads("report"))
            return wait_until(lambda: [r for r in subscriber.payloads("report")[before:] if wanted(r)])[0]

        subscriber.next_report = next_report
        subscriber.agent = lambda **options: running_agent(broker.url, tmp_path, **options)
        yield subscriber


class Scripted:
    """A handset whose SNR is `snr_db`, or else a new whole number at each look."""

    def __init__(self, snr_db=None):
        self.snr_db, self._counter = snr_db, itertools.count()

    def listen(self):
        snr_db = self.snr_db or 1 + next(self._counter) % 60
        return 10 ** ((snr_db + 0.5) / 10) - 1, {"surface": snr_db}


@pytest.mark.parametrize("query", ["cesq", "qeng"])
def test_each_mode_no_service_and_the_end_of_the_scale(heard, tmp_path, query):
    handset = Scripted(30)
    with ModemTwin(handset, window_s=0.02) as modem, heard.agent(**{query: modem.port}, **QUICK):
        modem.unsolicited = '+QIND: "csq",20,99'
        for modem.mode, rat in [("lte", "LTE"), ("nr-sa", "NR"), ("lte", "LTE"), ("en-dc", "NR")]:
            assert heard.next_report(lambda r, rat=rat: r["cell"].startswith(rat))["rsrp_dbm"] == -85
            modem.echo = not modem.echo
        if query == "qeng":
            modem.pci = 7
            heard.next_report(lambda report: report["cell"] == "NR PCI 7")
        modem.mode, handset.snr_db = "lte", 90
        assert heard.next_report(lambda r: r.get("clipped") and "LTE" in r["cell"])["rsrp_dbm"] == -44
        modem.in_service = False
        assert "clipped" not in heard.next_report(lambda report: report["rsrp_dbm"] is None)


def test_no_fault_gives_a_reading_the_wrong_time(heard):
    with ModemTwin(Scripted(), window_s=0.005) as modem:
        modem.faults.late_s, modem.boot_s = 0.33, 0.02
        with heard.agent(cesq=modem.port, timeout_s=0.08, window_s=0.005, period_s=0.005):
            for faults in (["late-reply"], ["hang"], ["timeout"], ["cut"], ["reset"], ["late-reply"] * 3):
                heard.next_report()
                for fault in faults:
                    modem.faults.inject(fault)
                wait_until(lambda: not modem.faults.pending)
                since = time.time()
                for _ in range(3):
                    heard.next_report(lambda report, since=since: report["time"] - report["window_s"] > since)
    truth = collections.defaultdict(list)
    for answer in modem.answers:
        truth[answer.rsrp_dbm].append(answer)
    for report in heard.payloads("report"):
        start, end = report["time"] - report["window_s"], report["time"]
        assert any(start <= a.start and a.end <= end for a in truth[report["rsrp_dbm"]]), report


def test_the_modem_twin_smooths_and_logs_what_was_in_force(heard):
    handset = Scripted(10)
    with ModemTwin(handset, window_s=0.02, smoothing_s=0.2) as modem, heard.agent(qeng=modem.port, **QUICK):
        assert heard.next_report()["rsrp_dbm"] == -105
        switched, handset.snr_db = modem.answers[-1].start, 40
        heard.next_report(lambda report: report["rsrp_dbm"] >= -79)
    for answer in modem.answers:
        risen_db = 30 * -math.expm1(-max(answer.end - switched, 0) / 0.2)
        assert answer.rsrp_dbm <= -104 + risen_db
    assert modem.answers[0].states == [{"surface": 10}]
    assert modem.answers[-1].states[-1] == {"surface": 40}


def test_the_modem_twin_averages_power_over_its_window(heard):
    handset = Scripted(10)
    with ModemTwin(handset, window_s=60) as modem, heard.agent(qeng=modem.port, **QUICK):
        heard.next_report()
        handset.snr_db = 40
        assert heard.next_report(lambda report: report["rsrp_dbm"] != -105)["rsrp_dbm"] < -75
    assert modem.answers[-1].states == [{"surface": 10}, {"surface": 40}]


def test_the_modem_hears_the_latched_surface_and_each_ue_has_its_own_route():
    air = make_air(direct_path_db=None, speed_kmh=0, azimuth_deg=[-40, 40])
    air.world.mount_surface(np.zeros((2, 3)))
    first, second = Handset(air), Handset(air, 1)
    air.reflections, air.states["surface"] = np.array([1, 1], complex), (0, 0)
    in_phase, states = first.listen()
    air.reflections = np.array([1, 0], complex)
    assert in_phase / first.listen()[0] == pytest.approx(4)
    assert states == {"surface": (0, 0)}
    assert first.position_deg() != second.position_deg()


def assert_follows_the_route(heard, gps):
    """10 m east of the panel at 48 N 11 E, going north."""
    first = heard.next_report(lambda report: "lat" in report)
    later = heard.next_report(lambda report: report.get("lat", 0) > first["lat"])
    assert (later["rsrp_dbm"], later["window_s"]) == (None, 0)
    assert later["lon"] == pytest.approx(11.000134, abs=2e-7)
    fixed, lat, _ = min(list(gps.fixes), key=lambda fix: abs(fix[1] - later["lat"]))
    assert lat == pytest.approx(later["lat"], abs=2e-7)
    assert fixed - 0.02 <= later["time"]


def test_position_alone_from_nmea_through_an_unplugging(heard):
    with GpsTwin(Handset(make_air(**DRIVE)), period_s=0.05) as gps, heard.agent(nmea=gps.port):
        assert_follows_the_route(heard, gps)
        gps.faults.away = True
        wait_until(lambda: not gps.port.exists())
        gps.faults.away = False
        assert_follows_the_route(heard, gps)


def test_position_from_the_real_gpsd_which_comes_late_and_loses_its_fix(heard, tmp_path):
    port, handset = free_port(), Handset(make_air(**DRIVE))
    with GpsTwin(handset, period_s=0.1) as gps, ModemTwin(handset) as modem:
        command = [require_program("gpsd"), "-N", "-n", "-b", "-S", str(port), gps.port.resolve()]
        with heard.agent(gpsd=f"127.0.0.1:{port}", cesq=modem.port, period_s=0.05):
            assert "lat" not in heard.next_report()
            with subprocess.Popen(command, stderr=subprocess.DEVNULL) as gpsd:
                try:
                    report = heard.next_report(lambda report: "lat" in report)
                    assert report["lon"] == pytest.approx(11.000134, abs=2e-7)
                    assert min(abs(lat - report["lat"]) for _, lat, _ in list(gps.fixes)) < 2e-7
                    gps.has_fix = False
                    assert heard.next_report(lambda report: "lat" not in report)["rsrp_dbm"] is not None
                finally:
                    gpsd.terminate()


def test_a_pluto_reports_dbfs_and_rides_through_a_cut(heard):
    require_libiio()
    air = make_air(azimuth_deg=0)
    with PlutoTwin(air, "ue") as pluto, heard.agent(pluto=pluto.sdr.uri, frequency_hz=5.5e9, period_s=0.01):
        heard.next_report()
        pluto.faults.late_s = 0.05
        pluto.faults.inject("cut")
        wait_until(lambda: not pluto.faults.pending)
        since = time.time()
        report = heard.next_report(lambda report: report["time"] - report["window_s"] > since)
    assert report["unit"] == "dBFS"
    assert report["rsrp_dbm"] == pytest.approx(PlutoTwin.noise_dbfs + 20 + 30, abs=1)
    assert any(0 <= report["time"] - capture.time <= report["window_s"] for capture in air.captures)


def test_a_saturated_pluto_reports_a_lower_bound(heard):
    require_libiio()
    with (
        PlutoTwin(make_air(azimuth_deg=0, snr_db=70), "ue") as pluto,
        heard.agent(pluto=pluto.sdr.uri, frequency_hz=5.5e9, rx_gain_db=40, period_s=0.01),
    ):
        report = heard.next_report()
    assert report["clipped"]
    assert -30 < report["rsrp_dbm"] <= PlutoTwin.noise_dbfs + 40 + 70
