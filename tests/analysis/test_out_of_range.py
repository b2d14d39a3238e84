"""Readings beyond the meter's range, and reference sweeps that lack an arm."""

import json

import numpy as np
import pytest
from scipy import stats

import hil
from hil.analysis.expect import check_expectations
from hil.drivers import Reading
from hil.errors import ExpectationFailed
from hil.twins import Twins
from support import require_libiio
from support.fakes import Scripted, run, scripted_bench
from support.records import step, write_run

SHIFTS_DB = [0.0, 0.11, -0.07, 0.05, -0.12]
CLIPPED, BELOW = {"status": "clipped"}, {"status": "below-range"}
SWEEP = {"kind": "reference", "trial": 0, "ttis": 4, "policy": None, "best_arm": 1, "score_db": -10.0}


def recorded(folder, a, b, **design):
    """Each policy's steps are levels, or the fields of a step with no reward. Only `a` varies by trial."""
    trials = [
        [
            step(label, tti, None, **each) if isinstance(each, dict) else step(label, tti, each + shift_db)
            for label, steps, shift_db in (("a", a, shift_db), ("b", b, 0))
            for tti, each in enumerate(steps)
        ]
        for shift_db in SHIFTS_DB
    ]
    return write_run(folder, trials, **design)


def passed(done):
    return [outcome.passed for outcome in check_expectations(done, done.summary)]


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ([-10] * 20, [-13] * 19 + [CLIPPED | {"at_least_db": 20}]),
        ([-1] * 20, [CLIPPED | {"at_least_db": -4}] * 20),
        ([-1] * 20, [-1] * 19 + [CLIPPED | {"at_least_db": -1}]),
        ([-10] * 20, [-13] * 4 + [CLIPPED] * 16),
        ([-10] * 16 + [CLIPPED] * 4, [-13] * 16 + [CLIPPED] * 4),
        ([-10] * 20, [CLIPPED] * 20),
        ([-137] * 10 + [BELOW | {"at_most_db": -140}] * 10, [-139.5] * 20),
    ],
)
def test_no_policy_is_ahead_or_level_if_readings_out_of_range_could_overturn_it(tmp_path, a, b):
    done = recorded(tmp_path, a, b, expect={"ahead": [{"policy": "a", "of": "b"}]})
    (pair,) = done.summary["comparisons"]
    assert (pair["verdict"], pair["winner"], pair["equivalent"]) == ("out_of_range", None, False)
    assert pair["ci_low_db"] < 0 < pair["ci_high_db"]
    assert "beyond the meter's range" in done.summary["verdict"][0]
    assert passed(done) == [False]


def test_a_policy_that_is_ahead_at_its_bounds_is_ahead_by_at_least_that(tmp_path):
    expect = {"ahead": [{"policy": "b", "of": "a", "by_db": 6}], "policies": {"b": {"min_reward_db": -4}}}
    summary = (
        done := recorded(tmp_path, [-10] * 4, [-13] + [CLIPPED | {"at_least_db": 0}] * 3, expect=expect)
    ).summary
    (pair,) = summary["comparisons"]
    at_bounds = stats.ttest_1samp(-10 + np.array(SHIFTS_DB) + 13 / 4, 0)
    assert summary["policies"]["b"]["mean_reward_db"] == -13 / 4
    assert (pair["winner"], pair["ci_high_db"]) == ("b", pytest.approx(at_bounds.confidence_interval().high))
    assert "b is ahead of a by at least 6.76 dB" in pair["text"]
    assert passed(done) == [True, True]


@pytest.mark.parametrize(("bound", "throughput"), [({"at_least_db": 0}, np.log2(11 * 101) / 2), ({}, None)])
def test_throughput_does_not_come_from_the_weaker_steps_alone(tmp_path, bound, throughput):
    done = write_run(tmp_path, [[step("a", 0, -10, snr_db=10), step("a", 1, None, **CLIPPED, **bound)]])
    assert done.summary["policies"]["a"]["throughput"] == pytest.approx(throughput)


def test_a_rare_clipped_step_of_the_loser_leaves_a_wide_lead(tmp_path):
    done = recorded(tmp_path, [-10] * 50, [-30] * 49 + [CLIPPED | {"at_least_db": 0}])
    assert done.summary["comparisons"][0]["winner"] == "a"


def test_a_reading_below_the_range_helps_no_limit(tmp_path):
    steps = [-137] * 3 + [BELOW | {"at_most_db": -140}]
    limits = {"min_reward_db": -138, "max_outage_share": 0.1}
    done = recorded(tmp_path, steps, [-137] * 4, expect=limits, analysis={"outage_below_db": -145})
    assert passed(done) == [False, False, True, True]


@pytest.mark.parametrize("lacks", [{"rewards_db": [None, -10.0]}, {"score_db": None, "lacking_arms": [1]}])
def test_a_sweep_that_lacks_an_arm_gives_no_gap_and_no_older_one_stands_in(tmp_path, lacks):
    steps, expect = [step("a", 4, -10.5), step("a", 9, -10)], {"max_gap_db": 1}
    alone = write_run(tmp_path / "alone", [steps], events=[SWEEP | lacks | {"tti": 0}], expect=expect)
    events = [SWEEP | {"tti": 0}, SWEEP | lacks | {"tti": 5}]
    later = write_run(tmp_path / "later", [steps], events=events, expect=expect)
    assert [each.summary["policies"]["a"]["mean_gap_db"] for each in (alone, later)] == [None, 0.5]
    assert passed(alone) == passed(later) == [False]
    assert "lacks an arm" in " ".join(later.summary["caveats"])


def test_a_sweep_of_noise_gives_no_gap(tmp_path):
    steps = [step("a", tti, 20) for tti in range(4, 14)]
    done = write_run(tmp_path, [steps], events=[SWEEP | {"tti": 0}], expect={"max_gap_db": 1})
    assert (done.summary["policies"]["a"]["mean_gap_db"], passed(done)) == (None, [False])


def test_a_gap_in_older_curves_is_dropped_if_its_sweep_lacked_an_arm(tmp_path):
    events = [SWEEP | {"tti": 0, "rewards_db": [None, -10.0]}]
    done = write_run(tmp_path, [], labels=["a"], events=events, keep="curves")
    figures = {"steps": 1, "rewarded_steps": 1, "reward_db": -10, "gap_db": 0, "outage_share": 0}
    digest = {"figures": figures, "statuses": {}, "curves": {}, "histograms": {}, "spells": [], "arms": None}
    done.curves_file(0).parent.mkdir()
    done.curves_file(0).write_text(json.dumps({"a": digest}))
    scores = done.summary["policies"]["a"]
    assert (scores["mean_reward_db"], scores["mean_gap_db"], scores["outage_share"]) == (-10, None, None)


@pytest.mark.parametrize(
    ("script", "score_db"),
    [({2: "fault"}, 0), ({2: "clipped", 8: "clipped"}, None), ({10: "clipped"}, None), ({10: "fault"}, 0)],
)
def test_a_sweep_reads_a_lost_arm_again_within_its_ttis(tmp_path, script, score_db):
    done = run(tmp_path, bench=scripted_bench(script=script), ttis=2, reference={"every_ttis": 9})
    (sweep,) = (event for event in done.events if event["kind"] == "reference")
    assert (sweep["score_db"], len(sweep["lacking_arms"])) == (score_db, int(score_db is None))
    assert next(done.iter_steps())["tti"] == sweep["ttis"] == 16


class Edge(Scripted):
    """Its last two arms are out of a UE's reach."""

    async def measure(self):
        return {6: Reading(None, "no-value"), 7: Reading(None, "below-range")}.get(self.arm, Reading(-1.0))


def test_an_arm_that_is_too_weak_to_read_is_not_the_best(tmp_path):
    bench = scripted_bench(driver=f"{__name__}:Edge")
    done = run(tmp_path, bench=bench, policies=[{"name": "fixed", "arm": 0}], reference={"every_ttis": 99})
    assert done.summary["policies"]["fixed"]["mean_gap_db"] == 0


def test_a_side_lobe_does_not_beat_a_beam_that_clips(tmp_path):
    require_libiio()
    array = {
        "driver": "phaser",
        "uri": "ip:x",
        "sdr_uri": "ip:x:50901",
        "frequency_hz": 10.25e9,
        "rx_gain_db": 6,
    }
    bench = {"devices": {"array": array}, "control": {"array": "steering"}, "measure": "array"}
    with Twins(bench, quirks={"array": {"source_db": 25}}) as twins:
        policies = ["auto", {"name": "fixed", "arm": 19}]  # The strongest side lobe.
        design = {"ttis": 30, "trials": 1, "reference": {"every_ttis": 100}, "expect": {"max_gap_db": 1}}
        with pytest.raises(ExpectationFailed, match="for fixed: cannot be judged: a reference sweep lacks"):
            run(tmp_path, bench=twins.bench, policies=policies, **design)
    summary = hil.load_run(tmp_path).summary
    assert summary["policies"]["auto"]["missing"]["clipped"] > 5
    assert summary["comparisons"][0]["least_diff_db"] > 0
    assert summary["policies"]["fixed"]["mean_gap_db"] is None
