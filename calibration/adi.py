"""Imports the pickle files that ADI's Phaser examples write. Nothing in them is ever run."""

import io
import pickle
import pickletools
import struct
from pathlib import Path
from typing import Any

import numpy as np

from hil.calibration.file import FORMAT_VERSION, ArrayPart, Calibration, receiver_gains, rounded
from hil.drivers import SettingError
from hil.drivers.arms import Floats
from hil.drivers.instruments import PhasedArray

MAX_BYTES = 4096
PHASE_FILE, GAIN_FILE = "phase_cal_val.pkl", "gain_cal_val.pkl"
CHANNEL_FILE, SOURCE_FILE = "channel_cal_val.pkl", "hb100_freq_val.pkl"

# All that protocols 3 to 5 need for a list of numbers. Others could make the unpickler allocate without bound.
_OPCODES = (
    "PROTO FRAME STOP MARK MEMOIZE BINPUT BINGET GLOBAL STACK_GLOBAL REDUCE BUILD "
    "EMPTY_LIST APPEND APPENDS TUPLE TUPLE1 TUPLE2 TUPLE3 NONE NEWTRUE NEWFALSE "
    "BINFLOAT BININT BININT1 BININT2 LONG1 BINUNICODE SHORT_BINUNICODE SHORT_BINBYTES"
)


class _NumberType:
    """Stands in for `numpy.dtype`, so that NumPy parses nothing of the file."""

    def __init__(self, name: str, *_: object) -> None:
        self._code = {"f8": "d", "f4": "f", "i8": "q", "i4": "i"}[name if isinstance(name, str) else ""]

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self._code = (">" if state[1] == ">" else "<") + self._code

    def unpack(self, content: bytes) -> float:
        return float(struct.unpack(self._code, content)[0])


class _NumbersOnly(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("numpy", "dtype"):
            return _NumberType
        if module in ("numpy.core.multiarray", "numpy._core.multiarray") and name == "scalar":
            return _NumberType.unpack
        raise SettingError(f"it names {f'{module}.{name}'[:80]!r}, and only plain numbers are imported")


def import_adi(folder: Path, array: PhasedArray) -> Calibration:
    """Raises `SettingError`, which names the file. The channel and frequency files may be missing."""
    phase_deg = _numbers(folder / PHASE_FILE, array.layout.elements, -360, 360)
    gain = _numbers(folder / GAIN_FILE, array.layout.elements, 0.001, 1.001)
    missing = [name for name in (CHANNEL_FILE, SOURCE_FILE) if not (folder / name).exists()]
    channel_db = np.zeros(2) if CHANNEL_FILE in missing else _numbers(folder / CHANNEL_FILE, 2, -30, 30)
    source_hz = (
        None if SOURCE_FILE in missing else float(_numbers(folder / SOURCE_FILE, 1, *array.band_hz)[0])
    )
    # ADI's code drops the fraction, and measures the gains with what is left.
    first_db, second_db = np.floor(channel_db).tolist()
    gain = gain * receiver_gains((first_db, second_db), array.layout)
    remarks = (
        "Imported from ADI's files: not measured, and tied to no device.",
        *(f"There was no {name}." for name in missing),
    )
    return Calibration(
        format_version=FORMAT_VERSION,
        frequency_hz=source_hz,
        phase_deg=rounded(phase_deg, 4),
        gain=rounded(gain / gain.max(), 6),
        array=ArrayPart(source_hz=source_hz, receiver_db=(first_db, second_db), remarks=remarks),
    )


def _numbers(file: Path, count: int, least: float, most: float) -> Floats:
    try:
        with file.open("rb") as stream:
            content = _unpickle(stream.read(MAX_BYTES + 1))
    except OSError as error:
        raise SettingError(f"{file}: {error.strerror}") from None
    except SettingError as error:
        raise SettingError(f"{file}: {error}") from None
    except Exception:  # A damaged pickle can raise nearly anything.
        raise SettingError(f"{file}: it is damaged, or is no pickle of plain numbers") from None
    values = content if isinstance(content, list | tuple) else [content]
    if len(values) != count or not all(type(value) in (int, float) for value in values):
        raise SettingError(f"{file}: expected {count} number{'s' * (count > 1)}")
    for index, value in enumerate(values, start=1):
        if not least <= value <= most:
            raise SettingError(f"{file}: number {index} is {value!s:.24}, outside {least:g} to {most:g}")
    return np.array(values, float)


def _unpickle(content: bytes) -> Any:
    if len(content) > MAX_BYTES:
        raise SettingError(f"larger than the limit of {MAX_BYTES:,} bytes")
    for opcode, argument, _ in pickletools.genops(content):
        if opcode.name not in _OPCODES.split() or (opcode.name == "FRAME" and (argument or 0) > MAX_BYTES):
            raise pickle.UnpicklingError
    return _NumbersOnly(io.BytesIO(content)).load()
