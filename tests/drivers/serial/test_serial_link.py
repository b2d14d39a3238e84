import asyncio
import os
import time

import pytest

from hil.drivers import DeviceFault
from hil.drivers.serial import link
from hil.drivers.serial.link import PortSettings, SerialLink
from support.serial_bench import run_connected, scripted_board


class Port(SerialLink):
    connect = SerialLink.open

    def __init__(self, path):
        super().__init__(PortSettings(port=path, baud=4_000_000))


def test_more_than_the_kernel_holds_is_sent_whole():
    data = bytes(range(256)) * 400

    async def scenario():
        await port.send(data)
        assert await port.read_line(time.monotonic() + 20) == b"OK"

    with scripted_board([(data, b"OK\n")]) as path:
        run_connected(port := Port(path), scenario)


def test_a_port_that_takes_nothing_is_a_timeout_and_is_dropped(monkeypatch):
    async def scenario():
        with monkeypatch.context() as patch, pytest.raises(DeviceFault, match="takes no more"):
            patch.setattr(link, "_STUCK_S", 0.05)
            await port.send(bytes(200_000))
        assert not port.is_open

    master, slave = os.openpty()
    with os.fdopen(master), os.fdopen(slave):
        run_connected(port := Port(os.ttyname(slave)), scenario)


def test_closing_ends_a_read_that_waits():
    async def scenario():
        reading = asyncio.create_task(port.read_line(time.monotonic() + 3600))
        await asyncio.sleep(0)
        await port.close()
        with pytest.raises(DeviceFault, match="closed"):
            await reading

    with scripted_board([]) as path:
        run_connected(port := Port(path), scenario)
