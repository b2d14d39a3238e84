import asyncio
import collections
import itertools
import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hil.drivers.ue import driver
from support.virtual_ue import APPLY_S, Handset, Rig, filtered, level_dbm

BAD_LINK = {"delay_s": (0, 0.5), "loss": 0.2}


def slow_link(period_s, window_s, delay_s):
    return Handset(period_s, window_s, delay_s=(delay_s, delay_s), modem=filtered(level_dbm, 1e-9))


@settings(max_examples=30, deadline=None, derandomize=True)
@given(
    seed=st.integers(0, 1000),
    period_s=st.floats(0.05, 1),
    window_share=st.floats(0, 2),
    smoothing_s=st.sampled_from([0, 0.3]),
    delay_s=st.sampled_from([(0, 0), (0, 0.5), (0.4, 0.45), (0, 1.5)]),
    loss=st.sampled_from([0, 0.2]),
    offset_s=st.sampled_from([None, 0, -3, 3, 1e5]),
    tti_s=st.sampled_from([None, 0.02, 1.5]),
)
def test_no_reward_is_wrong_and_each_report_is_recorded_once(
    seed, period_s, window_share, smoothing_s, delay_s, loss, offset_s, tti_s
):
    handset = Handset(period_s, window_share * period_s, smoothing_s, delay_s, loss)
    handset.edit = lambda report, _: [report] * (1 + (report["seq"] % 3 == 0))
    if offset_s is not None:
        handset.offset_s, handset.answers = lambda now_s: offset_s + 50e-6 * now_s, True
    clock = "shared" if offset_s is None else "estimated"
    rig = Rig(seed, handset=handset, clock=clock, smoothing_s=smoothing_s).play(20, tti_s)
    assert not rig.wrong_steps()
    assert rig.rewarded_share() >= 0.6
    reports = [event for event in rig.events if event["kind"] == "report"]
    assert sorted(event["seq"] for event in reports) == sorted(
        {report["seq"] for report in handset.delivered}
    )
    credited = {event["tti"]: event["seq"] for event in reports if event["verdict"] == "credited"}
    assert credited == {n: r.details["seq"] for n, r in enumerate(rig.readings) if r.status == "ok"}


@pytest.mark.parametrize("delay_s", [0.001, 0.4, 1.5])
@pytest.mark.parametrize(("period_s", "window_s", "periods"), [(0.1, 0.1, 2), (1, 0.2, 1), (0.05, 0.21, 5)])
def test_a_step_takes_at_most_one_spare_report_period_whatever_the_delay(
    delay_s, period_s, window_s, periods
):
    rig = Rig(handset=slow_link(period_s, window_s, delay_s), clock="trusted", arms=[0, 30]).play(40)
    assert rig.rewarded_share() == 1
    assert periods * period_s * 0.99 < rig.step_s() < (periods + 1) * period_s * 1.01


def test_a_long_tti_is_kept_and_a_short_one_is_stretched():
    for tti_s, step_s in ((0.5, 0.5), (0.02, 0.2)):
        rig = Rig(handset=slow_link(0.1, 0.1, 0.7), clock="trusted", arms=[0, 30]).play(40, tti_s)
        assert (rig.rewarded_share(), rig.step_s()) == (1, pytest.approx(step_s, rel=0.01))


def test_a_bad_link_and_an_unknown_clock_still_reward_most_steps():
    rig = Rig(handset=Handset(**BAD_LINK, offset_s=lambda _: 3, answers=True), clock="estimated").play(150)
    assert not rig.wrong_steps()
    assert rig.rewarded_share() > 0.9
    assert rig.step_s() < 0.5
    health = rig.ue.health()["ue1"]
    assert abs(health["clock_offset_s"] - 3) <= health["clock_error_s"] < 0.05


@pytest.mark.parametrize(("tti_s", "step_s"), [(None, 2 + APPLY_S), (0.05, 0.05)])
def test_an_absent_ue_gives_steps_with_no_reward(tti_s, step_s):
    rig = Rig(handset=Handset(loss=1)).play(10, tti_s)
    assert {reading.status for reading in rig.readings} == {"no-report"}
    assert rig.step_s() == pytest.approx(step_s, rel=0.01)


@pytest.mark.parametrize(("start_s", "most_lost"), [(6, 0), (10.2, 30)])
def test_a_ue_that_starts_after_the_run_costs_few_short_steps(start_s, most_lost, caplog):
    handset = Handset(1, 0.2, edit=lambda report, now_s: [report] * (now_s > start_s))
    rig = Rig(handset=handset).play(60, 0.05)
    assert not rig.wrong_steps()
    assert sum(reading.status != "ok" for reading in rig.readings) <= most_lost
    assert ("no report has come yet" in caplog.text) == bool(most_lost)


def test_a_wild_window_neither_counts_nor_stalls(caplog):
    rig = Rig(handset=Handset(period_s=1, window_s=1e6), longest_hold_s=3).play(6)
    assert (rig.rewarded_share(), rig.step_s()) == (0, pytest.approx(3 + APPLY_S, rel=0.01))
    assert "longest_hold_s" in caplog.text


def test_bad_messages_among_good_ones_are_named_and_cost_nothing():
    def edit(report, _):
        bad = report | {"rsrp_dbm": -1.0}
        later = {"time": report["time"] + 1e-4}
        return [
            [
                bad | {"time": report["time"] + 0.4},
                bad | {"time": report["time"] + 1e4},
                bad | later | {"retained": True},
                bad | later | {"unit": "dBFS"},
                bad | later | {"rsrp_dbm": None},
                bad | later | {"rsrp_dbm": -32768},
                bad | later | {"rsrp_dbm": math.nan},
                bad | {"rsrp_dbm": "-1"},
                bad | {"rsrp_dbm": True},
                bad | {"window_s": -1},
                bad | {"time": report["time"] * 1e3},
                bad | {"time": math.nan},
                bad | {"raw": "x" * 20_000},
                {"seq": 1, "time": report["time"], "rsrp_dbm": -1.0},
                b"\xff[" * 3000,
                b"",
            ][report["seq"] % 16],
            report,
        ]

    rig = Rig(handset=Handset(edit=edit, delay_s=(0.002, 0.002))).play(100, 0.5)
    assert not rig.wrong_steps()
    assert rig.rewarded_share() == 1
    named = {"future", "retained", "wrong-unit", "no-value", "malformed"}
    assert set(rig.verdicts()) == named | {"credited", "switching"}


def test_no_value_is_not_a_low_value():
    rig = Rig(handset=Handset(edit=lambda report, _: [report | {"rsrp_dbm": None}])).play(5)
    assert {(reading.reward_db, reading.status) for reading in rig.readings} == {(None, "no-value")}


def test_a_publisher_that_counts_from_zero_again_still_counts():
    rig = Rig(handset=Handset(edit=lambda report, _: [report | {"seq": report["seq"] % 7}])).play(30)
    assert (rig.wrong_steps(), rig.rewarded_share()) == ([], 1)


@pytest.mark.parametrize(("offset_s", "answers"), [(0.3, False), (3, False), (-3, True), (-0.3, True)])
def test_a_clock_that_is_wrongly_called_shared_is_found_out(offset_s, answers, caplog):
    handset = Handset(delay_s=(0, 0.5), offset_s=lambda _: offset_s, answers=answers)
    rig = Rig(handset=handset).play(40)
    assert "ok" not in [reading.status for reading in rig.readings[5:]]
    assert "set both clocks" in caplog.text


@pytest.mark.parametrize("behind_s", [0.03, 0.15, 0.4, 3])
@pytest.mark.parametrize("link", [{}, BAD_LINK, {"delay_s": (0.3, 0.3)}])
def test_a_shared_clock_that_runs_behind_and_answers_no_pings_gives_right_rewards(behind_s, link, caplog):
    rig = Rig(handset=Handset(**link, offset_s=lambda now_s: -behind_s - 50e-6 * now_s)).play(40)
    assert not rig.wrong_steps()
    assert rig.rewarded_share() >= 0.85
    assert ("clock: trusted" in caplog.text) == (behind_s + link.get("delay_s", [0])[0] > 0.25)


@pytest.mark.parametrize("step_s", [-0.4, -3])
def test_nor_does_it_give_wrong_ones_once_it_is_set_back(step_s):
    rig = Rig(handset=Handset(offset_s=lambda now_s: step_s * (now_s > 5))).play(40)
    assert not rig.wrong_steps()
    assert rig.rewarded_share() >= 0.9


def test_stale_stamps_with_stray_numbers_do_not_stall_a_shared_clock():
    def edit(report, _):
        return [report | {"seq": 10**6, "time": report["time"] - 60, "rsrp_dbm": -1}, report]

    rig = Rig(handset=Handset(edit=edit, delay_s=(0.002, 0.002))).play(20)
    assert (rig.wrong_steps(), rig.rewarded_share()) == ([], 1)
    assert rig.step_s() < 0.35


@pytest.mark.parametrize("delay_s", [(0.001, 0.002), (0, 0.5)])
def test_a_correct_shared_clock_pays_only_for_the_least_delay(delay_s):
    rig = Rig(handset=Handset(delay_s=delay_s)).play(100)
    assert rig.rewarded_share() >= 0.98
    assert rig.step_s() == pytest.approx(0.2, rel=0.05)


def test_an_estimated_clock_needs_answers(caplog):
    rig = Rig(clock="estimated").play(5)
    assert set(rig.verdicts()) == {"no-clock"}
    assert "set 'clock: shared'" in caplog.text


@pytest.mark.parametrize("step_s", [-3, -0.8, 0.8, 3])
@pytest.mark.parametrize("seed", range(3))
def test_a_ue_clock_that_is_set_mid_run_gives_no_wrong_reward(step_s, seed):
    handset = Handset(**BAD_LINK, offset_s=lambda now_s: step_s * (now_s > 10), answers=True)
    rig = Rig(seed, handset=handset, clock="estimated").play(50)
    assert not rig.wrong_steps()
    assert sum(reading.status == "ok" for reading in rig.readings[-10:]) >= 7


@pytest.mark.parametrize("jump_s", [-0.25, 0.25, -3600])
def test_nor_does_the_controllers(jump_s):
    def edit(report, now_s):
        rig.jump_s = jump_s * (now_s > 10)
        return [report]

    rig = Rig(handset=Handset(**BAD_LINK, answers=True, edit=edit), clock="estimated")
    rig.play(50)
    assert not rig.wrong_steps()
    assert sum(reading.status == "ok" for reading in rig.readings[-10:]) >= 7
    assert [event["kind"] for event in rig.events].count("clock_jump") == 1


@pytest.mark.parametrize(("cell", "counted"), [("first", {"A"}), ("b", {"B"}), ("any", {"A", "B"})])
def test_a_change_of_cell(cell, counted):
    def edit(report, now_s):
        spans_a_handover = now_s > 2 and now_s % 2 < 0.3
        return [report | {"cell": "AB"[int(now_s // 2) % 2]} | ({"rsrp_dbm": -1} if spans_a_handover else {})]

    rig = Rig(handset=Handset(window_s=0.3, edit=edit), cell=cell).play(40)
    assert not rig.wrong_steps()
    assert {reading.details["cell"] for reading in rig.readings if reading.status == "ok"} == counted


def test_a_report_does_not_count_if_the_surface_lost_its_pattern():
    async def verify(step):
        await asyncio.sleep(0.01)
        if step % 2:
            raise KeyError

    for delay_s in (0.001, 0.7):
        rig = Rig(handset=Handset(delay_s=(delay_s, delay_s)), clock="trusted").play(10, verify=verify)
        assert {event["tti"] for event in rig.events if event.get("verdict") == "credited"} == {0, 2, 4, 6, 8}
        assert "interrupted" in rig.verdicts()


@pytest.mark.parametrize(
    ("given_settings", "reward_db"),
    [
        ({}, lambda n: level_dbm(n) - 10),
        ({"combine": "mean"}, lambda n: level_dbm(n) - 5),
        ({"metric": "snr"}, lambda n: 0),
        ({"combine": "sum-rate", "bandwidth_hz": 1e6}, lambda n: 10 * math.log10(1e6 * (1 + math.log2(101)))),
        (
            {"combine": "sum-rate", "bandwidth_hz": 1e6, "noise_dbm": -90},
            lambda n: 10 * math.log10(1e6 * math.log2((1 + 10 ** (3 - n / 10)) * (1 + 10 ** (2 - n / 10)))),
        ),
    ],
)
def test_several_ues_give_one_reward_only_when_all_have_reported(given_settings, reward_db):
    def far(report, now_s):
        return [report | {"rsrp_dbm": report["rsrp_dbm"] - 10, "snr_db": 0}] * (now_s < 3)

    near = Handset(edit=lambda report, _: [report | {"snr_db": 20}])
    rig = Rig(handsets={"near": near, "far": Handset(0.25, 0.1, edit=far)}, **given_settings).play(20)
    assert [r.reward_db for r in rig.readings[:6]] == pytest.approx([reward_db(n) for n in range(6)])
    assert rig.readings[0].details["ues"]["far"]["rsrp_dbm"] == -70
    assert (rig.readings[-1].status, list(rig.readings[-1].details["ues"])) == ("no-report", ["near"])


def test_position_is_context_while_it_is_fresh_and_a_resume_keeps_its_origin_cell_and_memory():
    def edit(report, now_s):
        return [report | {"cell": "A"} | ({"lat": 60 + 1e-3 * (now_s > 1), "lon": 5.0} if now_s < 3 else {})]

    rig = Rig(handset=Handset(edit=edit)).play(50)
    contexts = [
        key for key, _ in itertools.groupby(c is not None and c.round().tolist() for c in rig.contexts)
    ]
    assert contexts == [False, [0, 0], [0, 111], False]  # A minute of latitude is 1,857 m at 60 degrees.

    def again(report, _):
        moved = {"lat": 60.0, "lon": 5.001, "cell": "B", "time": report["time"] + 1e-4}
        return [rig.handsets["ue1"].delivered[0], report | moved]

    resumed = Rig(handset=Handset(edit=again), recorded=rig.events).play(5)
    assert resumed.contexts[-1].round().tolist() == [56, 0]
    assert {reading.status for reading in resumed.readings} == {"other-cell"}
    assert max(collections.Counter(event.get("ue_time") for event in resumed.events).values()) == 1


def test_a_flood_is_counted_and_not_recorded(monkeypatch):
    monkeypatch.setattr(driver, "REPORTS_AT_ONCE", 100)
    monkeypatch.setattr(driver, "REPORTS_PER_S", 0)
    handset = Handset(edit=lambda report, _: [report | {"seq": n} for n in range(50)])
    rig = Rig(handset=handset).play(5)
    assert len(rig.verdicts()) == 100
    assert sum(event.get("count", 0) for event in rig.events) == len(handset.delivered) - 100
