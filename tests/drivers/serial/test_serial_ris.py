from types import SimpleNamespace

import numpy as np
import pytest
import serial
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from hil.drivers import DeviceFault, SettingError
from hil.drivers.serial.frames import CHECKSUMS, FrameCodec, WireFormat
from hil.drivers.serial.ris import SerialRis
from hil.sims.twins.faults import FAULT_KINDS
from hil.sims.twins.serial.ris import SerialRisTwin
from support.serial_bench import build, empty_air, identity_of, play, run_connected, scripted_board, until

PANEL = {"rows": 2, "columns": 3, "bits": 2}
BOARD = {**PANEL, "pitch_mm": 25, "frequency_hz": 5.8e9}
LEVELS = np.array([0, 1, 2, 3, 3, 1])
TEXT = {"command": "SET {cells}", "read_back": {"query": "GET", "reply": "IS {cells}"}, "banner": "READY"}
BINARY = {
    "framing": "binary",
    "command": "AA 55 {from} 01 {cells} {checksum}",
    "checksum": "crc16-modbus",
    "ack": "06",
    "nak": "15",
}


@pytest.mark.parametrize(
    ("kind", "check"),
    {"sum8": "dd", "xor8": "31", "crc8": "f4", "crc16-ccitt": "29b1", "crc16-modbus": "374b"}.items(),
)
def test_checksums_give_the_catalogues_check_values(kind, check):
    assert CHECKSUMS[kind](b"123456789").hex() == check


@pytest.mark.parametrize(
    ("wire", "frame"),
    [
        ({}, b"1BD0\n"),
        ({"bit_order": "lsb-first", "line_ending": "CRLF"}, b"E407\r\n"),
        ({"encoding": "decimal", "separator": ",", "command": "SET {cells};"}, b"SET 0,1,2,3,3,1;\n"),
        ({"encoding": "bits", "command": "P{cells}", "line_ending": "none"}, b"P000110111101"),
        ({"encoding": "bits", "separator": " "}, b"00 01 10 11 11 01\n"),
        ({"encoding": "decimal", "order": "columns"}, b"031321\n"),
        ({"encoding": "decimal", "serpentine": True}, b"012133\n"),
        ({"encoding": "decimal", "first_cell": "bottom-left"}, b"331012\n"),
        (
            {"encoding": "decimal", "first_cell": "top-right", "order": "columns", "serpentine": True},
            b"213103\n",
        ),
        ({"command": "${from}P{cells}{to}*{checksum}", "checksum": "xor8"}, b"$P1BD0*57\n"),
        (
            {
                "framing": "binary",
                "command": "0xAA, 0x55 {cells} {checksum} 0d",
                "checksum": "sum8",
                "ack": "06",
            },
            b"\xaa\x55\x1b\xd0\xeb\x0d",
        ),
        ({"framing": "binary", "encoding": "bytes", "ack": False}, b"\0\1\2\3\3\1"),
    ],
)
def test_frames_are_these_bytes(wire, frame):
    assert FrameCodec(WireFormat(**PANEL, **wire)).command(LEVELS) == frame


@st.composite
def boards(draw):
    text = draw(st.booleans())
    encoding = draw(st.sampled_from(["hex", "decimal", "bits"] if text else ["packed", "bytes"]))
    checksum = draw(st.sampled_from(list(CHECKSUMS)))
    tail = "" if checksum == "none" else "{checksum}"
    return {
        **BOARD,
        "rows": draw(st.integers(1, 5)),
        "columns": draw(st.integers(2, 5)),
        "bits": draw(st.integers(1, 4)),
        "order": draw(st.sampled_from(["rows", "columns"])),
        "first_cell": draw(st.sampled_from(["top-left", "top-right", "bottom-left", "bottom-right"])),
        "serpentine": draw(st.booleans()),
        "framing": "text" if text else "binary",
        "encoding": encoding,
        "separator": ";" if encoding in ("decimal", "bits") else "",
        "bit_order": draw(st.sampled_from(["msb-first", "lsb-first"])),
        "line_ending": draw(st.sampled_from(["lf", "cr", "crlf", "none"])),
        "command": draw(st.sampled_from(["A5 {cells}", "A5 {from} 01 {cells} 02 {to} 03 "])) + tail,
        "checksum": checksum,
        "ack": "06",
        "read_back": {"query": "3F", "reply": "5A {cells}" + tail},
    }


@settings(max_examples=25)
@given(boards(), st.integers(0, 2**32))
def test_any_format_reaches_the_right_cells(board, seed):
    air = empty_air()
    levels = np.random.default_rng(seed).integers(2 ** board["bits"], size=board["rows"] * board["columns"])
    with SerialRisTwin(air, "ris", board) as twin:
        device = build(SerialRis, twin.bench_entry(), "cells", timeout_s=5)
        assert run_connected(device, lambda: play(device, levels, lambda: air.states["ris"])) == tuple(levels)


@given(boards(), st.binary(max_size=40))
def test_noise_is_not_a_read_back(board, noise):
    codec = FrameCodec(SerialRis.Settings(port="nowhere", **board))
    assert not codec.reply_matches(noise, np.ones(board["rows"] * board["columns"], dtype=int))


@pytest.mark.parametrize(
    ("change", "key", "cause"),
    [
        ({"command": "SET"}, "command", "place of the pattern"),
        ({"command": "{cell}"}, "command", "did you mean '{cells}'"),
        ({"command": r"{cells}\n"}, "command", "line_ending adds it"),
        ({"command": "{checksum}{cells}"}, "command", "in the order"),
        ({"checksum": "crc8"}, "checksum", "needs both"),
        ({"framing": "binary"}, "ack", "hex bytes"),
        ({"encoding": "bytes"}, "encoding", "text framing takes"),
        ({"encoding": "decimal", "bits": 4}, "encoding", "need a separator"),
        ({"separator": ","}, "separator", "only the encodings"),
        ({"states": [0, 180]}, "states", "4 levels but 2 states"),
        ({"band_hz": [3.3e9, 3.8e9]}, "frequency_hz", "3.3 to 3.8 GHz"),
        ({"line_ending": "none", "ack": "K", "nak": "KO"}, "nak", "would pass for it"),
        ({"rows": 10**6}, "rows", "at most"),
    ],
)
def test_an_impossible_board_is_refused_at_its_key(change, key, cause):
    with pytest.raises(SettingError, match=cause) as refusal:
        build(SerialRis, {**BOARD, "port": "nowhere"}, **change)
    assert refusal.value.key == key


def test_an_unquoted_byte_is_refused():
    with pytest.raises(ValidationError, match="in quotes"):
        build(SerialRis, {**BOARD, **BINARY, "port": "nowhere"}, nak=0x15)


def test_states_are_even_phases_unless_given():
    entry = {**BOARD, "port": "nowhere"}
    assert build(SerialRis, entry).states == pytest.approx([1, 1j, -1, -1j])
    given_states = build(SerialRis, entry, bits=1, states=[90, {"phase_deg": 180, "gain_db": -20}]).states
    assert given_states == pytest.approx([1j, -0.1])


def test_levels_that_do_not_fit_never_reach_the_wire():
    async def scenario():
        for levels in (LEVELS + 1, LEVELS[:-1], -LEVELS):
            with pytest.raises(ValueError, match="6 levels from 0 to 3"):
                await device.set_levels(levels)

    with scripted_board([(b"\nGET\n", b"IS 0000\r\n")]) as port:
        device = build(SerialRis, {**BOARD, **TEXT, "port": port, "timeout_s": 5})
        run_connected(device, scenario)


def test_without_an_acknowledgement_apply_waits_for_the_read_back():
    async def scenario():
        with pytest.raises(DeviceFault, match="in place of the pattern"):
            await device.set_levels(LEVELS)

    with scripted_board([(b"\nGET\n", b"IS 0000\n"), (b"SET 1BD0\nGET\n", b"IS 0000\n")]) as port:
        device = build(SerialRis, {**BOARD, **TEXT, "port": port, "timeout_s": 5}, ack="none")
        run_connected(device, scenario)


@pytest.mark.parametrize(("wire", "mute"), [({}, True), ({"ack": "OK"}, False), (TEXT, False)])
def test_the_identity_says_when_nothing_is_acknowledged(wire, mute):
    with SerialRisTwin(empty_air(), "ris", {**BOARD, "ack": None, **wire}) as twin:
        identity = identity_of(build(SerialRis, twin.bench_entry(), boot_s=0.1, timeout_s=0.2))
    assert identity == {**PANEL, **({"acknowledges": False} if mute else {})}


@pytest.mark.parametrize(("number", "serial"), [("A50285BI", "A50285BI"), ("0001", None), (None, None)])
def test_the_serial_is_the_usb_adapters_where_that_tells_units_apart(monkeypatch, number, serial):
    with SerialRisTwin(empty_air(), "ris", {**BOARD, **TEXT}) as twin:
        adapters = [("/dev/ttyUSB9", "OTHER"), (str(twin.port.resolve()), number)]
        listed = [SimpleNamespace(device=device, serial_number=told) for device, told in adapters]
        monkeypatch.setattr("serial.tools.list_ports.comports", lambda: listed)
        assert identity_of(build(SerialRis, twin.bench_entry())).get("serial") == serial


@pytest.mark.parametrize("wire", [TEXT, {"ack": "OK"}], ids=["read-back", "ack"])
def test_a_board_that_restarts_at_opening_and_echoes_loses_no_tti(wire):
    air = empty_air()

    async def scenario():
        for levels in (LEVELS, LEVELS[::-1], LEVELS[::-1]):
            assert await play(device, levels, lambda: air.states["ris"]) == tuple(levels)

    with SerialRisTwin(air, "ris", {**BOARD, **wire}, open_s=0.2, echo=True) as twin:
        run_connected(device := build(SerialRis, twin.bench_entry(), "cells"), scenario)


def test_the_twin_keeps_an_arduinos_habits():
    air = empty_air()
    with SerialRisTwin(air, "ris", {**BOARD, **TEXT}, open_s=0.1) as twin:
        for _ in range(2):
            with serial.Serial(str(twin.port), timeout=10) as port:
                assert port.readline() == b"\x00\xf8\xffREADY\r\n"
                assert not any(air.states["ris"])
                port.write(b"SET 1BD0\n")
                assert port.readline() == b"OK\r\n"
                assert air.states["ris"] == tuple(LEVELS)


def test_a_mute_board_is_still_set():
    air = empty_air()

    async def scenario():
        await device.apply(LEVELS)
        await until(lambda: air.states["ris"] == tuple(LEVELS))

    with SerialRisTwin(air, "ris", {**BOARD, "ack": None}) as twin:
        device = build(SerialRis, twin.bench_entry(), "cells", boot_s=0.5)
        run_connected(device, scenario)


@pytest.mark.parametrize("wire", [TEXT, BINARY], ids=["read-back", "checksum"])
def test_no_fault_credits_the_wrong_pattern(wire):
    air, patterns = empty_air(), np.random.default_rng(2)

    async def scenario():
        for kind in FAULT_KINDS:
            twin.faults.inject(kind)
            faults = 0
            while True:
                arm = patterns.integers(4, size=6)
                if seen := await play(device, arm, lambda: air.states["ris"]):
                    break
                faults += 1
            assert faults and seen == tuple(arm), kind

    with SerialRisTwin(air, "ris", {**BOARD, **wire}, boot_s=0.02) as twin:
        twin.faults.late_s = 0.2
        device = build(SerialRis, twin.bench_entry(), "cells", timeout_s=0.1)
        run_connected(device, scenario)
