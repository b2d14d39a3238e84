"""A surface on TCP whose frames have no line ending, and whose answer is one letter."""

import asyncio
import contextlib
import socket
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from pydantic import ValidationError

import hil
from hil.doctor import diagnose
from hil.drivers import DeviceFault, DeviceUnusable
from hil.drivers.serial import transports
from hil.drivers.serial.ris import SerialRis
from hil.sims.twins.faults import FAULT_KINDS
from hil.sims.twins.serial.ris import SerialRisTwin
from hil.twins import Twins
from support import require_libiio
from support.serial_bench import build, empty_air, play, run_connected

ENTRY = {
    "driver": "serial-ris",
    "port": "socket://127.0.0.1:1",  # A twin replaces it.
    "frequency_hz": 3.5e9,
    "rows": 4,
    "columns": 4,
    "pitch_mm": 40,
    "encoding": "bits",
    "command": "P{cells}",
    "line_ending": "none",
    "ack": "K",
}
LEVELS, FRAME = np.array([1, 1, 0, 1] + [0] * 11 + [1]), b"P1101000000000001"


@pytest.mark.parametrize(
    ("answer", "status"),
    [(b"K", None), (b"K\r\n", None), (b"E", "rejected"), (b"?", "corrupted"), (b"KK", "corrupted")],
)
def test_the_bytes_on_the_wire(answer, status):
    def serve():
        with server.accept()[0] as client, client.makefile("rb") as stream:
            heard = stream.read(17)
            client.sendall(b"K")
            heard += stream.read(17)
            client.sendall(answer)
            return heard + stream.read()

    async def scenario():
        try:
            await device.set_levels(LEVELS)
            await device.verify()
        except DeviceFault as fault:
            return fault.status
        return None

    with socket.create_server(("127.0.0.1", 0)) as server, ThreadPoolExecutor() as pool:
        server.settimeout(20)
        heard = pool.submit(serve)
        device = build(SerialRis, ENTRY, port=f"socket://127.0.0.1:{server.getsockname()[1]}", nak="E")
        assert run_connected(device, scenario) == status
        assert heard.result() == b"P" + b"0" * 16 + FRAME


def test_the_twin_takes_a_frame_in_pieces_and_answers_one_letter():
    air = empty_air()
    with SerialRisTwin(air, "ris", ENTRY | {"baud": 300}) as twin:
        host, port = twin.bench_entry()["port"].removeprefix("socket://").split(":")
        assert host == "127.0.0.1"
        with socket.create_connection((host, int(port)), 20) as client:
            client.sendall(FRAME[:9])
            client.sendall(FRAME[9:])
            assert client.recv(10) == b"K"
    assert air.states["ris"] == tuple(LEVELS)


@pytest.mark.parametrize("check", [{}, {"command": "P{cells}{checksum}", "checksum": "crc8"}])
def test_no_fault_credits_the_wrong_pattern(check):
    air, patterns = empty_air(), np.random.default_rng(2)

    async def scenario():
        for kind in ["corrupt"] * 3 if check else [kind for kind in FAULT_KINDS if kind != "corrupt"]:
            twin.faults.inject(kind)
            faults = 0
            while not (seen := await play(device, arm := patterns.integers(2, size=16), lambda: twin.levels)):
                faults += 1
            assert faults and seen == tuple(arm), kind

    with SerialRisTwin(air, "ris", ENTRY | check, boot_s=0.02) as twin:
        twin.faults.late_s = 0.2
        run_connected(device := build(SerialRis, twin.bench_entry(), "cells", timeout_s=0.1), scenario)


def test_a_second_controller_is_refused_and_a_board_that_is_away_is_a_lost_link():
    async def scenario():
        with pytest.raises(DeviceUnusable, match="held by another"):
            await build(SerialRis, twin.bench_entry()).connect()
        twin.faults.inject("cut")
        with pytest.raises(DeviceFault, match=twin.port) as fault:
            await device.set_levels(LEVELS)
        assert fault.value.status == "link-lost"

    with SerialRisTwin(empty_air(), "ris", ENTRY) as twin:
        run_connected(device := build(SerialRis, twin.bench_entry(), timeout_s=1), scenario)


def test_a_closed_port_is_named():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        device = build(SerialRis, ENTRY, port=f"socket://127.0.0.1:{reserved.getsockname()[1]}")
        with pytest.raises(DeviceFault, match="does it listen there"):
            asyncio.run(device.connect())


class Meter:
    Settings, metric = hil.drivers.Settings, hil.drivers.Metric("power", "dBm")

    def __init__(self, settings):
        pass

    async def connect(self):
        return {}

    async def close(self):
        pass

    async def measure(self):
        return hil.drivers.Reading(-50.0)


@pytest.mark.parametrize(
    ("greeting", "symptom"),
    [(None, "does it listen there"), (b"", "it is silent"), (b"220 mail\r\n", "says '220 mail'")],
)
def test_the_doctor_advises_on_the_address_and_not_on_a_serial_port(greeting, symptom):
    def serve():
        for _ in ("the driver", "the check"):
            with server.accept()[0] as client, contextlib.suppress(ConnectionError):
                client.sendall(greeting)
                while client.recv(100):
                    pass

    with socket.socket() as server, ThreadPoolExecutor() as pool:
        server.bind(("127.0.0.1", 0))
        server.settimeout(20)
        if greeting is not None:
            server.listen()
            pool.submit(serve)
        port = {"port": f"socket://127.0.0.1:{server.getsockname()[1]}", "boot_s": 0.5, "timeout_s": 0.05}
        devices = {"surface": ENTRY | port, "meter": {"driver": f"{__name__}:Meter"}}
        bench = {"devices": devices, "control": {"surface": "cells"}, "measure": "meter"}
        found = diagnose(bench).find("connection", "surface")
    assert (found.status, symptom in found.message) == ("fault", True)
    assert "address in 'port'" in found.remedy
    assert "/dev/serial" not in found.remedy


def test_a_third_transport_is_one_class(monkeypatch):
    ours, boards = socket.socketpair()

    class Paired(transports.Transport):
        hint = "is it paired?"
        close, fileno = ours.close, ours.fileno

        def __init__(self, address, baud):
            self.address = self.lock_key = address

        def open(self):
            ours.setblocking(False)

        def read(self, most_bytes):
            with contextlib.suppress(BlockingIOError):
                return ours.recv(most_bytes)
            return b""

    monkeypatch.setitem(transports.BY_SCHEME, "pair", Paired)
    device = build(SerialRis, ENTRY, port=f"pair://{id(ours)}", ack="none", boot_s=0)
    with boards:
        run_connected(device, lambda: device.set_levels(LEVELS))
        assert boards.recv(100) == FRAME


@pytest.mark.parametrize("port", ["socket://host", "socket://:5", "socket://host:99999", "tcp://host:5", 5])
def test_a_bad_address_is_refused(port):
    with pytest.raises(ValidationError, match="serial port's path"):
        build(SerialRis, ENTRY, port=port)


def test_a_run_on_twins_keeps_the_address_as_typed(tmp_path):
    require_libiio()
    meter = {"driver": "pluto", "uri": "ip:127.0.0.1:1", "frequency_hz": 3.5e9}
    bench = {
        "devices": {"surface": ENTRY, "meter": meter},
        "control": {"surface": "cells"},
        "measure": "meter",
    }
    with Twins(bench) as twins:
        experiment = {"bench": twins.bench, "policies": ["random"], "ttis": 5, "mqtt": False}
        run = hil.run(experiment, out=tmp_path / "run", report=False)
    twin = twins.devices["surface"]
    assert list(run.steps["status"]) == ["ok"] * 5
    assert tuple(run.steps["arm"][-1]) == twin.levels
    assert twin.port.startswith("socket://127.0.0.1:")
    assert f'"{twin.port}"' in (tmp_path / "run" / "manifest.json").read_text()
