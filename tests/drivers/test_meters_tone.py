import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hil.drivers.meters import ToneMeter, find_tones

RATE_HZ = 30e6
COUNT = 1024
BIN_HZ = RATE_HZ / COUNT


def capture(rng, lines, noise_db=-60.0, count=COUNT):
    """`lines` maps hertz to dBFS. Each has a new phase in each capture."""
    time_s = np.arange(count) / RATE_HZ
    samples = 10 ** (noise_db / 20) * (rng.normal(size=count) + 1j * rng.normal(size=count)) / np.sqrt(2)
    for frequency_hz, power_db in lines.items():
        samples += 10 ** (power_db / 20) * np.exp(2j * np.pi * (frequency_hz * time_s + rng.random()))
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


@pytest.mark.parametrize(("snr_db", "bias_db", "rms_db"), [(40, 0.15, 0.25), (10, 0.1, 0.22), (-5, 0.2, 0.6)])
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


def test_follows_megahertz_of_drift_through_nulls_and_past_a_spur(rng, meter):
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


def test_a_long_null_moves_nothing_and_the_tone_is_found_elsewhere(rng, meter):
    meter.measure(capture(rng, {1.2e6: -10}))
    for _ in range(500):
        estimate = meter.measure(capture(rng, {0: -15, -1.2e6: -40, 2.5e6: -45}))
        assert not estimate.detected
        assert estimate.frequency_hz == pytest.approx(1.2e6, abs=100)
    assert meter.measure(capture(rng, {2.5e6: -45, 3.4e6: -50})).frequency_hz == pytest.approx(3.4e6, abs=3e3)


def test_a_first_capture_in_a_null_does_not_bind_it_to_a_spur(rng, meter):
    meter.measure(capture(rng, {2.5e6: -45}))
    assert meter.measure(capture(rng, {2.5e6: -45, 1.6e6: -30})).power_db == pytest.approx(-30, abs=0.1)
    assert not meter.measure(capture(rng, {2.5e6: -45})).detected


def test_a_stronger_spur_loses_once_the_tone_follows_the_beam(rng, meter):
    meter.measure(capture(rng, {2.5e6: -15, 1.6e6: -30}))
    for power_db in (-40, -41, -25):
        estimate = meter.measure(capture(rng, {2.5e6: -15, 1.6e6: power_db}))
        assert estimate.power_db == pytest.approx(power_db, abs=0.2)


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
    np.testing.assert_allclose(meter.amplitudes(streams), gains, atol=2e-4)


def test_find_tones_lists_the_lines_strongest_first(rng):
    peaks = find_tones(capture(rng, {0: -5, 4.01e6: -50, -7.3e6: -10, 14.99e6: -30}), RATE_HZ)
    np.testing.assert_allclose([peak.frequency_hz for peak in peaks], [-7.3e6, 14.99e6, 4.01e6], atol=2e3)
    np.testing.assert_allclose([peak.power_db for peak in peaks], [-10, -30, -50], atol=0.3)
    assert peaks[2].prominence_db == pytest.approx(10 + 10 * np.log10(COUNT / 1.5), abs=2.5)


def test_too_few_samples_are_refused(meter):
    with pytest.raises(ValueError, match="at least 64 samples"):
        meter.measure(np.zeros(8, complex))
