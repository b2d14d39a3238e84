"""The `connection` check of `hil doctor` for a board on a port: unplugged, silent, or another board."""

import contextlib
import re
import time
from pathlib import Path

from hil.drivers.capabilities import Device
from hil.drivers.diagnostics import DeviceChecks
from hil.drivers.errors import DeviceFault, DeviceUnusable
from hil.drivers.serial.link import PortSettings, SerialLink
from hil.drivers.serial.transports import STABLE_NAMES

_FIND_THE_PORT = f"set 'port' to this device's own entry in {STABLE_NAMES}"
# The message and the remedy for each symptom.
_SERIAL_ADVICE = {
    "unreachable": ("wrong port, or unplugged: {fault}", f"plug it in, or {_FIND_THE_PORT}"),
    "unexpected": (
        "wrong port or baud rate: what answers on {port} says {text}",
        f"{_FIND_THE_PORT}, and check 'baud'",
    ),
    "silent": (
        "it is silent: {port} opens, but the device does not answer",
        f"power it and check 'baud'; if another board is on that port, {_FIND_THE_PORT}",
    ),
}
_NETWORK_ADVICE = {
    "unreachable": ("{fault}", "power it, and check the address in 'port'"),
    "unexpected": (
        "wrong address or protocol: what answers on {port} says {text}",
        "check the address in 'port', and the settings that describe the board's messages",
    ),
    "silent": (
        "it is silent: {port} accepts the connection, but the device does not answer",
        "check the address in 'port', and that no other client is connected; "
        "behind a serial-to-network bridge, check the bridge's baud rate",
    ),
}


async def check_port(checks: DeviceChecks, device: Device, settings: PortSettings, banner: bytes) -> None:
    """Explain why the device did not connect. `banner` is part of what it sends when it starts, or empty."""
    if not isinstance(fault := checks.failure, DeviceFault):
        return  # The doctor's general finding says all that is known.
    with contextlib.suppress(DeviceFault):
        await device.close()
    symptom, line = "unreachable", b""
    if fault.status != "link-lost":
        line = await _first_line(settings)
        symptom = "unexpected" if line and not (banner and banner in line) else "silent"
    message, remedy = (_SERIAL_ADVICE if isinstance(settings.port, Path) else _NETWORK_ADVICE)[symptom]
    with checks.checking("connection") as check:
        check.fail(message.format(fault=fault, port=settings.port, text=repr(line[:40])[1:]), remedy)


async def _first_line(settings: PortSettings) -> bytes:
    """What comes back for an empty line, which commands nothing, or unasked from a board that restarts."""
    link = SerialLink(settings)
    try:
        await link.open()
        await link.send(b"\n")
        line = await link.read(re.compile(rb"\S[^\r\n]*").search, time.monotonic() + settings.boot_s)
        return (line or b"").strip()
    except (DeviceFault, DeviceUnusable):
        return b""
    finally:
        await link.close()
