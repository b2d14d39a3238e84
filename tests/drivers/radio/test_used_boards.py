"""Boards as other programs and system images leave them, and the units behind an address."""

import asyncio

import pytest

from hil.drivers import DeviceFault, DeviceUnusable, SettingError
from hil.drivers.identity import same_unit
from hil.sims.twins.radio.sysfs import describe
from support.radios import drive, driver_for, phaser_twin, play, pluto_twin, steering_deg


async def serial(_, identity):
    return identity["serial"]


def give_serial(server, text):
    server.description = describe(server.devices, {"hw_serial": text})


def test_a_pluto_that_soapysdr_has_used_hears_its_own_reference_signal():
    with pluto_twin(transmit=True, used=True, leakage_db=None) as twin:
        phy, dac = twin.sdr.devices["iio:device0"], twin.sdr.devices["iio:device1"]
        assert phy.read("OUTPUT altvoltage0 powerdown") == "1"
        assert dac.read("OUTPUT voltage0 sampling_frequency") == "3840000"
        reading = drive(driver_for(twin, metric="sinr"), lambda pluto, _: pluto.measure())
    assert reading.reward_db > 10


@pytest.mark.parametrize(
    ("device", "key", "text"),
    [(0, "OUTPUT altvoltage0 powerdown", "1"), (1, "OUTPUT voltage0 sampling_frequency", "1920000")],
)
def test_the_twin_loses_the_signal_to_either_leftover(device, key, text):
    async def after(pluto, _):
        twin.sdr.devices[f"iio:device{device}"].write(key, text)
        return await pluto.measure()

    with pluto_twin(transmit=True, leakage_db=None) as twin:
        assert drive(driver_for(twin, metric="sinr"), after).reward_db < -5


def test_two_receivers_stop_at_30_72_million_samples_a_second():
    wide = {"metric": "rsrp", "reference": {"bandwidth_hz": 40e6}}
    with phaser_twin() as twin:
        for settings, key in (({"sample_rate_hz": 40e6}, "sample_rate_hz"), (wide, "reference")):
            with pytest.raises(SettingError, match=r"stops at 30\.72") as refused:
                driver_for(twin, **settings)
            assert refused.value.key == key
        assert drive(driver_for(twin, sample_rate_hz=30.72e6), lambda p, _: play(p, 40)).details["detected"]
    with pluto_twin() as single, phaser_twin() as twin:
        assert drive(driver_for(single, sample_rate_hz=61.44e6), serial)
        with pytest.raises(DeviceUnusable, match=r"refuses 40 MS/s.*1r1t"):
            drive(driver_for(single, uri=twin.sdr.uri, sample_rate_hz=40e6), serial)


def test_a_relay_that_has_lost_its_pluto_is_named_until_it_is_restarted():
    async def steps(phaser, _):
        twin.sdr.reboot()
        with pytest.raises(DeviceFault, match="restart the relay"):
            await phaser.connect()
        twin.sdr.relay_is_stale = False
        await phaser.connect()
        assert (await play(phaser, 40)).details["detected"]
        twin.sdr.reboot()

    with phaser_twin() as twin:
        twin.sdr.relayed = True
        drive(driver_for(twin), steps)
        with pytest.raises(DeviceFault, match="restart the relay"):
            asyncio.run(driver_for(twin).make_safe())


def test_the_regulators_are_trimmed_again_after_the_last_run_has_reset_the_chips():
    async def trims(*_):
        return [(chip.registers.get(0x400), chip.registers.get(0x401)) for chip in twin.chips]

    with phaser_twin() as twin:
        drive(driver_for(twin), trims)
        assert asyncio.run(trims()) == [(None, None)] * 2
        assert drive(driver_for(twin), trims) == [(0x55, 2)] * 2


def test_chips_with_no_labels_are_known_by_their_names():
    with phaser_twin(unlabelled=True) as twin:
        assert b"BEAM" not in twin.board.description
        drive(driver_for(twin), lambda phaser, _: play(phaser, 40))
    assert twin.air.captures[-1].states["array"]["phase_deg"] == steering_deg(40)


def test_a_phaser_is_told_apart_by_its_pluto_and_by_its_board():
    with phaser_twin() as twin:
        give_serial(twin.sdr, "1044")
        alone = drive(driver_for(twin), serial)
        give_serial(twin.board, "B7")
        both = drive(driver_for(twin), serial)
    assert (alone, both) == ("1044", "1044+B7")
    assert [same_unit(both, other) for other in (alone, "1044+B8", "1045")] == [True, False, False]


def test_another_unit_at_the_same_address_is_not_taken_for_a_recovery():
    async def swap(pluto, _):
        give_serial(twin.sdr, "another")
        with pytest.raises(DeviceFault, match="now leads to the unit another"):
            await pluto.connect()
        assert twin.muted

    with pluto_twin(transmit=True) as twin:
        drive(driver_for(twin), swap)
