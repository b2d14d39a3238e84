import asyncio

import numpy as np
import pytest

from hil.drivers import Controllable, DeviceUnusable, Meter, SettingError
from hil.drivers.instruments import Correction
from hil.drivers.radio.pluto import Pluto
from hil.sims.twins.radio import PhaserTwin, PlutoTwin
from support.radios import drive, driver_for, line_of_sight, play, pluto_twin, reconnect

TONE_DBFS = 20 - 78 + 20  # The world's SNR, the twin's noise and the default gain.


def measure(pluto, _):
    return pluto.measure()


def test_two_keys_make_a_meter_that_knows_its_band():
    pluto = Pluto(Pluto.Settings(uri="ip:192.168.2.1", frequency_hz=5.5e9))
    assert isinstance(pluto, Meter)
    assert not isinstance(pluto, Controllable)
    assert pluto.band_hz == (70e6, 6e9)
    with pytest.raises(SettingError, match="6 GHz"):
        Pluto(Pluto.Settings(uri="ip:192.168.2.1", frequency_hz=10e9))


def test_an_external_tone_is_read_without_ever_transmitting():
    with pluto_twin(source_hz=5.5001e9) as twin:
        assert drive(driver_for(twin), measure).reward_db == pytest.approx(TONE_DBFS, abs=0.1)
        assert drive(driver_for(twin, metric="tone_snr", samples=8192), measure).reward_db == pytest.approx(
            19.8, abs=0.4
        )
    assert not any(capture.states["sdr"]["transmitting"] for capture in twin.air.captures)


def test_by_default_an_snr_of_10_db_is_read_within_a_fifth_of_a_decibel():
    async def readings(pluto, _):
        return [(await pluto.measure()).reward_db for _ in range(100)]

    with pluto_twin({"snr_db": 10}) as twin:  # At this gain the converter adds no noise of its own.
        errors_db = np.subtract(drive(driver_for(twin, metric="tone_snr", rx_gain_db=40), readings), 10)
    assert np.sqrt(np.mean(errors_db**2)) < 0.15


def test_stale_captures_that_saturation_hides_are_not_taken_for_none(caplog):
    async def discard(pluto, _):
        return pluto.discard

    with pluto_twin(source_db=80) as twin:  # Saturated at any gain.
        assert drive(driver_for(twin), discard) == 3
    assert "shows no step in gain" in caplog.text


@pytest.mark.parametrize("source_on", [True, False])
def test_a_run_with_no_source_is_told_that_its_rewards_are_noise(source_on, caplog):
    async def readings(pluto, _):
        return {(await pluto.measure()).details["detected"] for _ in range(110)}

    with pluto_twin(source_on=source_on) as twin:
        assert drive(driver_for(twin), readings) == {source_on}
    assert caplog.text.count("rewards are noise") == (not source_on)


def test_dbm_stays_put_when_the_gain_changes():
    async def at_two_gains(pluto, _):
        first = await pluto.measure()
        await pluto.set_rx_gain(35)
        return [first.reward_db, (await pluto.measure()).reward_db]

    with pluto_twin() as twin:
        pluto = driver_for(twin)
        pluto.calibrate(Correction(dbm_offset_db=-25))
        assert drive(pluto, at_two_gains) == pytest.approx([TONE_DBFS - 25] * 2, abs=0.1)


def test_a_stock_pluto_is_told_how_to_reach_the_band():
    with pluto_twin(stock_range=True) as twin, pytest.raises(DeviceUnusable, match="attr_val ad9364"):
        drive(driver_for(twin), measure)
    with pluto_twin(stock_range=True, frequency_hz=3.5e9) as twin:
        assert drive(driver_for(twin), measure).details["detected"]


def test_its_own_tone_is_on_frequency_within_its_gain_and_leaks():
    async def with_and_without_a_path(pluto, _):
        (tone,) = twin.emissions()
        assert tone.centre_hz == 5.5e9
        assert twin.sdr.devices["iio:device0"].values["OUTPUT voltage0 hardwaregain"] == "-14.250000 dB"
        twin.quirks.leakage_db = None
        through_the_air = await pluto.measure()
        twin.quirks.leakage_db, twin.quirks.source_db = 15, -200
        return [through_the_air.reward_db, (await pluto.measure()).reward_db]

    with pluto_twin(transmit=True) as twin:
        rewards_db = drive(driver_for(twin, transmit={"gain_db": -14.1}), with_and_without_a_path)
    sent_db = 5.75 + 20 * np.log10(0.9)
    assert rewards_db == pytest.approx([TONE_DBFS + sent_db, TONE_DBFS + sent_db - 5], abs=0.15)


def test_one_pluto_sends_the_reference_signal_and_another_measures_it():
    async def listen(source, _):
        readings = {}
        for metric in ("rsrp", "sinr", "rate"):
            pluto = driver_for(receiver, metric=metric, rx_gain_db=30)
            await pluto.connect()
            readings[metric] = await pluto.measure()
            await pluto.close()
        await source.verify()
        return readings, np.mean(np.abs(sender.emissions()[0].cycle) ** 2)

    air = line_of_sight()
    with PlutoTwin(air, "source") as sender, PlutoTwin(air, "sdr", source=sender) as receiver:
        readings, sent = drive(driver_for(sender, transmit={"gain_db": -20, "signal": "reference"}), listen)
    sinr = 100 * sent * 256 / 132  # The power is in 132 subcarriers, and the noise in all 256.
    assert readings["rsrp"].reward_db == pytest.approx(TONE_DBFS + 10 + 10 * np.log10(sent / 132), abs=0.2)
    assert readings["sinr"].reward_db == pytest.approx(10 * np.log10(sinr), abs=0.4)
    assert readings["rate"].reward_db == pytest.approx(10 * np.log10(132 * 48e3 * np.log2(1 + sinr)), abs=0.2)


@pytest.mark.parametrize("own", [False, True])
def test_a_phaser_reads_the_reference_signal_through_its_mirroring_mixer(own):
    async def listen(*_):
        phaser = driver_for(array, metric="sinr")
        try:
            await phaser.connect()
            return await play(phaser, 40)
        finally:
            await phaser.close()

    air = line_of_sight()
    sender = PlutoTwin(air, "source", 10.25e9, converter_hz=8e9)
    with sender, PhaserTwin(air, "array", transmit=own, source=None if own else sender) as array:
        reading = drive(driver_for(sender, metric="sinr", transmit=None if own else {"gain_db": -20}), listen)
    assert reading.details["detected"]
    assert reading.reward_db > 20


@pytest.mark.parametrize(
    ("frequency_hz", "lowest", "highest"), [(9e8, -1, 73), (2.4e9, -3, 71), (5.5e9, -10, 62)]
)
def test_the_gain_has_the_range_of_its_band(frequency_hz, lowest, highest):
    with pluto_twin(frequency_hz=frequency_hz) as twin:
        for within, beyond in ((lowest, lowest - 1), (highest, highest + 1)):
            drive(driver_for(twin, rx_gain_db=within, discard=0), measure)
            assert twin.air.captures[-1].states["sdr"]["rx_gain_db"] == [within]
            with pytest.raises(SettingError, match=f"{lowest} to {highest} dB"):
                driver_for(twin, rx_gain_db=beyond)


def test_a_long_capture_gets_its_own_time_beyond_the_timeout():
    async def steps():
        try:
            await reconnect(pluto)
            twin.faults.latency_s = 0.1
            return await pluto.measure()
        finally:
            twin.faults.latency_s = 0
            await pluto.close()

    with pluto_twin() as twin:  # A second of samples.
        pluto = driver_for(twin, samples=2**20, sample_rate_hz=1e6, timeout_s=0.1, discard=0)
        assert asyncio.run(steps()).details["detected"]
