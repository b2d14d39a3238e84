"""`hil safe`: mutes what it can, and says of each device what is known."""

import asyncio
from typing import NamedTuple

from hil.bench.building import build_device
from hil.config.bench_file import BenchFile, BenchSource, read_bench_file
from hil.config.node import ConfigNode
from hil.drivers import DeviceFault, DeviceUnusable
from hil.errors import BadInput, describe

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
    node = read_bench_file(source)
    names = list(node.read(BenchFile).devices)
    outcomes = await asyncio.gather(*(_make_safe(node / "devices" / name) for name in names))
    return dict(zip(names, outcomes, strict=True))


async def _make_safe(node: ConfigNode) -> Safety:
    try:
        device, entry, _ = build_device(node)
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
