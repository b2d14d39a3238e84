"""IIO devices as a kernel shows them: attributes that hold text, and the XML that lists them."""

import errno
import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple
from xml.etree import ElementTree

DTD = (
    "<!DOCTYPE context [<!ELEMENT context (device | context-attribute)*>"
    "<!ATTLIST context name CDATA #REQUIRED description CDATA #IMPLIED>"
    "<!ELEMENT context-attribute EMPTY><!ATTLIST context-attribute name CDATA #REQUIRED value CDATA #REQUIRED>"
    "<!ELEMENT device (channel | attribute | debug-attribute)*>"
    "<!ATTLIST device id CDATA #REQUIRED name CDATA #IMPLIED label CDATA #IMPLIED>"
    "<!ELEMENT channel (scan-element?, attribute*)>"
    "<!ATTLIST channel id CDATA #REQUIRED type (input|output) #REQUIRED name CDATA #IMPLIED>"
    "<!ELEMENT scan-element EMPTY><!ATTLIST scan-element index CDATA #REQUIRED format CDATA #REQUIRED>"
    "<!ELEMENT attribute EMPTY><!ATTLIST attribute name CDATA #REQUIRED filename CDATA #IMPLIED>"
    "<!ELEMENT debug-attribute EMPTY><!ATTLIST debug-attribute name CDATA #REQUIRED>]>"
)


def refusal(code: int = errno.EINVAL) -> OSError:
    """The error to raise, which the server sends as a negative errno."""
    return OSError(code, errno.errorcode[code])


def number(text: str, low: float, high: float) -> float:
    """Read a number within these limits. Like the kernel, it refuses all but fixed-point text."""
    if not re.fullmatch(r"[-+]?[0-9]{1,19}(\.[0-9]*)?", text) or not low <= float(text) <= high:
        raise refusal()
    return float(text)


class Scan(NamedTuple):
    """The channels that can be streamed."""

    direction: str
    channels: int
    format: str


class SysfsDevice:
    """An IIO device. An attribute's key is as on the wire: `name`, `DEBUG name` or `INPUT|OUTPUT channel name`."""

    scan: Scan | None = None

    def __init__(self, name: str, defaults: Mapping[str, str], label: str = "") -> None:
        self.name, self.label = name, label
        self.channel_names: dict[str, str] = {}
        self._defaults = dict(defaults)
        self.restart()

    def restart(self) -> None:
        """Go back to the state at power-on."""
        self.values = dict(self._defaults)
        self.is_open = False  # Its buffer.

    def value(self, key: str) -> float:
        """The number with which an attribute starts."""
        return float(self.values[key].split()[0])

    def read(self, key: str) -> str:
        """An attribute's text."""
        if key not in self.values:
            raise refusal(errno.ENOENT)
        return self.values[key]

    def write(self, key: str, text: str) -> None:
        """Set an attribute, as the host does."""
        self.read(key)
        self.store(key, text.strip())

    def store(self, key: str, text: str) -> None:
        """Write an attribute that exists. One that starts as a number takes only numbers."""
        if self._defaults[key].isdigit() and not key.startswith("DEBUG"):
            number(text, -1e12, 1e12)
        self.values[key] = text

    def store_all(self, name: str, value: int) -> None:
        """Write one setting that every attribute of this name shows."""
        self.values |= {key: str(value) for key in self.values if key.endswith(name)}

    def set_blocks(self, count: int) -> None:
        """Choose how many blocks the kernel queues in the next buffer."""
        raise refusal(errno.ENODEV)

    def open(self, samples: int, channels: list[int], cyclic: bool) -> None:
        """Open its one buffer, on these channels of its `scan`."""
        if not self.scan or self.is_open:
            raise refusal(errno.EBUSY if self.scan else errno.ENODEV)
        if not samples or not channels or channels[-1] >= self.scan.channels:
            raise refusal()
        self._start(samples, channels, cyclic)
        self.is_open = True

    def read_buffer(self) -> bytes:
        """The oldest block of the open buffer."""
        raise refusal()

    def write_buffer(self, data: bytes) -> None:
        """Fill the open buffer."""
        raise refusal()

    def _start(self, samples: int, channels: list[int], cyclic: bool) -> None:
        """Set up a buffer that has passed the checks in `open`."""


def attributes(prefixes: Iterable[str], **defaults: object) -> dict[str, str]:
    """The same attributes under each prefix, by key."""
    return {f"{prefix} {name}".strip(): str(value) for prefix in prefixes for name, value in defaults.items()}


def describe(devices: Mapping[str, SysfsDevice], facts: Mapping[str, str]) -> bytes:
    """The XML of a context with these devices, by id, and `facts` as its own attributes."""
    context = ElementTree.Element("context", name="local", description="a twin, not a board")
    for name, value in facts.items():
        ElementTree.SubElement(context, "context-attribute", name=name, value=value)
    for device_id, device in devices.items():
        labelled = {"label": device.label} if device.label else {}
        _fill(ElementTree.SubElement(context, "device", labelled, id=device_id, name=device.name), device)
    return f'<?xml version="1.0" encoding="utf-8"?>{DTD}'.encode() + ElementTree.tostring(context)


def _fill(node: ElementTree.Element, device: SysfsDevice) -> None:
    channels: dict[tuple[str, ...], ElementTree.Element] = {}

    def channel(direction: str, name: str) -> ElementTree.Element:
        if (direction, name) not in channels:
            alias = {"name": device.channel_names[name]} if name in device.channel_names else {}
            channels[direction, name] = ElementTree.SubElement(
                node, "channel", alias, id=name, type=direction.lower()
            )
        return channels[direction, name]

    if scan := device.scan:
        for index in range(scan.channels):
            element = channel(scan.direction, f"voltage{index}")
            ElementTree.SubElement(element, "scan-element", index=str(index), format=scan.format)
    for key in device.values:
        *owner, name = key.split()
        parent = channel(*owner) if len(owner) == 2 else node
        ElementTree.SubElement(parent, "debug-attribute" if owner == ["DEBUG"] else "attribute", name=name)
