import asyncio
import json
import os
import signal
import socket
import subprocess
import sys
import types

import pytest

from hil.drivers import DeviceFault, DeviceUnusable, SettingError
from hil.drivers.locks import DeviceLock
from hil.drivers.radio import watchdog
from hil.drivers.radio.link import IioLink
from support.radios import drive, driver_for, phaser_twin, pluto_twin, wait_until

CONTROLLER = """
import asyncio, json, sys
from hil.drivers.radio.phaser import Phaser

async def main():
    phaser = Phaser(Phaser.Settings(**json.loads(sys.argv[1])))
    await phaser.connect()
    print(flush=True)
    sys.stdin.read()

asyncio.run(main())
"""


def leave_transmitting(twin):
    """As a stock script leaves it."""
    for index in range(8 if hasattr(twin, "board") else 4):
        twin.sdr.devices["iio:device1"].write(f"OUTPUT altvoltage{index} scale", "0.5")
    if hasattr(twin, "board"):
        twin.board.devices["iio:device1"].write("OUTPUT voltage7 raw", "1")
    assert twin.transmitting


def is_free(lock):
    try:
        lock.acquire()
    except DeviceUnusable:
        return False
    lock.release()
    return True


@pytest.mark.parametrize("make_twin", [phaser_twin, pluto_twin])
def test_muted_at_start_and_after_a_reconnect(make_twin):
    async def steps(radio, _):
        assert twin.muted
        twin.sdr.reboot()
        leave_transmitting(twin)
        await radio.connect()
        assert twin.muted

    with make_twin() as twin:
        leave_transmitting(twin)
        drive(driver_for(twin), steps)


def test_closing_mutes_and_powers_down_despite_a_hung_call_and_a_further_fault():
    async def interrupted(phaser, _):
        assert twin.emissions()[0].centre_hz == 10.25e9
        with pytest.raises(SettingError, match="outside band_hz"):
            await phaser.retune(10.3e9)
        twin.faults.inject("hang")
        call = asyncio.ensure_future(phaser.measure())
        await asyncio.to_thread(wait_until, lambda: twin.faults.injected)
        call.cancel()
        twin.faults.inject("reset")

    with phaser_twin(transmit=True, lo_settle_s=0) as twin:
        twin.faults.late_s = 60
        drive(driver_for(twin), interrupted)
        assert twin.muted
        assert twin.air.states["array"]["lo_hz"] is None
        assert twin.air.states["array"]["gain_code"] == [0] * 8


@pytest.mark.parametrize("exchanges", [1, 30, 120, 250, 290])
def test_closing_after_a_cancelled_connect_mutes_and_lets_go(exchanges):
    async def steps():
        connecting = asyncio.ensure_future(phaser.connect())
        await asyncio.to_thread(wait_until, lambda: twin.round_trips >= exchanges)
        connecting.cancel()
        await asyncio.wait([connecting])
        await phaser.close()

    with phaser_twin(transmit=True) as twin:
        twin.faults.latency_s = 0.001
        phaser = driver_for(twin)
        asyncio.run(steps())
        assert twin.muted
        assert is_free(DeviceLock(twin.sdr.uri))


def test_a_mute_that_cannot_be_confirmed_is_reported_and_left_to_the_watchdog():
    async def lose_it(*_):
        twin.faults.away = True

    with pluto_twin(transmit=True) as twin:
        with pytest.raises(DeviceFault, match="may still be on"):
            drive(driver_for(twin), lose_it)
        assert twin.transmitting
        twin.faults.away = False
        wait_until(lambda: twin.muted and is_free(DeviceLock(twin.sdr.uri, watchdog.ROLE)))


def test_after_kill_9_the_watchdog_holds_the_radio_until_it_has_muted(monkeypatch):
    monkeypatch.setattr(watchdog, "HANDOVER_S", 0.1)
    with phaser_twin(transmit=True) as twin:
        entry = twin.bench_entry() | {"timeout_s": 10}
        del entry["driver"]
        command = [sys.executable, "-c", CONTROLLER, json.dumps(entry)]
        with subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, process_group=0
        ) as controller:
            assert controller.stdout.readline()
            before = twin.round_trips
            with pytest.raises(DeviceUnusable, match=rf"held by another controller \(pid {controller.pid}\)"):
                drive(driver_for(twin), None)
            assert twin.round_trips == before
            twin.faults.away = True
            os.killpg(controller.pid, signal.SIGKILL)
        assert twin.transmitting
        with pytest.raises(DeviceUnusable, match="watchdog"):
            drive(driver_for(twin), None)
        twin.faults.away = False
        wait_until(lambda: twin.muted and is_free(DeviceLock(twin.sdr.uri, watchdog.ROLE)))


def test_make_safe_needs_no_receiver_and_mutes_what_it_can_reach():
    with phaser_twin(single_receiver=True) as twin:
        twin.sdr.devices["iio:device1"].write("OUTPUT altvoltage0 scale", "0.5")
        twin.board.cut(60)
        with pytest.raises(DeviceFault):
            asyncio.run(driver_for(twin).make_safe())
        assert twin.muted
        twin.board.cut(0)
        asyncio.run(driver_for(twin).make_safe())


def test_a_mute_step_that_is_ignored_is_reported_and_does_not_stop_the_rest(monkeypatch):
    with pluto_twin() as twin:
        leave_transmitting(twin)
        phy = twin.sdr.devices["iio:device0"]
        store = phy.store
        monkeypatch.setattr(phy, "store", lambda key, text: "hardwaregain" in key or store(key, text))
        with pytest.raises(DeviceFault, match="hardwaregain reads '-10"):
            asyncio.run(driver_for(twin).make_safe())
        assert not twin.transmitting


@pytest.mark.parametrize("binding", [None, types.SimpleNamespace(version=(1, 0, "x"))])
def test_a_missing_or_mismatched_libiio_gets_the_install_command(binding, monkeypatch):
    monkeypatch.setitem(sys.modules, "iio", binding)
    with pluto_twin() as twin, pytest.raises(DeviceUnusable, match="apt-get install libiio0"):
        drive(driver_for(twin), None)


def test_spellings_of_one_address_are_one_lock():
    async def steps(*_):
        alias = driver_for(twin, uri=twin.sdr.uri.replace("127.0.0.1", "localhost"))
        with pytest.raises(DeviceUnusable, match="held by another controller"):
            await alias.make_safe()

    with pluto_twin() as twin:
        drive(driver_for(twin), steps)


@pytest.mark.parametrize(
    ("uri", "address"),
    [
        ("ip:127.0.0.1:30431", "ip:127.0.0.1"),
        ("ip:[::1]:50901", "ip:[::1]:50901"),
        ("ip:fe80::1%lo", f"ip:fe80::1%{socket.if_nametoindex('lo')}"),
    ],
)
def test_an_address_is_spelt_for_libiio_without_contacting_it(uri, address):
    asyncio.run((link := IioLink(uri, 1)).resolve_address())
    assert link.address == address
