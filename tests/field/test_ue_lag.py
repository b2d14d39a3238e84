"""A UE's measured lag, against modems whose response is known in closed form, and against the twin's log."""

import math
import random
import time

import pytest

import hil
from hil.doctor import diagnose
from hil.sims.twins.serial.modem import ModemTwin
from support import reporting
from support.drive import agents_on, wrong_rewards
from support.mosquitto import Mosquitto, wait_until
from support.reporting import Reporter, surface_class
from support.virtual_ue import Handset, Rig, filtered, idle, level_dbm

PROBED = range(100, 108)


def levels(run_db=30, probe_db=20):
    """Steps alternate between two levels. One of the arms that the probe tries is weaker than the others."""
    return lambda arm: -70.4 - probe_db * (arm == 103) if arm in PROBED else -60.3 - run_db * (arm % 2)


def whole_db(report, _):
    return [report | {"rsrp_dbm": math.floor(report["rsrp_dbm"])}]


def assert_right(rig, level_of, share=0.9):
    rewarded = {n: reading.reward_db for n, reading in enumerate(rig.readings) if reading.status == "ok"}
    assert rewarded == {n: math.floor(level_of(n)) for n in rewarded}
    assert len(rewarded) >= share * len(rig.readings)


@pytest.mark.parametrize("promise", [{}, {"smoothing_s": 0.05}])
@pytest.mark.parametrize("in_power", [False, True])
@pytest.mark.parametrize(("run_db", "probe_db"), [(30, 30), (50, 10)])
def test_a_filtering_modem_shows_the_whole_contrast_whatever_is_promised(run_db, probe_db, in_power, promise):
    level_of = levels(run_db, probe_db)
    handset = Handset(modem=filtered(level_of, 0.2, in_power), edit=whole_db)
    rig = Rig(handset=handset, arms=PROBED, **promise).play(10)
    assert_right(rig, level_of)
    assert rig.prepared["ue1"]["tau_power_s" if in_power else "tau_db_s"] == pytest.approx(0.25, abs=0.1)


def test_a_promise_of_more_than_is_measured_is_kept():
    rig = Rig(handset=Handset(modem=filtered(levels(), 1e-9)), arms=PROBED, smoothing_s=1).play(10)
    assert 1.1 < rig.step_s() < 1.25


def test_a_quick_ue_is_probed_briefly_and_loses_no_pace():
    handset = Handset(0.02, 0.02, modem=filtered(levels(), 1e-9), edit=whole_db)
    rig = Rig(handset=handset, arms=PROBED).play(20)
    assert_right(rig, levels())
    assert rig.began_s[0] < 2.5
    assert rig.step_s() < 0.07
    assert "lag-probe" in rig.verdicts()


@pytest.mark.parametrize(
    ("clock", "ahead_s", "delay_s"), [("shared", 0.2, 0.25), ("shared", 1, 1.1), ("trusted", -0.3, 0.25)]
)
def test_a_wrong_clock_that_hides_behind_the_links_delay_is_measured(clock, ahead_s, delay_s):
    handset = Handset(delay_s=(delay_s, delay_s), offset_s=lambda _: ahead_s, edit=whole_db)
    handset.modem = filtered(levels(), 1e-9)
    rig = Rig(handset=handset, arms=PROBED, clock=clock).play(30)
    assert_right(rig, levels())
    assert rig.prepared["ue1"]["lag_s" if ahead_s > 0 else "lead_s"] == pytest.approx(abs(ahead_s), abs=0.1)


@pytest.mark.parametrize("phase_s", [0.1, 0.7])
def test_an_idle_modem(phase_s):
    handset = Handset(0.3, 0.1, modem=idle(levels(), 1.28, phase_s), edit=whole_db)
    rig = Rig(handset=handset, arms=PROBED).play(10)
    assert_right(rig, levels())
    assert rig.prepared["ue1"]["outcome"] == "measured"


@pytest.mark.parametrize("seed", range(3))
def test_fading_and_a_bad_link_do_not_hide_a_filter(seed):
    draws, unfaded = random.Random(seed), {}

    def fade(report, now_s):
        unfaded[report["seq"]] = report["rsrp_dbm"]
        fading_db = 2 * math.sin(3 * now_s) + draws.gauss(0, 1)
        return whole_db(report | {"rsrp_dbm": report["rsrp_dbm"] + fading_db}, now_s)

    handset = Handset(delay_s=(0, 0.5), loss=0.2, modem=filtered(levels(), 0.2, True), edit=fade)
    rig = Rig(seed, handset=handset, arms=PROBED).play(8)
    errors_db = [unfaded[r.details["seq"]] - levels()(n) for n, r in enumerate(rig.readings) if r.reward_db]
    assert len(errors_db) >= 6
    assert max(map(abs, errors_db)) < 0.3


def test_each_ue_has_its_own_arms_and_its_own_lag():
    def other(arm):
        return -70.4 - 20 * (arm == 105) if arm in PROBED else levels()(arm)

    modems = {"quick": filtered(levels(), 1e-9), "slow": filtered(other, 0.3)}
    handsets = {ue: Handset(modem=modem, edit=whole_db) for ue, modem in modems.items()}
    rig = Rig(handsets=handsets, arms=PROBED, combine="mean").play(10)
    assert_right(rig, levels())
    assert {found["outcome"] for found in rig.prepared.values()} == {"measured"}
    assert rig.prepared["quick"]["memory_s"] < 0.2 < 1 < rig.prepared["slow"]["memory_s"]


@pytest.mark.parametrize(("outcome", "silent_s"), [("no-contrast", 0), ("no-reports", 11)])
def test_a_lag_that_cannot_be_measured_is_taken_as_an_idle_modems(outcome, silent_s, caplog):
    handset = Handset(modem=idle(levels(probe_db=0), 1.28, 0.3))
    handset.edit = lambda report, now_s: whole_db(report, now_s) * (now_s > silent_s)
    rig = Rig(handset=handset, arms=PROBED).play(10)
    assert_right(rig, levels(), share=0.8)
    assert rig.prepared["ue1"]["outcome"] == outcome
    assert rig.began_s[0] < 20
    assert "worst case" in caplog.text


def test_a_filter_that_outlasts_the_longest_hold_gives_no_reward(caplog):
    handset = Handset(0.2, modem=filtered(levels(), 1.5), edit=whole_db)
    rig = Rig(handset=handset, arms=PROBED, longest_hold_s=4).play(4)
    assert (rig.prepared["ue1"]["outcome"], rig.rewarded_share()) == ("unsettled", 0)
    assert "longest_hold_s" in caplog.text


TOP, BOTTOM = {"rsrp_dbm": -44, "clipped": True}, {"rsrp_dbm": -141, "clipped": True}


@pytest.mark.parametrize(
    ("ends", "combine", "status", "details"),
    [
        ([TOP], "min", "clipped", {"at_least_db": -44}),
        ([BOTTOM], "min", "below-range", {"at_most_db": -141}),
        ([TOP | {"rsrp_dbm": -120, "unit": "dBFS"}], "min", "clipped", {"at_least_db": -120}),
        ([TOP, {}], "min", "ok", {}),
        ([TOP, {}], "mean", "clipped", {"at_least_db": -52}),
        ([TOP, BOTTOM], "min", "below-range", {"at_most_db": -141}),
        ([TOP, BOTTOM], "mean", "no-value", {}),
    ],
)
def test_an_end_of_the_scale_gives_a_bound(ends, combine, status, details):
    handsets = {f"ue{n}": Handset(edit=lambda r, _, end=end: [r | end]) for n, end in enumerate(ends)}
    unit = ends[0].get("unit", "dBm")
    (reading,) = Rig(handsets=handsets, combine=combine, unit=unit).play(1, linger_s=0.1).readings
    assert (reading.status, reading.reward_db) == (status, level_dbm(0) if status == "ok" else None)
    assert {key: value for key, value in reading.details.items() if key.startswith("at_")} == details


class Stepped:
    snr_db = 40

    def listen(self):
        return 10 ** (self.snr_db / 10) - 1, {"surface": self.snr_db}


@pytest.mark.parametrize(
    ("quirks", "carried_db"),
    [
        ({"smoothing_s": 0}, 0),
        ({"smoothing_s": 0.5}, 30 * math.exp(-2)),
        ({"smoothing_s": 0.5, "filter": "power"}, 10 * math.log10(1 + 999 * math.exp(-2))),
        ({"drx_s": 0.64}, 15),
    ],
)
def test_the_twin_logs_what_its_filter_carried_over(quirks, carried_db, monkeypatch):
    handset, began_s = Stepped(), time.time()
    modem = ModemTwin(handset, window_s=0.005, **quirks)
    for tick in range(101):
        monkeypatch.setattr("hil.sims.twins.serial.modem.time", Frozen(began_s + tick / 100))
        modem._reading()
        handset.snr_db = 10
    assert modem.answers[-1].carried_db == pytest.approx(carried_db, abs=0.01)
    assert modem.answers[-1].rsrp_dbm == math.floor(-105 + carried_db)


class Frozen:
    def __init__(self, now_s):
        self.time = lambda: now_s


def test_a_run_on_the_field_templates_filtering_twin(hil_twins, tmp_path):
    quirks = {"phone": {"window_s": 0.02, "smoothing_s": 0.03}}
    twins = hil_twins("field", world={"speed_kmh": 0}, quirks=quirks)
    with Mosquitto(tmp_path) as broker, agents_on(twins, broker.url, tmp_path):
        experiment = {"bench": twins.bench, "policies": ["random"], "ttis": 10, "mqtt": broker.url}
        run = hil.run(experiment, tmp_path / "run", report=False)
    (prepared,) = (event for event in run.events if event["kind"] == "prepared")
    assert prepared["ues"]["ue1"]["outcome"] == "measured"
    assert sum(step["status"] == "ok" for step in run.iter_steps()) >= 7
    assert not wrong_rewards(run, twins)
    assert wrong_rewards(run, twins, allowed_db=0)


def test_the_doctor_measures_the_lag_through_a_named_broker_and_misses_a_silent_ue(tmp_path, monkeypatch):
    monkeypatch.setattr(reporting, "Surface", surface_class(), raising=False)
    phone = {"driver": "ue", "id": "ue1", "clock": "shared"}
    devices = {"surface": {"driver": "support.reporting:Surface"}, "phone": phone}
    bench = {"name": "yard", "devices": devices, "control": {"surface": "codebook"}, "measure": "phone"}
    with Mosquitto(tmp_path) as broker, Reporter(broker.url, reporting.Surface.switches) as reporter:
        wait_until(lambda: reporter.sent)
        diagnosis = diagnose(bench, mqtt=broker.url)
        phone |= {"id": "ue2", "wait_s": 0.02}
        (fault,) = diagnose(bench, mqtt=broker.url).faults
    assert diagnosis.healthy
    assert (diagnosis.find("lag").status, diagnosis.find("lag").figures["contrast_db"]) == ("ok", 7)
    assert diagnosis.find("shortest TTI").figures["shortest_tti_ms"] >= 20
    assert (fault.check, "no report came from ue2" in fault.message) == ("connection", True)
