import asyncio
import subprocess
import sys

import numpy as np
import pytest
import serial
from hypothesis import given, settings
from hypothesis import strategies as st

from hil.drivers import Controllable, Device, DeviceFault, DeviceUnusable, SettingError, Tuned, Verifiable
from hil.drivers.serial import link, transports
from hil.drivers.serial.open_source_ris import OpenSourceRis
from hil.sims.twins.faults import FAULT_KINDS
from hil.sims.twins.serial.open_source_ris import OpenSourceRisTwin
from support import ROOT
from support.serial_bench import (
    build,
    empty_air,
    identity_of,
    play,
    reconnect,
    run_connected,
    scripted_board,
    until,
)

HELLO = [
    (b"\n?Pattern\n", b"#0X" + b"5A" * 32 + b"\n"),
    (b"?SerialNo\n", b"#SerNo:  12\n"),
    (b"?SerialNo\n", b"#SerNo:  12\n"),
]
BANNER = (
    b"\nOpen Source RIS\nFirmware version: 1.1\nSerial no.:  12\nRow count: 16\nColumn count: 16\n\n#READY!\n"
)
ROW, COLUMN = np.divmod(np.arange(256), 16)
VECTORS = [
    ((ROW == 0) & (COLUMN == 0), b"8" + b"0" * 63),
    ((ROW == 15) & (COLUMN == 15), b"0" * 63 + b"1"),
    (COLUMN < 8, b"FF00" * 16),
    (ROW < 8, b"F" * 32 + b"0" * 32),
]
LEFT, SET_LEFT, IS_LEFT = COLUMN < 8, b"!0x" + b"FF00" * 16 + b"\n", b"#0X" + b"FF00" * 16 + b"\n"


def surface(port, mode="cells", **changes):
    return build(OpenSourceRis, {"port": str(port), "frequency_hz": 5.5e9, "timeout_s": 5}, mode, **changes)


@pytest.fixture
def air():
    return empty_air()


@pytest.fixture
def twin(air):
    with OpenSourceRisTwin(air, "ris", boot_s=0.05) as twin:
        twin.faults.late_s = 0.2
        yield twin


def test_it_has_the_capabilities_and_the_geometry():
    device = surface("nowhere")
    assert all(isinstance(device, kind) for kind in (Device, Controllable, Tuned, Verifiable))
    cells = device.control("cells")
    assert (cells.elements, cells.levels, device.band_hz) == (256, 2, (5.15e9, 5.875e9))
    assert cells.positions[17] - cells.positions[0] == pytest.approx([0, 0.367, -0.238], abs=1e-3)


@pytest.mark.parametrize(
    ("frequency_hz", "gains_db", "phases_deg"),
    [(5.5e9, [-4.9, -1.9], [-155, 12]), (5.565e9, [-5.05, -1.85], [172, 7])],
)
def test_states_follow_the_measurement_across_the_phase_wrap(frequency_hz, gains_db, phases_deg):
    states = surface("nowhere", frequency_hz=frequency_hz).control("cells").states
    assert 20 * np.log10(np.abs(states)) == pytest.approx(gains_db)
    assert np.degrees(np.angle(states)) == pytest.approx(phases_deg)


def test_a_frequency_outside_the_band_is_refused():
    with pytest.raises(SettingError, match=r"5\.15 to 5\.875 GHz") as refusal:
        surface("nowhere", frequency_hz=10.25e9)
    assert refusal.value.key == "frequency_hz"


def test_calibration_replaces_the_states():
    device = surface("nowhere", None)
    device.calibrate([1, -0.5j])
    assert device.control("cells").states.tolist() == [1, -0.5j]
    with pytest.raises(SettingError, match="2 finite states"):
        device.calibrate([1, 1j, -1])


def test_the_published_vectors_on_the_wire():
    transcript = list(HELLO)
    for _, digits in VECTORS:
        transcript += [(b"!0x" + digits + b"\n", b"#OK\n"), (b"?Pattern\n", b"#0X" + digits + b"\n")]

    async def scenario():
        for levels, _ in VECTORS:
            await device.apply(levels.astype(int))
            await device.verify()

    with scripted_board(transcript) as port:
        device = surface(port)
        run_connected(device, scenario)


@pytest.mark.parametrize(("read_back", "verified"), [(True, True), (True, False), (False, True)])
def test_an_unchanged_pattern_is_skipped_only_after_a_read_back(read_back, verified):
    second = (b"?Pattern\n", IS_LEFT) if read_back and verified else (SET_LEFT, b"#OK\n")

    async def scenario():
        await device.set_levels(LEFT)
        if verified:
            await device.verify()
        await device.set_levels(LEFT)

    with scripted_board([*HELLO, (SET_LEFT, b"#OK\n"), second]) as port:
        device = surface(port, read_back=read_back)
        run_connected(device, scenario)


@pytest.mark.parametrize(
    ("answer", "read_back", "status"),
    [
        (b"#OK", None, "timeout"),
        (b"#ERROR\n", None, "rejected"),
        (BANNER, None, "reset"),
        (b"#OK\n#OK\n", None, "corrupted"),
        (b"#OK\n" + BANNER, None, "reset"),
        (b"#OK\n", b"#OK\n", "corrupted"),
        (b"#OK\n", IS_LEFT.replace(b"FF00\n", b"FF01\n"), "corrupted"),
    ],
)
def test_anything_but_the_right_answers_is_a_fault(answer, read_back, status):
    async def scenario():
        with pytest.raises(DeviceFault) as fault:
            await device.set_levels(LEFT)
            await device.verify()
        assert fault.value.status == status

    query = [(b"?Pattern\n", read_back)] if read_back else []
    with scripted_board([*HELLO, (SET_LEFT, answer), *query]) as port:
        device = surface(port, timeout_s=0.5 if status == "timeout" else 5)
        run_connected(device, scenario)


@settings(max_examples=12)
@given(st.integers(0, 66), st.binary(min_size=1, max_size=3))
def test_a_damaged_read_back_never_passes(place, noise):
    damaged = IS_LEFT[:place] + noise + IS_LEFT[place + 1 :]

    async def scenario():
        await device.set_levels(LEFT)
        try:
            await device.verify()
        except DeviceFault:
            return
        assert damaged.split()[0].upper() == IS_LEFT.strip()

    with scripted_board([*HELLO, (SET_LEFT, b"#OK\n"), (b"?Pattern\n", damaged)]) as port:
        device = surface(port)
        run_connected(device, scenario)


def test_connecting_passes_over_a_banner_and_a_late_acknowledgement():
    with scripted_board([(HELLO[0][0], b"#OK\n" + BANNER + HELLO[0][1]), *HELLO[1:]]) as port:
        run_connected(surface(port), lambda: asyncio.sleep(0))


def test_a_line_without_end_is_cut_off(monkeypatch):
    monkeypatch.setattr(link, "MAX_UNREAD_BYTES", 500)

    async def scenario():
        with pytest.raises(DeviceFault, match="without end"):
            await device.set_levels(LEFT)

    with scripted_board([*HELLO, (SET_LEFT, b"x" * 1000)]) as port:
        device = surface(port)
        run_connected(device, scenario)


def test_a_silent_board_is_named():
    async def main():
        with pytest.raises(DeviceFault, match="does not answer; check its power"):
            await device.connect()
        await device.close()

    with scripted_board([(b"\n?Pattern\n", b"")]) as port:
        device = surface(port, timeout_s=0.05, boot_s=0)
        asyncio.run(main())


def test_a_firmware_that_tells_no_serial_number_is_accepted():
    async def main():
        try:
            assert (await device.connect())["serial"] is None
            await device.set_levels(LEFT)
        finally:
            await device.close()

    with scripted_board([HELLO[0], *[(b"?SerialNo\n", b"")] * 2, HELLO[0], (SET_LEFT, b"#OK\n")]) as port:
        device = surface(port, timeout_s=0.5)
        asyncio.run(main())


@pytest.mark.parametrize("kind", FAULT_KINDS)
def test_no_fault_credits_the_wrong_pattern(air, twin, kind):
    device = build(OpenSourceRis, twin.bench_entry(), "cells", timeout_s=0.1)
    first, second = np.random.default_rng(1).integers(2, size=(2, 256))

    async def scenario():
        # The first fault meets a write, and the second the read-back of an unchanged arm.
        for arm in (first, second):
            twin.faults.inject(kind)
            assert await play(device, arm, lambda: air.states["ris"]) is None
            while (seen := await play(device, second, lambda: air.states["ris"])) is None:
                pass
            assert seen == tuple(second)
        assert air.reflections == pytest.approx(device.states[second])

    run_connected(device, scenario)


def test_steering_and_tiles_reach_the_cells(air, twin):
    tiled = surface(twin.port, tile=(16, 8))
    run_connected(tiled, lambda: tiled.apply(np.array([1, 0])))
    assert air.states["ris"] == tuple(LEFT)
    steered = surface(twin.port, None)
    beams = steered.control("steering")
    run_connected(steered, lambda: steered.apply(45))
    assert air.reflections == pytest.approx(beams.weights[45])
    assert air.world.positions == pytest.approx(steered.positions)


def test_a_cancelled_write_does_not_acknowledge_the_next(air, twin):
    device = surface(twin.port, timeout_s=0.3)

    async def scenario():
        twin.faults.inject("late-reply")
        writing = asyncio.create_task(device.set_levels(LEFT))
        await until(lambda: any(air.states["ris"]))
        writing.cancel()
        await asyncio.wait([writing])
        await device.set_levels(ROW < 8)
        assert air.states["ris"] == tuple(ROW < 8)

    run_connected(device, scenario)


def test_unplugging_is_one_fault_and_another_board_is_not_accepted(twin):
    device = surface(twin.port)

    async def scenario():
        twin.faults.away = True
        await until(lambda: not twin.port.is_symlink())
        for call in (lambda: device.set_levels(LEFT), device.connect):
            with pytest.raises(DeviceFault) as fault:
                await call()
            assert fault.value.status == "link-lost"
        twin.serial_number, twin.faults.away = 7, False
        await until(twin.port.exists)
        with pytest.raises(DeviceFault, match="board 7, not board 12"):
            await device.connect()
        twin.serial_number = 12
        assert (await reconnect(device))["serial"] == "12"

    run_connected(device, scenario)


def test_a_twin_on_a_new_port_is_the_same_board_unless_it_poses_as_another(air):
    identities = []
    for pose in ({}, {}, {"serial_number": 7}):
        with OpenSourceRisTwin(air, "ris", **pose) as twin:
            identities.append(identity_of(surface(twin.port)))
    assert identities[0] == identities[1] == identities[2] | {"serial": "12"}
    assert identities[2]["serial"] == "7"


def test_a_port_is_reopened_by_its_stable_name(twin, tmp_path, monkeypatch):
    monkeypatch.setattr(transports, "STABLE_NAMES", twin.port.parent)
    passing_name = tmp_path / "ttyUSB0"
    passing_name.symlink_to(twin.port.resolve())
    device = surface(passing_name)

    async def scenario():
        passing_name.unlink()
        assert (await device.connect())["serial"] == "12"

    run_connected(device, scenario)


def test_two_names_for_a_port_are_one_lock(twin):
    first, second = surface(twin.port), surface(twin.port.resolve())

    async def scenario():
        with pytest.raises(DeviceUnusable, match="held by another"):
            await second.connect()
        await second.close()
        await first.set_levels(LEFT)

    run_connected(first, scenario)
    run_connected(second, lambda: second.set_levels(LEFT))


def test_a_foreign_holder_and_a_plain_file_cannot_mend(twin, tmp_path):
    (tmp_path / "notes").touch()
    with serial.Serial(str(twin.port), exclusive=True):
        for port, cause in ((twin.port, "another program holds"), (tmp_path / "notes", "not a serial port")):
            with pytest.raises(DeviceUnusable, match=cause):
                run_connected(surface(port), None)


def test_the_twin_keeps_the_firmwares_habits(air, twin):
    with serial.Serial(str(twin.port), timeout=10) as port:
        for ignored in (SET_LEFT[:-1] + b"\r\n", SET_LEFT[:-2] + b"\n", SET_LEFT[:20] + SET_LEFT, b"?What\n"):
            port.write(ignored + b"?vext\n")
            assert port.readline() == b"#09.14 V\n"
            assert not any(air.states["ris"])
        port.write(SET_LEFT.lower() + b"?Pattern\n")  # The second comes too soon, and is lost.
        assert port.readline() == b"#OK\n"
        assert air.states["ris"] == tuple(LEFT)
        port.write(b"!Reset\n")
        assert port.read(95) == BANNER
        assert not any(air.states["ris"])


def test_the_speed_benchmark_runs():
    script = ROOT / "benchmarks" / "ris_speed.py"
    result = subprocess.run([sys.executable, script, "--updates", "5"], capture_output=True, text=True)
    assert "of wire time" in result.stdout, result.stderr
