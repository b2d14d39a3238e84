import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hil.drivers.meters import ReferenceMeter, ReferenceSignal
from hil.drivers.meters.waveform import ReferenceSignalSettings, gold_sequence


def reference(**settings):
    return ReferenceSignal(ReferenceSignalSettings(**settings))


SIGNAL = reference()
ONE_PATH = {0: 1}
ECHOES = {0: 0.5, 7.4: -0.4j, 31: 1, 55: 0.6}  # Delay in samples, and gain.


def receive(rng, sinr_db, paths, offset_hz, signal=SIGNAL):
    """A capture, and its true RSRP and rate, from the waveform and the channel's frequency response."""

    def response(cycles_per_sample):
        return 0.1 * sum(gain * np.exp(-2j * np.pi * cycles_per_sample * at) for at, gain in paths.items())

    period, size, count = len(signal.waveform), signal.fft_size, signal.capture_samples
    sent = np.abs(np.fft.fft(signal.waveform[size // 4 :][:size]) / size) ** 2
    powers = (sent * np.abs(response(np.fft.fftfreq(size))) ** 2)[sent > sent.max() / 2]
    noise = powers.mean() / 10 ** (sinr_db / 10)
    arrived = np.fft.ifft(np.fft.fft(signal.waveform) * response(np.fft.fftfreq(period)))
    samples = arrived[(np.arange(count) + rng.integers(period)) % period]
    samples *= np.exp(2j * np.pi * (offset_hz * np.arange(count) / signal.sample_rate_hz + rng.random()))
    samples += np.sqrt(noise * size / 2) * (rng.normal(size=count) + 1j * rng.normal(size=count)) + 0.05
    rate_bps = 0.8 * signal.sample_rate_hz / size * np.log2(1 + powers / noise).sum()
    return samples, 10 * np.log10(powers.mean()), rate_bps


@given(st.integers(0, 2**31 - 1))
def test_gold_sequence_follows_the_standards_recursions(seed):
    x1, x2 = [1] + [0] * 30, [seed >> bit & 1 for bit in range(31)]
    for n in range(1650):
        x1.append((x1[n + 3] + x1[n]) % 2)
        x2.append((x2[n + 3] + x2[n + 2] + x2[n + 1] + x2[n]) % 2)
    assert gold_sequence(seed, 50).tolist() == [(x1[n] + x2[n]) % 2 for n in range(1600, 1650)]


def test_the_default_waveform_is_a_slot_of_qpsk_with_prefixes():
    assert SIGNAL.sample_rate_hz == 15.36e6
    assert 0.99 < np.abs(SIGNAL.waveform).max() <= 1
    symbols = SIGNAL.waveform.reshape(12, 320)
    np.testing.assert_allclose(symbols[:, :64], symbols[:, -64:])
    grid = np.fft.fft(symbols[:, 64:])
    grid /= np.abs(grid).max()
    np.testing.assert_allclose(grid[:, np.r_[1:67, -66:0]] ** 4, -1, atol=1e-9)
    np.testing.assert_allclose(grid[:, np.r_[0, 67:190]], 0, atol=1e-9)


@pytest.mark.parametrize("paths", [ONE_PATH, ECHOES], ids=["one path", "echoes"])
@pytest.mark.parametrize(
    ("sinr_db", "bias_db", "rms_db"), [(25, 0.2, 0.25), (10, 0.05, 0.12), (-5, 0.3, 0.35)]
)
def test_errors_at_any_delay_and_offset(paths, sinr_db, bias_db, rms_db):
    rng, meter, errors = np.random.default_rng(2), ReferenceMeter(SIGNAL), []
    for offset_hz in rng.uniform(-275e3, 275e3, 40):
        samples, rsrp_db, rate_bps = receive(rng, sinr_db, paths, offset_hz)
        estimate = meter.measure(samples)
        assert estimate.detected
        assert estimate.offset_hz == pytest.approx(offset_hz, abs=600)
        rate_error_db = 10 * np.log10(estimate.rate_bps / rate_bps)
        errors.append((estimate.rsrp_db - rsrp_db, estimate.sinr_db - sinr_db, rate_error_db))
    rms = np.sqrt(np.mean(np.square(errors), axis=0))
    assert np.all(np.abs(np.mean(errors, axis=0)) < bias_db)
    assert np.all(rms < rms_db)


@pytest.mark.parametrize(("spacing_hz", "bandwidth_hz"), [(15e3, 5e6), (30e3, 20e6), (120e3, 56e6)])
def test_other_numerologies(spacing_hz, bandwidth_hz):
    signal = reference(subcarrier_spacing_hz=spacing_hz, bandwidth_hz=bandwidth_hz, scrambling_id=77)
    samples, rsrp_db, _ = receive(np.random.default_rng(3), 10, ECHOES, -270e3, signal)
    estimate = ReferenceMeter(signal).measure(samples)
    assert signal.sample_rate_hz <= 61.44e6
    assert (estimate.rsrp_db, estimate.sinr_db) == pytest.approx((rsrp_db, 10), abs=0.2)


def test_a_sample_clock_50_ppm_off_is_not_taken_for_noise():
    symbol, within = np.divmod((np.arange(SIGNAL.capture_samples) * (1 + 50e-6) + 1000.3) % 3840, 320)
    carriers = np.exp(2j * np.pi * np.outer(within - 64, SIGNAL.subcarriers) / 256)
    samples = 0.01 * (SIGNAL.elements[symbol.astype(int)] * carriers).sum(axis=1)
    samples *= np.exp(2j * np.pi * 275e3 / 15.36e6 * np.arange(len(samples)))
    estimate = ReferenceMeter(SIGNAL).measure(samples)
    assert estimate.rsrp_db == pytest.approx(-40, abs=0.02)
    assert estimate.sinr_db > 40


@pytest.mark.parametrize("jump_hz", [2e3, 4e3, 6e3, 48e3, 60e3, 96e3, 240e3])
def test_a_jump_in_offset_causes_no_false_lock(jump_hz):
    rng, meter = np.random.default_rng(6), ReferenceMeter(SIGNAL)
    assert meter.measure(receive(rng, 30, ONE_PATH, jump_hz)[0]).sinr_db == pytest.approx(30, abs=0.3)


def test_a_null_reads_the_floor_and_keeps_the_offset():
    rng, meter = np.random.default_rng(4), ReferenceMeter(SIGNAL)
    meter.measure(receive(rng, 10, ONE_PATH, 123e3)[0])
    for _ in range(30):
        estimate = meter.measure(receive(rng, -60, ONE_PATH, 123e3)[0])
        assert not estimate.detected
        assert -23.01 < estimate.sinr_db < -17
        assert estimate.rate_bps > 0
    weak = meter.measure(receive(rng, -13, ONE_PATH, 123e3)[0])
    assert weak.detected
    assert weak.sinr_db == pytest.approx(-13, abs=1.5)


def test_another_transmitters_signal_is_not_detected():
    samples, *_ = receive(np.random.default_rng(5), 20, ONE_PATH, 0, reference(scrambling_id=5))
    assert not ReferenceMeter(SIGNAL).measure(samples).detected


def test_silence_is_a_finite_low_reward():
    estimate = ReferenceMeter(SIGNAL).measure(np.zeros(SIGNAL.capture_samples, np.complex64))
    assert not estimate.detected
    assert -220 < estimate.rsrp_db < -150
    assert estimate.sinr_db == pytest.approx(-23)
    assert 0 < estimate.rate_bps < 1e5


@pytest.mark.parametrize(
    ("key", "value"),
    [("subcarrier_spacing_hz", 60), ("bandwidth_hz", 10), ("slots", 0), ("scrambling_id", -1)],
)
def test_impossible_settings_name_their_key(key, value):
    with pytest.raises(ValueError, match=key):
        reference(**{key: value})


def test_a_short_capture_is_refused():
    with pytest.raises(ValueError, match="needs 8000 samples"):
        ReferenceMeter(SIGNAL).measure(SIGNAL.waveform)
