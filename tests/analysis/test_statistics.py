import importlib.util
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from hil.analysis.alignment import alignment, recovery_curve
from hil.analysis.statistics import Histogram, Moments, holm, paired_tests

seeds = st.integers(0, 2**32)


@given(seeds, st.integers(3, 60), st.sampled_from([0.01, 0.05, 0.2]))
def test_paired_tests_agree_with_scipy(seed, trials, alpha):
    differences = np.random.default_rng(seed).normal(0.2, 1, trials)
    ours = paired_tests(Moments.of(np.append(differences, np.nan)[None]), alpha, 0.5)
    theirs = stats.ttest_1samp(differences, 0)
    above = stats.ttest_1samp(differences, -0.5, alternative="greater")
    below = stats.ttest_1samp(differences, 0.5, alternative="less")
    assert ours.p_different[0] == pytest.approx(theirs.pvalue)
    assert (ours.low[0], ours.high[0]) == pytest.approx(theirs.confidence_interval(1 - alpha))
    assert ours.p_equivalent[0] == pytest.approx(max(above.pvalue, below.pvalue))


@pytest.mark.parametrize("trials", [3, 5, 6, 20])
def test_a_constant_difference_gets_the_sign_test(trials):
    tests = paired_tests(Moments.of(np.array([[0.7] * trials, [0.0] * trials])), 0.05, 0.5)
    assert tests.p_different.tolist() == pytest.approx([stats.binomtest(trials, trials).pvalue, 1])
    assert tests.p_equivalent.tolist() == [1, 0.5**trials]
    assert np.isnan(tests.low[0]) == (trials < 6)


def test_holm_on_a_worked_example():
    adjusted = holm(np.array([0.01, 0.04, np.nan, 0.03, 0.005, 0.9]))
    np.testing.assert_allclose(adjusted, [0.04, 0.09, np.nan, 0.09, 0.025, 0.9])


@given(seeds)
def test_running_moments_equal_batch_moments(seed):
    random = np.random.default_rng(seed)
    samples = np.where(random.random((12, 6)) < 0.5, np.nan, random.normal(-90, 1, (12, 6)))
    running, batch = Moments.of(samples[:, :1]), Moments.of(samples)
    for column in samples.T[1:]:
        running.add(column)
    np.testing.assert_allclose(running.mean, batch.mean)
    np.testing.assert_allclose(running.deviation, batch.deviation, atol=1e-9)


@given(st.lists(st.lists(st.floats(-150, 90), max_size=20), min_size=1), st.sampled_from([0.5, 0.99]))
def test_histograms_add_up_to_numpys_quantile(parts, share):
    total = Histogram()
    for part in [*parts, [0.0]]:
        total.add(Histogram.of(np.array([*part, np.nan])))
    expected = np.quantile(np.concatenate([*parts, [0.0]]), share, method="inverted_cdf")
    assert total.quantile(share) == pytest.approx(expected, abs=0.0501)


def test_alignment_ignores_lucky_hits_and_single_probes():
    searching, holding = [9, 0, 9, 9, 9] * 4, [0] * 14 + [9] + [0] * 15
    shortfall_db = np.array([*searching, *holding, *[9] * 12, *[np.nan] * 3, *holding, *[9] * 25])
    assert alignment(shortfall_db, 3) == ({"aligned": 1, "align_ttis": 20}, {(15, True): 1, (25, False): 1})
    assert alignment(np.array(searching, dtype=float), 3) == ({"aligned": 0}, {})


@given(st.dictionaries(st.tuples(st.integers(1, 9), st.booleans()), st.integers(1, 4), min_size=1))
def test_recovery_is_scipys_kaplan_meier(spells):
    lengths, ended = np.repeat(list(spells), list(spells.values()), axis=0).T
    expected = stats.ecdf(stats.CensoredData.right_censored(lengths, ended == 0)).cdf
    ours = recovery_curve(spells)
    np.testing.assert_allclose(ours[1], expected.evaluate(ours[0]), atol=1e-12)


def test_identical_learners_seldom_yield_a_winner():
    file = Path(__file__).parents[2] / "benchmarks" / "false_winners.py"
    spec = importlib.util.spec_from_file_location("false_winners", file)
    spec.loader.exec_module(benchmark := importlib.util.module_from_spec(spec))
    counts = benchmark.count(campaigns=30, policy="ucb1", trials=4, ttis=200)
    assert counts["winner"] <= stats.binom.ppf(0.995, 30, 0.05)
    assert counts["gap_found"] > counts["gap_reversed"]
