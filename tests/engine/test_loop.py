import asyncio
import itertools

import pytest

import hil
from hil import clock
from hil.drivers import PendingReading
from support.fakes import Scripted, run, scripted_bench, spy


def test_failed_measurements_are_recorded_and_teach_nothing(tmp_path):
    policy, updates = spy()
    bench = scripted_bench(script={1: "fault", 3: "clipped", 4: "nan"}, refusals=2)
    recorded = run(tmp_path, bench=bench, policies=[policy], ttis=6)

    assert [(s["tti"], s["status"], s["reward_db"]) for s in recorded.iter_steps()] == [
        (0, "ok", 0),
        (1, "timeout", None),
        (2, "ok", -2),
        (3, "clipped", None),
        (4, "invalid", None),
        (5, "ok", -5),
    ]
    assert updates == [(0, 0, 0), (2, 2, -2), (5, 5, -5)]
    fault = next(event for event in recorded.events if event["kind"] == "fault")
    assert (fault["tti"], fault["device"], fault["message"]) == (1, "box", "no answer")


def test_a_reading_beyond_the_scale_teaches_its_bound_and_is_no_reward(tmp_path):
    policy, updates = spy()
    script = {1: {"status": "clipped", "at_least_db": 7.0}, 2: {"status": "below-range", "at_most_db": -40.0}}
    recorded = run(tmp_path, bench=scripted_bench(script=script), policies=[policy], ttis=3)

    assert recorded.steps["reward_db"].to_list() == [0, None, None]
    assert updates == [(0, 0, 0), (1, 1, 7.0), (2, 2, -40.0)]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"script": {2: "fault"}, "refusals": 10_000}, "did not come back"),
        ({"script": dict.fromkeys(range(2, 999), "fault"), "delay_s": 0.02}, "Every TTI has failed"),
        ({"script": {2: "bug"}}, "box: KeyError: 'oops'"),
    ],
)
def test_a_lost_device_ends_the_run_with_its_data_intact(tmp_path, settings, message):
    bench = scripted_bench(log=str(tmp_path / "log"), **settings) | {"reconnect_s": 0.2}
    with pytest.raises(hil.DeviceFailed, match=message):
        run(tmp_path / "out", bench=bench, ttis=900)
    recorded = hil.load_run(tmp_path / "out")
    assert recorded.manifest["state"] == "failed"
    assert [step["status"] for step in recorded.iter_steps()][:2] == ["ok", "ok"]
    assert (tmp_path / "log").read_text().endswith("close\n")


def test_late_rewards_go_to_their_own_step_and_lines_stay_in_order(tmp_path):
    policy, updates = spy()
    script = {
        0: {"reports_after_s": 0.1},
        1: {"reports_after_s": 0.5},
        3: {"takes_s": 0.6},
        4: {"reports_after_s": 0.1},
    }
    recorded = run(tmp_path, bench=scripted_bench(script=script), policies=[policy], ttis=5)

    steps = [(s["tti"], s["status"], s["reward_db"]) for s in recorded.iter_steps()]
    assert steps == [(0, "ok", 0), (1, "no-report", None), (2, "ok", -2), (3, "ok", -3), (4, "ok", -4)]
    assert sorted(updates) == [(t, t, -t) for t in range(5)]
    late = [(e["tti"], e["reward_db"]) for e in recorded.events if e["kind"] == "late_report"]
    assert late == [(1, -1)]


async def never_reported(device):
    """A reading that never comes, or with `refusals` one that fails."""
    future = asyncio.get_running_loop().create_future()
    if device.settings.refusals:
        future.set_exception(KeyError("oops"))
    return PendingReading(future, 0.01)


def test_a_pending_reading_that_fails_ends_the_run(tmp_path, monkeypatch):
    monkeypatch.setattr(Scripted, "measure", never_reported)
    with pytest.raises(hil.DeviceFailed, match=r"reading of TTI \d+ failed: KeyError"):
        run(tmp_path, bench=scripted_bench(refusals=1))


def test_a_sweep_that_nobody_answers_waits_once_a_pass_and_not_for_each_arm(tmp_path, monkeypatch):
    waits, wait = [], asyncio.wait
    monkeypatch.setattr(Scripted, "measure", never_reported)
    monkeypatch.setattr(
        asyncio, "wait", lambda *futures, timeout: waits.append(timeout) or wait(*futures, timeout=timeout)
    )
    recorded = run(tmp_path, bench=scripted_bench(), ttis=1, reference={"every_ttis": 9})
    assert [e["rewards_db"] for e in recorded.events if e["kind"] == "reference"] == [[None] * 8]
    assert waits == [0.01, 0.01]  # The sweep, and the second try of the arms that it lost.


def test_an_overrun_is_recorded(tmp_path):
    # The check of the pace takes measurements 0 to 8.
    recorded = run(tmp_path, bench=scripted_bench(script={10: {"takes_s": 0.05}}), ttis=3, tti_ms=10)
    assert list(recorded.iter_steps())[1]["overrun_us"] >= 40_000


def test_deadlines_are_absolute_and_missed_slots_are_given_up(monkeypatch):
    now = [100.0]

    async def sleep_until(deadline_s):
        now[0] = max(now[0], deadline_s) + 0.001  # Every wake-up is late.

    async def starts(work_s):
        pace, found = clock.Pace(0.01), []
        for seconds in work_s:
            await pace.next_slot()
            found.append(round((now[0] - 100) * 1e3))
            now[0] += seconds
        return found

    monkeypatch.setattr(clock, "sleep_until", sleep_until)
    monkeypatch.setattr(clock, "time", type("Time", (), {"perf_counter": lambda: now[0]}))
    assert asyncio.run(starts([0.002, 0.002, 0.032, 0.002, 0.002, 0])) == [1, 11, 21, 54, 61, 71]


@pytest.mark.parametrize(
    ("bench", "arm"),
    [
        ("sim:phaser-walk", -1),
        ("sim:phaser-walk", 61),
        ("sim:phaser-walk", 1.5),
        ("sim:phaser-walk", None),
        ("sim:ris", [0] * 99),
        ("sim:ris", [-1] * 100),
        ("sim:ris", [8] * 100),
        ("sim:ris", [0.5] * 100),
    ],
)
def test_an_arm_outside_the_space_is_never_played(tmp_path, bench, arm):
    class Wrong(spy()[0]):
        def select(self, t, context=None):
            return arm

    with pytest.raises(hil.BadInput, match="'Wrong' failed in TTI 0: it chose no valid arm"):
        run(tmp_path, bench=bench, policies=[Wrong])
    assert not list(hil.load_run(tmp_path).iter_steps())


def test_a_policy_that_reuses_its_array_cannot_change_the_record(tmp_path):
    class Reusing:
        def __init__(self, space, seed=0):
            self.counter = itertools.count()

        def select(self, t, context=None):
            return [next(self.counter)] * 100

        def update(self, t, arm, reward_db, context=None):
            arm[:] = 7

    steps = run(tmp_path, bench="sim:ris", policies=[Reusing], ttis=3).iter_steps()
    assert [set(step["arm"]) for step in steps] == [{0}, {1}, {2}]


def test_runs_inside_a_notebooks_event_loop(tmp_path):
    async def cell():
        return run(tmp_path)

    assert len(list(asyncio.run(cell()).iter_steps())) == 20
