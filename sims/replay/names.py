"""What the names of columns, arms and files say."""

import re

import numpy as np

from hil.drivers.arms import Floats

ANGLE = {"angle", "angles", "azimuth", "az", "theta", "phi", "θ", "φ", "deg", "degrees", "rad", "°"}
ARM = {
    *("arm", "beam", "sector", "codeword", "codebook", "precoder", "config", "configuration", "pattern"),
    *("arms", "beams", "sectors", "codewords"),
}
LATITUDE = {"lat", "latitude"}
LONGITUDE = {"lon", "lng", "long", "longitude"}
USUALLY_DB = {"snr", "sinr", "rssi", "rsrp"}
DB = {"db", "dbm", "dbfs"}
POWER = {"power", "pwr", "rss", "level", "gain", "value", "reward", *USUALLY_DB, *DB}
FREQUENCY = {"freq", "frequency", "hz", "khz", "mhz", "ghz"}
MEAN = {"mean", "avg", "average"}
SUMMARY = {"total", "sum", "max", "min", *MEAN}
TIME = {"t", "time", "timestamp", "date", "datetime", "seconds", "ms", "tti"}
NEUTRAL = {"index", "idx", "id", "row"}  # They may count moments or arms.
MOMENT = {
    *("sample", "seq", "step", "frame", "moment", "scene", "sweep", "pass", "position", "distance", "pan"),
    *("pos", "loc", "location"),
    *TIME,
    *NEUTRAL,
    *LATITUDE,
    *LONGITUDE,
}

_NUMBER = r"[-+]?\d+(?:[.,]\d+)?(?:[eE][-+]\d+)?"
# A degree sign from a file in another encoding arrives as the replacement character.
_DEGREES = r"(?:°|º|\ufffd|deg)"
_WITH_UNIT = re.compile(rf"({_NUMBER})[\s_(\[]*({_DEGREES}|rad)", re.IGNORECASE)
_A_TIME = re.compile(r"\d:\d\d|\d{4}-\d\d-\d\d|\d[\s_(\[]*([mµμun]?s|sec|min)\b", re.IGNORECASE)
_BESIDE_A_TIME = {"s", "us", "µs", "μs", "ns", "sec", "min", "z", "utc", "am", "pm", "at", *TIME, *POWER}


def words_in(name: str) -> set[str]:
    return set(re.findall(r"[^\W\d_]+|°", re.sub(r"(?<=[a-z]{2})(?=[A-Z][a-z])", " ", name).lower()))


def says(name: str, words: set[str]) -> bool:
    return not words.isdisjoint(words_in(name))


def is_numbered(name: str) -> bool:
    return any(map(str.isdigit, name))


def are_times(names: list[str]) -> bool:
    """Such as `0.5 s`, `10:00:01` or `t3`."""
    return all(
        words_in(name) <= _BESIDE_A_TIME
        and (_A_TIME.search(name) or (says(name, TIME) and is_numbered(name)))
        for name in names
    )


def have_time_units(names: list[str]) -> bool:
    """Unlike `T1`, which may be a transmit beam."""
    return all(map(_A_TIME.search, names))


def form(name: str) -> str:
    """What `beam 1` and `Beam 2` have in common."""
    return re.sub(_NUMBER, "#", name.replace("\N{MINUS SIGN}", "-").lower())


def natural_order(names: list[str]) -> list[int]:
    """Indices that put `b2` before `b10`, and `az-20` before `az-5` and `az0`."""
    first, last = min(names), max(names)
    alike = next((at for at, pair in enumerate(zip(first, last, strict=False)) if pair[0] != pair[1]), 0)
    shared = re.sub(r"((?<![^\W_])-)?[\d.]*$", "", first[:alike])  # A dash after a shared word is no sign.

    def key(at: int) -> list[str | float]:
        parts = re.split(r"((?:(?<![^\W_])[-+])?\d+(?:\.\d+)?)", names[at].removeprefix(shared))
        return [float(part) if position % 2 else part.lower() for position, part in enumerate(parts)]

    return sorted(range(len(names)), key=lambda at: (key(at), names[at]))


def counts_up(numbers: Floats) -> bool:
    return bool(numbers[0] in (0, 1) and np.all(np.diff(numbers) == 1))


def angles_deg(names: list[str], heading: str = "") -> Floats | None:
    """The arms' angles, if their names or the `heading` over those names leave no doubt."""
    names = [name.replace("\N{MINUS SIGN}", "-") for name in names]
    with_unit = [found for name in names if (found := _WITH_UNIT.search(name))]
    if len(with_unit) == len(names):
        if len({tuple(_WITH_UNIT.findall(name)[1:]) for name in names}) > 1:
            return None  # The arms differ in a second angle too.
        texts, unit = [found[1] for found in with_unit], with_unit[0][2]
    elif all(len(re.findall(_NUMBER, name)) == 1 for name in names):
        texts, unit = [re.findall(_NUMBER, name)[0] for name in names], f"{names[0]} {heading}"
    else:
        return None
    numbers = np.array([float(text.replace(",", ".")) for text in texts])
    if says(unit, {"rad"}):
        numbers = np.degrees(numbers)
    elif not re.search(_DEGREES, unit, re.IGNORECASE):
        either_side = numbers.min() < 0 < numbers.max()
        # With no unit, small numbers might be radians, and ones that count up are the arms' numbers.
        if not (either_side or says(unit, ANGLE)) or np.abs(numbers).max() < 7 or counts_up(np.abs(numbers)):
            return None
    return numbers if np.abs(numbers).max() <= 360 and len(set(numbers)) == len(numbers) else None
