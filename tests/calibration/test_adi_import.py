import os
import pickle

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from hil.bench.building import load_bench
from hil.bench.calibration import read_calibration
from hil.calibrating import calibrate
from hil.calibration.adi import import_adi
from hil.drivers import SettingError
from hil.errors import BadInput
from support.calibrating import phaser_bench

PHASER = load_bench(phaser_bench()).meter
PHASES = [0.0, 16.875, 87.1875, 8.4375, 154.6875, -174.375, 154.6875, -112.5]
GAINS = [0.8, 0.9, 1.0, 0.75, 0.85, 0.95, 0.9, 0.8]


def pickled(values, protocol=4):
    """The first stays a plain number, as in ADI's files."""
    return pickle.dumps([values[0], *map(np.float64, values[1:])], protocol)


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "phase_cal_val.pkl").write_bytes(pickled(PHASES))
    (tmp_path / "gain_cal_val.pkl").write_bytes(pickled(GAINS))
    (tmp_path / "channel_cal_val.pkl").write_bytes(pickled([0, 2.44]))
    (tmp_path / "hb100_freq_val.pkl").write_bytes(pickle.dumps(np.float64(10.493e9), 4))
    return tmp_path


def test_an_import_sets_what_the_stock_code_sets(folder):
    calibrate(phaser_bench(), folder / "cal.json", import_adi=folder)
    correction = read_calibration(folder / "cal.json").content.array_correction(PHASER.layout)
    assert list(correction.phase_deg) == PHASES
    assert correction.gain_codes(PHASER.layout) == pytest.approx(127 * np.array(GAINS), abs=0.501)
    assert correction.receiver_db == (0, 2)
    assert (
        load_bench(phaser_bench() | {"calibration": str(folder / "cal.json")}).meter.frequency_hz == 10.493e9
    )


def test_files_of_numpy_1_and_of_protocol_3(folder):
    old = pickled(PHASES, 3).replace(b"numpy._core", b"numpy.core")
    assert b"numpy.core.multiarray" in old
    (folder / "phase_cal_val.pkl").write_bytes(old)
    assert list(import_adi(folder, PHASER).phase_deg) == PHASES


def test_what_is_missing_is_said(folder):
    (folder / "channel_cal_val.pkl").unlink()
    assert "There was no channel_cal_val.pkl." in import_adi(folder, PHASER).array.remarks
    (folder / "gain_cal_val.pkl").unlink()
    with pytest.raises(BadInput, match=r"gain_cal_val\.pkl: No such file"):
        calibrate(phaser_bench(), folder / "cal.json", import_adi=folder)
    assert not (folder / "cal.json").exists()


def test_code_is_never_run(folder):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(folder / "ran"),)

    (folder / "gain_cal_val.pkl").write_bytes(pickle.dumps(MakesAFolder(), 4))
    with pytest.raises(SettingError, match=r"names '\w+\.mkdir', and only plain numbers"):
        import_adi(folder, PHASER)
    assert not (folder / "ran").exists()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (pickled(GAINS[:7]), "expected 8 numbers"),
        (pickled([*GAINS[:7], np.nan]), "number 8 is nan"),
        (pickle.dumps(["1"] * 8), "expected 8 numbers"),
        (pickled(GAINS)[:-9], "damaged"),
        (pickled([1.0] * 1000), "larger than the limit"),
        (b"\x80\x04Nr\xff\xff\xff\x7f.", "damaged"),  # A memo of two thousand million entries.
    ],
    ids=range(6),
)
def test_a_bad_pickle_is_refused_by_name(folder, content, message):
    (folder / "gain_cal_val.pkl").write_bytes(content)
    with pytest.raises(SettingError, match=rf"gain_cal_val\.pkl: .*{message}"):
        import_adi(folder, PHASER)


@settings(derandomize=True, deadline=None, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.dictionaries(st.integers(0, len(pickled(GAINS)) - 1), st.integers(0, 255), max_size=3))
def test_damage_gives_a_message_or_gains_in_range(folder, damage):
    content = bytes(damage.get(at, byte) for at, byte in enumerate(pickled(GAINS)))
    (folder / "gain_cal_val.pkl").write_bytes(content)
    try:
        assert all(0 < gain <= 1 for gain in import_adi(folder, PHASER).gain)
    except SettingError as error:
        assert "gain_cal_val.pkl" in str(error)
