"""Refuses a bench, or a planted fault, that the twins would serve without modelling it.

Their world holds one source, one receiver, one surface between the two and one stage under the receiver.
"""

from collections.abc import Mapping
from typing import Any

from hil.config.node import ConfigNode
from hil.sims.twins.radio.phaser import SPACING_M

RADIOS = ("phaser", "pluto")
SURFACES = ("open-source-ris", "serial-ris")
_TWINNED = (*RADIOS, *SURFACES, "grbl", "ue")
_OF_A_PHASER = {"unlabelled", "single_receiver", "swapped_cables", "mirrored", "gain_exponent", "memory_lags"}
_OF_THE_EXTERNAL_TONE = {
    "source_on",
    "source_hz",
    "drift_hz_per_s",
    "line_width_hz",
    "sideband_share",
    "sideband_db",
}
_OF_ANY_RADIO = {"clock_ppm", "clock_drift_ppm", "drift_period_s", "stock_range", "used", "lo_settle_s"}

Entries = Mapping[str, Mapping[str, Any]]


def refuse_unmodelled_devices(node: ConfigNode, entries: Entries, controls: list[str], meter: str) -> None:
    """`entries` are the devices' settings, with every default written out."""
    holders: dict[str, str] = {}
    for name, entry in entries.items():
        driver, at = entry["driver"], node / "devices" / name
        if driver not in _TWINNED:
            raise (at / "driver").error(f"'{driver}' has no twin; these do: {', '.join(_TWINNED)}")
        roles = {
            "surface": driver in SURFACES,
            "stage": driver == "grbl",
            "transmitter": entry.get("transmit"),
            "receiving Phaser": driver == "phaser" and (name == meter or not entry["transmit"]),
        }
        for role in filter(roles.get, roles):
            if holders.setdefault(role, name) != name:
                raise at.error(f"the twins model one {role}, and '{holders[role]}' is one already")
        if driver == "phaser" and name in controls and name != meter:
            raise (node / "control" / name).error(
                f"the beam of '{name}' would change nothing that '{meter}' measures: a Phaser's array only "
                f"receives, and it transmits from OUT2. The twins need 'measure: {name}'"
            )
        if driver == "phaser" and abs(entry["spacing_mm"] / 1e3 - SPACING_M) > 1e-9:
            raise (at / "spacing_mm").error(f"the twin's elements are {SPACING_M * 1e3:g} mm apart")
        if entry.get("transmit") and entries[meter]["driver"] == "ue":
            raise (at / "transmit").error(
                f"the twin of '{meter}' is a modem, which hears a base station and not '{name}'"
            )


def refuse_idle_quirks(node: ConfigNode, name: str, changed: set[str], entries: Entries, meter: str) -> None:
    """`changed` are the settings of a radio's twin that were moved from their defaults."""
    transmitter = next((other for other, entry in entries.items() if entry.get("transmit")), None)
    for key in sorted(changed - _OF_ANY_RADIO):
        if key in _OF_A_PHASER and entries[name]["driver"] != "phaser":
            cause = f"only a Phaser has it, and '{name}' is a Pluto"
        elif key in _OF_THE_EXTERNAL_TONE and transmitter:
            cause = f"it belongs to the external tone, and this bench's source is '{transmitter}'"
        elif name != meter and key not in _OF_A_PHASER:
            cause = f"it acts on what '{name}' receives, and the bench measures with '{meter}'"
        else:
            continue
        raise (node / key).error(f"this would have no effect: {cause}")
