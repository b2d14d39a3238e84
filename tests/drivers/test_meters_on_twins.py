"""The real drivers' rewards on rough twins, judged by the twins' own log."""

import numpy as np
import pytest
from scipy.signal import welch

from hil.sims.twins.radio import PhaserTwin, PlutoTwin
from hil.sims.twins.radio.impairments import CLEAN, ImpairmentModel, Impairments, resampled
from support.radios import drive, driver_for, line_of_sight, play

BEST_ARM = 40


async def readings(radio, twin, count):
    """Each with the truth of the capture that it was read from."""
    return [(await radio.measure(), twin.air.captures[-1]) for _ in range(count)]


def errors_db(read):
    return np.array([reading.reward_db - truth.signal_dbfs for reading, truth in read])


@pytest.mark.parametrize("width_hz", [0.0, 50e3, 300e3])
def test_held_and_swept_beams_read_the_true_power(width_hz):
    async def script(phaser, _):
        await phaser.apply(BEST_ARM)
        read = await readings(phaser, twin, 30)
        return read + [(await play(phaser, arm), twin.air.captures[-1]) for arm in range(0, 61, 2)]

    with PhaserTwin(line_of_sight(snr_db=16), "array", line_width_hz=width_hz, sideband_share=0.5) as twin:
        read = drive(driver_for(twin), script)
    snrs_db, errors = np.array([truth.snr_db for _, truth in read]), errors_db(read)
    # Eight elements in phase, each 16 dB over its noise of -58 dBFS, and 6 dB of gain.
    assert (read[0][1].signal_dbfs, snrs_db[0]) == pytest.approx((18.06 + 16 - 58 + 6, 16 + 9.03), abs=0.35)
    assert np.abs(errors[snrs_db >= 10]).max() < 0.3
    assert snrs_db.min() < -5
    assert np.all((errors < 3) | (snrs_db + errors < -15))  # A null reads low.


def test_spurs_and_bursts_are_no_source_and_a_late_one_is_read_at_once():
    async def script(pluto, _):
        absent = await readings(pluto, twin, 150)
        twin.quirks.source_on, twin.quirks.burst_share = True, 0.0
        return absent, await readings(pluto, twin, 3)

    planted = {"source_on": False, "spur_db": 25.0, "spur_offset_hz": 4.5e6, "burst_share": 0.05}
    with PlutoTwin(line_of_sight(), "sdr", **planted) as twin:
        absent, present = drive(driver_for(twin), script)
    assert len(twin.air.captures) > sum(capture.burst for capture in twin.air.captures) > 3
    assert not any(reading.details["detected"] for reading, _ in absent)
    assert all(reading.details["detected"] for reading, _ in present)
    assert np.abs(errors_db(present)).max() < 0.3


@pytest.mark.parametrize("step_hz", [-40e3, 40e3])
def test_a_tone_that_drifts_towards_a_stronger_spur_or_dc_is_kept_clear_of_it(step_hz):
    async def script(pluto, _):
        read = []
        for step in range(150):
            twin.quirks.source_hz = 5.5e9 + step * step_hz
            read += await readings(pluto, twin, 1)
        return read

    with PlutoTwin(line_of_sight(), "sdr", spur_db=25.0, spur_offset_hz=4.5e6, clock_ppm=10.0) as twin:
        read = drive(driver_for(twin), script)
    assert np.abs(errors_db(read)).max() < 0.3
    offsets_hz = [reading.details["offset_hz"] for reading, _ in read]
    assert offsets_hz == pytest.approx(np.arange(150) * step_hz - 55e3, abs=40e3)


@pytest.mark.parametrize("ppm", [-25.0, 25.0])
def test_the_reference_signal_is_found_between_the_worst_clocks_at_10_5_ghz(ppm):
    async def listen(phaser, _):
        await phaser.apply(BEST_ARM)
        return await readings(phaser, twin, 20)

    async def send(*_):
        receiver = driver_for(twin, metric="sinr")
        try:
            return await listen(receiver, await receiver.connect())
        finally:
            await receiver.close()

    sent = {"gain_db": -20, "signal": "reference", "band_hz": [10.49e9, 10.51e9]}
    source = PhaserTwin(line_of_sight(), "source", 10.5e9, transmit=True, clock_ppm=ppm)
    air = line_of_sight(snr_db=28)
    with source, PhaserTwin(air, "array", 10.5e9, source=source, clock_ppm=-ppm, burst_share=0.0) as twin:
        read = drive(driver_for(source, transmit=sent), send)
    for reading, truth in read:
        assert abs(reading.details["offset_hz"]) == pytest.approx(50e-6 * 10.5e9, abs=12e3)
        # 132 of the 256 subcarriers are in use.
        assert reading.details["rsrp_db"] == pytest.approx(truth.signal_dbfs - 10 * np.log10(132), abs=0.3)
        assert truth.snr_db > 25
        assert reading.reward_db == pytest.approx(truth.snr_db + 10 * np.log10(256 / 132), abs=1)


@pytest.mark.parametrize(
    ("free_running", "density_dbc_hz"), [(False, -100), (True, 10 * np.log10(5e3 / 2e10 / np.pi))]
)
def test_the_twin_s_phase_noise_at_100_khz(free_running, density_dbc_hz):
    model = ImpairmentModel(Impairments(sideband_share=0), seed=1)
    carrier = model.carrier(0.0, np.arange(1 << 17) / 4e6, free_running)
    frequencies_hz, densities = welch(carrier, 4e6, nperseg=4096, detrend=False, return_onesided=False)
    near = np.abs(np.abs(frequencies_hz) - 100e3) < 10e3
    assert 10 * np.log10(densities[near].mean()) == pytest.approx(density_dbc_hz, abs=0.5)


def test_the_twin_s_clocks_differ_by_seed_and_drift_with_the_gain():
    models = [ImpairmentModel(Impairments(), seed) for seed in range(40)]
    errors_ppm = [1e6 * (model.clock(0) - 1) for model in models]
    assert -25 <= min(errors_ppm) < -20 < 20 < max(errors_ppm) <= 25
    assert abs(models[0].clock(150) - models[0].clock(0)) == pytest.approx(0.5e-6)
    assert abs(models[0].gain_db(150)) == pytest.approx(0.3)
    clean = ImpairmentModel(Impairments(**{key: CLEAN[key] for key in CLEAN.keys() & vars(Impairments())}), 1)
    assert (clean.clock(150), clean.gain_db(150), clean.burst(64)) == (1, 0, None)


def test_the_twin_samples_a_signal_between_its_samples():
    positions = np.arange(500) * 1.003 - 20.4
    spectrum = np.fft.fft(np.exp(2j * np.pi * 15 / 64 * np.arange(64)))
    np.testing.assert_allclose(
        resampled(spectrum[None], positions)[0], np.exp(2j * np.pi * 15 / 64 * positions), atol=0.013
    )
