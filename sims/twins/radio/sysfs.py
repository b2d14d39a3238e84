"""IIO devices as a kernel shows them: attributes that hold text, and the XML that lists them."""

import errno
import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple, Protocol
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
    return OSError(code, errno.errorcode[code])


def number(text: str, low: float, high: float) -> float:
    """Fixed-point text alone, as the kernel takes it."""
    if not re.fullmatch(r"[-+]?[0-9]{1,19}(\.[0-9]*)?", text) or not low <= float(text) <= high:
        raise refusal()
    return float(text)


class Buffer(Protocol):
    def read(self, count: int) -> bytes: ...

    def write(self, data: bytes) -> None: ...

    def close(self) -> None: ...


class Scan(NamedTuple):
    """The channels that can be streamed."""

    direction: str
    channels: int
    format: str


class Device:
    """A key is spelled as on the wire: `name`, `DEBUG name`, `INPUT channel name` or `OUTPUT channel name`."""

    scan: Scan | None = None

    def __init__(self, name: str, defaults: Mapping[str, str], label: str = "") -> None:
        self.name = name
        self.label = label
        self.channel_names: dict[str, str] = {}
        self._defaults = dict(defaults)
        self.restart()

    def restart(self) -> None:
        self.values = dict(self._defaults)

    def value(self, key: str) -> float:
        return float(self.values[key].split()[0])

    def read(self, key: str) -> str:
        if key not in self.values:
            raise refusal(errno.ENOENT)
        return self.values[key]

    def write(self, key: str, text: str) -> None:
        self.read(key)
        self.store(key, text.strip())

    def store(self, key: str, text: str) -> None:
        """An attribute that starts as a number takes only numbers."""
        if self._defaults[key].isdigit() and not key.startswith("DEBUG"):
            number(text, -1e12, 1e12)
        self.values[key] = text

    def set_blocks(self, count: int) -> None:
        raise refusal(errno.ENODEV)

    def open(self, samples: int, channels: list[int], cyclic: bool) -> Buffer:
        raise refusal(errno.ENODEV)


def attributes(prefixes: Iterable[str], **defaults: object) -> dict[str, str]:
    return {f"{prefix} {name}".strip(): str(value) for prefix in prefixes for name, value in defaults.items()}


def describe(devices: Mapping[str, Device], facts: Mapping[str, str]) -> bytes:
    context = ElementTree.Element("context", name="local", description="a twin, not a board")
    for name, value in facts.items():
        ElementTree.SubElement(context, "context-attribute", name=name, value=value)
    for device_id, device in devices.items():
        labelled = {"label": device.label} if device.label else {}
        _fill(ElementTree.SubElement(context, "device", labelled, id=device_id, name=device.name), device)
    return f'<?xml version="1.0" encoding="utf-8"?>{DTD}'.encode() + ElementTree.tostring(context)


def _fill(node: ElementTree.Element, device: Device) -> None:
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
