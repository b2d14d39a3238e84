"""The twins, as unmodified pyadi-iio and a bare socket see them."""

import contextlib
import socket
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.radios import phaser_twin, pluto_twin


@pytest.fixture(scope="module")
def stock():
    twin = phaser_twin(lo_settle_s=0)
    import adi

    with twin:
        sdr = adi.ad9361(uri=twin.sdr.uri)
        board = adi.CN0566(uri=twin.board.uri, sdr=sdr)
        board.configure("rx")
        board.lo = 10.25e9 + 2.2e9 + 1e6
        sdr.rx_lo, sdr.sample_rate = 2_200_000_000, 30_000_000
        for element in range(8):
            board.set_chan_gain(element, 127)
        yield twin, board, sdr
        sdr.rx_destroy_buffer()


def prepare(sdr, blocks, mode="manual"):
    sdr.rx_destroy_buffer()
    sdr._rxadc.set_kernel_buffers_count(blocks)
    sdr.gain_control_mode_chan0 = sdr.gain_control_mode_chan1 = mode
    sdr.rx_hardwaregain_chan0 = sdr.rx_hardwaregain_chan1 = 6
    sdr.rx()


def level_db(samples):
    return 10 * np.log10(np.var(samples) / 2048**2)


@pytest.mark.parametrize("blocks", [1, 2, 4])
def test_all_blocks_but_one_predate_a_change(stock, blocks):
    _, board, sdr = stock
    board.set_beam_phase_diff(-31)
    prepare(sdr, blocks)
    board.set_beam_phase_diff(59)
    on_beam = [level_db(sum(sdr.rx())) > -15 for _ in range(5)]
    assert on_beam == [False] * (blocks - 1) + [True] * (6 - blocks)


def test_the_spectrum_is_mirrored_and_automatic_gain_flattens_the_beam(stock):
    _, board, sdr = stock
    prepare(sdr, 1, "slow_attack")
    levels_db = []
    for step_deg in (0, 59):
        board.set_beam_phase_diff(step_deg)
        levels_db.append(level_db(sdr.rx()[0]))
    assert levels_db[0] == pytest.approx(levels_db[1], abs=0.2)
    assert np.abs(np.fft.fft(sdr.rx()[0])).argmax() == round(1e6 / 30e6 * 1024)


def test_writes_are_staged_and_the_kernel_mishandles_odd_phases(stock):
    twin, board, _ = stock
    board.set_beam_phase_diff(0)
    board.elements[1].rx_phase, board.elements[6].rx_phase = 359, -10.5
    board.set_all_gain(100)  # It sends the transmit latch.
    assert twin.air.states["array"]["phase_deg"] == [0] * 8
    assert twin.air.states["array"]["gain_code"] == [127] * 8
    board.set_all_gain(127)
    board.latch_rx_settings()
    assert twin.air.states["array"]["phase_deg"] == [357.1875, 0, 0, 0, 0, 351.5625, 0, 0]
    assert board.elements[1].rx_phase == 0
    with pytest.raises(OSError, match="Invalid argument"):
        board.elements[1].rx_phase = 1e-7
    assert board.read_monitor()[0] == 41.5


def test_a_stock_pluto_script_sends_clips_and_leaves_its_tone_on():
    with pluto_twin(frequency_hz=2.4e9, source_on=False) as twin:
        import adi

        sdr = adi.Pluto(twin.sdr.uri)
        sdr.gain_control_mode_chan0, sdr.rx_hardwaregain_chan0, sdr.tx_cyclic_buffer = "manual", 20, True
        sdr.tx(2**14 * np.exp(2j * np.pi * np.arange(1024) * 100 / 1024))
        assert np.abs(np.fft.fft(sdr.rx())).argmax() == 100
        sdr.tx_destroy_buffer()
        sdr.rx_destroy_buffer()
        sdr.dds_single_tone(-3_000_000, 0.9)
        sdr.rx_hardwaregain_chan0 = 60
        samples = sdr.rx()
        assert np.abs(np.fft.fft(samples)).argmax() == 1024 - 100
        assert (samples.real.min(), samples.real.max()) == (-2048, 2047)
        del sdr
        assert twin.transmitting


def converse(server, sent):
    received = b""
    with socket.create_connection(server.server_address, timeout=30) as link, contextlib.suppress(OSError):
        link.sendall(sent)
        link.shutdown(socket.SHUT_WR)
        while chunk := link.recv(1 << 16):
            received += chunk
    return received


def test_replies_to_a_burst_byte_for_byte():
    with pluto_twin() as twin:
        burst = (
            b"BINARY\r\nTIMEOUT 2500\r\nWRITE iio:device0 OUTPUT voltage0 hardwaregain 4\r\n-30\0"
            b"READ iio:device0 OUTPUT voltage0 hardwaregain\r\nREAD iio:device9 x\r\nREADBUF iio:device2 8\r\n"
            b"OPEN iio:device2 2 00000003\r\nREADBUF iio:device2 8\r\n\r\nEXIT\r\nVERSION\r\n"
        )
        assert converse(twin.sdr, burst)[:-8] == b"-22\n0\n4\n14\n-30.000000 dB\0\n-19\n-9\n0\n8\n00000003\n"
        assert converse(twin.sdr, b"WRITE iio:device0 x 99999999\r\n") == b"-22\n"
        assert converse(twin.sdr, b"OPEN iio:device2 999999999 00000003\r\n") == b"-22\n"
        assert converse(twin.sdr, b"A" * 5000 + b"\r\nVERSION\r\n") == b""


def test_nonsense_never_breaks_a_server(monkeypatch):
    with phaser_twin() as twin:
        crashes = []
        for server in twin.servers:
            monkeypatch.setattr(server, "handle_error", lambda *_: crashes.append(sys.exception()))
        keys = [
            f"{name} {key}"
            for one in twin.servers
            for name, device in one.devices.items()
            for key in device.values
        ]
        value = st.sampled_from([b"0", b"1", b"-1", b"", b"nan", b"1e9", b"9" * 400, b"\xb2"]) | st.binary(
            max_size=8
        )
        write = st.builds(
            lambda key, text: b"WRITE %s %d\r\n%s" % (key.encode(), len(text), text),
            st.sampled_from(keys),
            value,
        )
        words = (
            "READ WRITE OPEN READBUF WRITEBUF CLOSE SET BUFFERS_COUNT iio:device1 iio:device2 0 8 -1 0000000f"
        )
        line = st.lists(st.sampled_from(words.split()), max_size=5).map(
            lambda some: " ".join(some).encode() + b"\r\n"
        )

        @given(st.lists(write | line | st.binary(max_size=20), max_size=30))
        def survives(frames):
            for server in twin.servers:
                converse(server, b"".join(frames))
                assert converse(server, b"VERSION\r\n").startswith(b"0.25.")
            assert len(converse(twin.sdr, b"OPEN iio:device2 4 0000000f\r\nREADBUF iio:device2 32\r\n")) == 46

        survives()
    assert not crashes
