"""`hil safe`: mutes what it can, and says of each device what is known."""

import asyncio
from typing import NamedTuple

from hil.drivers import DeviceFault, DeviceUnusable
from hil.engine.assembly import construct
from hil.errors import BadInput, describe
from hil.files.bench_file import BenchFile, BenchSource, open_bench
from hil.files.place import Place

# By name, since a user's subclass of one of these may well drive an amplifier.
_PASSIVE = {"open-source-ris", "serial-ris", "grbl", "replay"}
_PASSIVE |= {"sim-array", "sim-surface", "sim-stage", "sim-receiver"}
_UNDECLARED = "its driver has no 'make_safe' method, and does not declare 'can_transmit = False'"


class Safety(NamedTuple):
    """What is known of one device."""

    safe: bool
    text: str


async def make_safe(source: BenchSource) -> dict[str, Safety]:
    """Mute every device that can be muted, whatever is wrong with the others or with the rest of the bench."""
    place = open_bench(source)
    names = list(place.read(BenchFile).devices)
    outcomes = await asyncio.gather(*(_make_safe(place / "devices" / name) for name in names))
    return dict(zip(names, outcomes, strict=True))


async def _make_safe(place: Place) -> Safety:
    try:
        device, entry, _ = construct(place)
        if hasattr(device, "make_safe"):
            await device.make_safe()
            return Safety(True, "muted")
    except (BadInput, DeviceFault, DeviceUnusable) as error:
        return Safety(False, f"not known to be safe: {error}")
    except Exception as error:
        return Safety(False, f"not known to be safe: {describe(error)}")
    if entry["driver"] == "ue":
        return Safety(True, "cannot be made to transmit from here; a UE's own radio is left as it is")
    if entry["driver"] in _PASSIVE or getattr(device, "can_transmit", None) is False:
        return Safety(True, "cannot transmit")
    return Safety(False, f"not known to be safe: {_UNDECLARED}")
