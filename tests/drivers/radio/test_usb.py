"""A Pluto on libiio's USB backend, which admits one context. The twin stands behind the constructor."""

import asyncio
import gc
import json
import os
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from hil.drivers import DeviceFault, DeviceUnusable
from hil.drivers.radio.pluto import Pluto
from support import ROOT
from support.radios import drive, driver_for, phaser_twin, play, pluto_twin, wait_until

# An address is a lock's name, so each test process has its own. No host has this bus.
ADDRESS = f"usb:250.{os.getpid() // 256 % 256}.{os.getpid() % 256}"
CONTROLLER = """
import asyncio, json, sys
from hil.drivers.radio.pluto import Pluto

async def main():
    pluto = Pluto(Pluto.Settings(**json.loads(sys.argv[1])))
    await pluto.connect()
    print(flush=True)
    await asyncio.sleep(600)

asyncio.run(main())
"""


@pytest.fixture
def plug_in(monkeypatch, tmp_path):
    """For this process and its children. With the collector off, a context that is not let go stays open."""

    def plug(twin):
        from support.usb_pluto import usb_context

        arguments = (ADDRESS, twin.sdr.uri, str(tmp_path / "claim"))
        monkeypatch.setattr("iio.Context", usb_context(*arguments))
        (tmp_path / "sitecustomize.py").write_text(
            f"import iio, usb_pluto\niio.Context = usb_pluto.usb_context(*{arguments})\n"
        )
        (tmp_path / "usb_pluto.py").symlink_to(ROOT / "tests/support/usb_pluto.py")
        monkeypatch.setenv("PYTHONPATH", str(tmp_path))

    gc.disable()
    yield plug
    gc.enable()


def settings(uri):
    return Pluto.Settings(uri=uri, frequency_hz=2.4e9)


@pytest.mark.parametrize(
    "uri", ["usb:", "usb:1", "usb:1.2", "usb:1.2.256", "usb:1.2.5.6", "usb:a.b.c", "pluto"]
)
def test_an_address_that_would_scan_is_refused_with_the_way_to_find_one(uri):
    with pytest.raises(ValidationError, match="iio_info -S usb"):
        settings(uri)


@given(st.tuples(*[st.integers(0, 255)] * 3))
def test_a_usb_address_has_one_spelling(numbers):
    assert settings(" USB:{:03}.{:03}.{}".format(*numbers)).uri == "usb:{}.{}.{}".format(*numbers)


def test_it_sends_measures_reconnects_and_mutes_through_one_context(plug_in):
    async def steps(pluto, _):
        with pytest.raises(DeviceUnusable, match="held by another controller"):
            await driver_for(twin, uri=ADDRESS).make_safe()
        await pluto.connect()
        assert twin.transmitting
        return await pluto.measure()

    with pluto_twin(transmit=True) as twin:
        plug_in(twin)
        assert drive(driver_for(twin, uri=ADDRESS, metric="sinr"), steps).reward_db > 10
        assert twin.muted


def test_a_phaser_takes_its_pluto_on_usb(plug_in):
    with phaser_twin() as twin:
        plug_in(twin)
        reading = drive(driver_for(twin, sdr_uri=ADDRESS), lambda phaser, _: play(phaser, 40))
    assert reading.details["snr_db"] > 25


def test_a_stop_in_the_middle_of_a_call_waits_for_the_device_and_mutes(plug_in):
    async def interrupted(pluto, _):
        twin.faults.inject("hang")
        call = asyncio.ensure_future(pluto.verify())
        await asyncio.to_thread(wait_until, lambda: twin.faults.injected)
        call.cancel()

    with pluto_twin(transmit=True) as twin:
        plug_in(twin)
        twin.faults.late_s = 0.4
        drive(driver_for(twin, uri=ADDRESS), interrupted)
        assert twin.muted


def test_a_busy_or_absent_device_says_what_to_do(plug_in):
    with pluto_twin() as twin:
        plug_in(twin)
        import iio

        other_program = iio.Context(ADDRESS)
        with pytest.raises(DeviceFault, match="another program has it open"):
            drive(driver_for(twin, uri=ADDRESS), None)
        del other_program
        with pytest.raises(DeviceFault, match=r"address changes.*iio_info"):
            drive(driver_for(twin, uri=ADDRESS.replace("250", "251", 1)), None)


def test_after_kill_9_the_watchdog_opens_the_device_and_mutes(plug_in):
    with pluto_twin(transmit=True) as twin:
        plug_in(twin)
        entry = twin.bench_entry() | {"uri": ADDRESS, "timeout_s": 10}
        del entry["driver"]
        command = [sys.executable, "-c", CONTROLLER, json.dumps(entry)]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as controller:
            started, transmitted = controller.stdout.readline(), twin.transmitting
            controller.kill()
        assert started and transmitted
        wait_until(lambda: twin.muted)
