import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hil.drivers.meters import ToneMeter, find_spurs, find_tones

RATE_HZ = 30e6
COUNT = 1024
BIN_HZ = RATE_HZ / COUNT
PHASE_NOISE_WIDTH_HZ = 2 * np.pi  # Gives -100 dBc/Hz at 100 kHz.


def capture(rng, lines, noise_db=-60.0, count=COUNT, width_hz=0.0):
    """`lines` maps hertz to dBFS. Each has a new phase in each capture, which walks to give it its width."""
    time_s = np.arange(count) / RATE_HZ
    samples = 10 ** (noise_db / 20) * (rng.normal(size=count) + 1j * rng.normal(size=count)) / np.sqrt(2)
    for frequency_hz, power_db in lines.items():
        walk = rng.normal(0, np.sqrt(2 * np.pi * width_hz / RATE_HZ), count).cumsum() if width_hz else 0
        samples += 10 ** (power_db / 20) * np.exp(
            2j * np.pi * (frequency_hz * time_s + rng.random()) + 1j * walk
        )
    return samples


@pytest.fixture
def rng():
    return np.random.default_rng(1)


@pytest.fixture
def meter():
    return ToneMeter(RATE_HZ, 1e6, 4e6)


@given(st.floats(0.1e6, 4.9e6), st.floats(-80, 0), st.sampled_from([256, 1000, 1024, 4096]))
def test_power_is_free_of_scalloping(frequency_hz, power_db, count):
    frequency_hz += 3 * RATE_HZ / count * (frequency_hz < 1e6)
    samples = capture(np.random.default_rng(0), {frequency_hz: power_db, 0: -20}, power_db - 60, count)
    estimate = ToneMeter(RATE_HZ, 1e6, 4e6).measure(samples)
    assert estimate.detected
    assert estimate.power_db == pytest.approx(power_db, abs=0.01)
    assert estimate.frequency_hz == pytest.approx(frequency_hz, abs=0.02 * RATE_HZ / count)


@pytest.mark.parametrize(("snr_db", "bias_db", "rms_db"), [(40, 0.15, 0.25), (10, 0.1, 0.26), (-5, 0.2, 0.6)])
def test_errors_in_noise(rng, snr_db, bias_db, rms_db):
    errors = []
    for frequency_hz in rng.uniform(0.5e6, 3e6, 200):
        estimate = ToneMeter(RATE_HZ, 1e6, 4e6).measure(capture(rng, {frequency_hz: -20}, -20 - snr_db))
        assert estimate.detected
        errors.append((estimate.power_db + 20, estimate.snr_db - snr_db))
    rms = np.sqrt(np.mean(np.square(errors), axis=0))
    assert np.all(np.abs(np.mean(errors, axis=0)) < bias_db)
    assert np.all(rms < rms_db)


def test_noise_behind_a_filter_is_summed_and_makes_no_peaks(rng, meter):
    passband = np.where(np.abs(np.fft.fftfreq(COUNT, 1 / RATE_HZ)) < 5e6, 1, 0.01)
    noises_db = []
    for _ in range(100):
        noise = np.fft.ifft(np.fft.fft(capture(rng, {}, -40)) * passband)
        assert find_tones(noise, RATE_HZ) == []
        noises_db.append(meter.measure(noise + capture(rng, {1e6: -20}, -200)).noise_db)
    assert np.mean(noises_db) == pytest.approx(-40 + 10 * np.log10(1 / 3), abs=0.25)


@pytest.mark.parametrize("snr_db", [10, 25, 45])
@pytest.mark.parametrize("width_hz", [PHASE_NOISE_WIDTH_HZ, 5e3, 50e3, 300e3])
def test_a_held_line_reads_its_whole_power(rng, width_hz, snr_db):
    meter = ToneMeter(RATE_HZ, 3e6, 2.5e6)
    read = [meter.measure(capture(rng, {3.1e6: -20}, -20 - snr_db, 4096, width_hz)) for _ in range(100)]
    assert all(estimate.detected for estimate in read)
    assert [estimate.power_db for estimate in read] == pytest.approx([-20] * 100, abs=0.3)
    assert np.mean([estimate.snr_db for estimate in read]) == pytest.approx(
        snr_db, abs=0.3 + 2 * (snr_db > 40) * (width_hz > 1e4)
    )


@pytest.mark.parametrize("away_hz", [-1.5e6, -110e3, 40e3, 110e3, 400e3])
def test_a_passing_sideband_is_not_taken_for_the_tone(rng, away_hz):
    meter = ToneMeter(RATE_HZ, 3e6, 2.5e6)
    for step in range(12):
        lines = {3e6: -20} | ({3e6 + away_hz: -60} if step % 4 == 3 else {})
        assert meter.measure(capture(rng, lines, count=4096)).power_db == pytest.approx(-20, abs=0.05)


def test_a_wide_line_is_not_traded_for_a_taller_narrow_one(rng):
    for _ in range(30):
        samples = capture(rng, {2e6: -20}, -40, 4096, 300e3) + capture(rng, {5.4e6: -30}, -200, 4096)
        assert ToneMeter(RATE_HZ, 3e6, 2.5e6).measure(samples).power_db == pytest.approx(-20, abs=0.3)


@given(st.lists(st.dictionaries(st.floats(-14e6, 14e6), st.floats(-70, 0), max_size=3), max_size=5))
def test_no_history_spoils_a_reading(history):
    rng, meter = np.random.default_rng(2), ToneMeter(RATE_HZ, 3e6, 2.5e6)
    for lines in history:
        meter.measure(capture(rng, lines))
        meter.measure(capture(rng, lines))
    estimate = meter.measure(capture(rng, {2.2e6: -40}))
    assert estimate.detected
    assert estimate.power_db == pytest.approx(-40, abs=0.2)


def test_a_line_is_unconfirmed_until_two_captures_in_a_row_have_it(rng, meter):
    unconfirmed = []
    for lines in ({}, {2e6: -30}, {2e6: -45}, {2e6: -45, 4e6: -20}, {2e6: -45}, {2e6: -30}, {}, {2e6: -30}):
        meter.measure(capture(rng, lines))
        unconfirmed.append(meter.unconfirmed)
    assert unconfirmed == [False, True, False, True, True, False, False, True]


def meter_that_knows(rng, spurs):
    """The source is in both tunings, at different offsets."""
    found = find_spurs([capture(rng, spurs | {source_hz: -20}) for source_hz in (1.6e6, 10e6)])
    return ToneMeter(RATE_HZ, 3e6, 2.5e6, found)


def test_follows_megahertz_of_drift_through_nulls_and_past_a_spur(rng):
    meter = meter_that_knows(rng, {3.2e6: -45})
    for step in range(600):
        frequency_hz = 1e6 + 10e3 * step
        in_null = step % 50 >= 35
        power_db = -10 if step == 0 else rng.uniform(-55, -10)
        lines = {0: -25, 3.2e6: -45, -frequency_hz: -50} | ({} if in_null else {frequency_hz: power_db})
        estimate = meter.measure(capture(rng, lines))
        if abs(frequency_hz - 3.2e6) < 10 * BIN_HZ:
            continue
        assert estimate.detected != in_null, step
        if in_null:
            assert -95 < estimate.power_db < -75
        else:
            assert estimate.power_db == pytest.approx(power_db, abs=0.6)


def test_a_long_null_moves_nothing_and_the_tone_is_found_elsewhere(rng):
    meter = meter_that_knows(rng, {2.5e6: -45})
    for _ in range(2):
        meter.measure(capture(rng, {1.2e6: -10}))
    for _ in range(500):
        estimate = meter.measure(capture(rng, {0: -15, -1.2e6: -40, 2.5e6: -45}))
        assert not estimate.detected
        assert estimate.frequency_hz == pytest.approx(1.2e6, abs=100)
    assert meter.measure(capture(rng, {2.5e6: -45, 3.4e6: -50})).frequency_hz == pytest.approx(3.4e6, abs=3e3)


def test_a_spur_is_not_the_tone_however_strong(rng):
    meter = meter_that_knows(rng, {2.5e6: -15})
    assert not meter.measure(capture(rng, {2.5e6: -15})).detected
    for power_db in (-30, -40, -41, -25):
        estimate = meter.measure(capture(rng, {2.5e6: -15, 1.6e6: power_db}))
        assert estimate.power_db == pytest.approx(power_db, abs=0.2)


def test_the_image_of_a_source_beyond_dc_is_not_the_tone(rng):
    assert not ToneMeter(RATE_HZ, 3e6, 2.5e6).measure(capture(rng, {-3.2e6: -10, 3.2e6: -35})).detected


def test_a_line_outside_the_search_is_ignored(rng, meter):
    assert not meter.measure(capture(rng, {9e6: -10})).detected


@pytest.mark.parametrize("level", [0, 1 + 1j])
def test_silence_is_a_finite_low_reward(meter, level):
    estimate = meter.measure(np.full(COUNT, level, dtype=np.complex64))
    assert not estimate.detected
    assert -200 < estimate.power_db < -150
    assert -40 < estimate.snr_db < -20


def test_amplitudes_share_one_frequency(rng, meter):
    gains = np.array([0.5, 0.2j, -0.003, 0])
    tone = np.exp(2j * np.pi * 1.2345e6 * np.arange(COUNT) / RATE_HZ)
    streams = gains[:, None] * tone + [capture(rng, {0: -20}, -70) for _ in gains]
    found = meter.amplitudes(streams)
    np.testing.assert_allclose(found * abs(found[0]) / found[0], gains, atol=2e-4)


def test_find_tones_lists_the_lines_strongest_first(rng):
    peaks = find_tones(capture(rng, {0: -5, 4.01e6: -50, -7.3e6: -10, 14.99e6: -30}), RATE_HZ)
    np.testing.assert_allclose([peak.frequency_hz for peak in peaks], [-7.3e6, 14.99e6, 4.01e6], atol=2e3)
    np.testing.assert_allclose([peak.power_db for peak in peaks], [-10, -30, -50], atol=0.3)


@pytest.mark.parametrize("width_hz", [PHASE_NOISE_WIDTH_HZ, 5e3, 50e3, 300e3])
def test_a_line_s_skirts_are_not_lines(rng, width_hz):
    counts = [len(find_tones(capture(rng, {3e6: -10}, -60, 4096, width_hz), RATE_HZ)) for _ in range(50)]
    assert counts == [1] * 50


def test_too_few_samples_are_refused(meter):
    with pytest.raises(ValueError, match="at least 64 samples"):
        meter.measure(np.zeros(8, complex))
