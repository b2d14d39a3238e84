"""Where a step's UEs were, and what each received there. The route map and the live page share this."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

_POWER_UNITS = ("dBm", "dBFS")
_LARGEST_NUMBER = 1e12


class RecordedPosition(NamedTuple):
    """A UE's latitude and longitude in degrees, and its levels there."""

    ue: str  # Empty on a bench with one.
    lat: float
    lon: float
    rsrp_dbm: float | None
    reward_db: float | None


def number(value: Any) -> float | None:
    """The value if it is a plausible number."""
    return value if type(value) in (int, float) and abs(value) < _LARGEST_NUMBER else None


def fixes(step: Mapping[str, Any]) -> Iterator[RecordedPosition]:
    """Each UE's position in a step. With several UEs the reward belongs to none, so each has only its RSRP."""
    ues = step.get("ues")
    for ue, fields in ues.items() if isinstance(ues, dict) else [("", step)]:
        if isinstance(fields, dict):
            lat, lon = number(fields.get("lat")), number(fields.get("lon"))
            if lat is not None and lon is not None and abs(lat) <= 90 and abs(lon) <= 180:
                yield RecordedPosition(
                    ue, lat, lon, number(fields.get("rsrp_dbm")), number(fields.get("reward_db"))
                )


def shading(has_rsrp: bool, reward_unit: str) -> tuple[str, str]:
    """The field of a `RecordedPosition` that colours a map, and its name on the colour bar."""
    if has_rsrp:  # A Pluto that serves as a UE reports dBFS in that field.
        return "rsrp_dbm", f"RSRP ({reward_unit if reward_unit in _POWER_UNITS else 'dBm'})"
    return "reward_db", f"Reward ({reward_unit})"
