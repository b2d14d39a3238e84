"""Reads a calibration file, and hands each part to the device that it was made for."""

import functools
import hashlib
import json
import operator
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from hil.bench.bench import Bench
from hil.calibration.file import FORMAT_VERSION, ArrayPart, Calibration, Identity
from hil.config.node import ConfigNode
from hil.config.yaml_file import MAX_BYTES, read_yaml
from hil.drivers import Tuned
from hil.drivers.identity import same_unit, serial_of
from hil.drivers.instruments import Correction, PhasedArray, SampleReceiver, SelfCalibrating, Surface
from hil.errors import BadInput
from hil.record.reader import reading

BAND_TOLERANCE = 0.005  # Of the frequency: about 50 MHz at X band.
# Each kind of part, in the order of measuring, with the devices that it is for.
PART_KINDS: dict[str, tuple[type, str]] = {
    "drivers": (SelfCalibrating, "a driver that calibrates itself"),
    "array": (PhasedArray, "a Phaser or another array"),
    "surface": (Surface, "a serial surface or another real one"),
    "power": (SampleReceiver, "a radio that measures"),
}
_AGAIN = "run 'hil calibrate' again"


@dataclass(frozen=True)
class CalibrationFile:
    """A file that has been read. `node` locates its keys for messages."""

    path: Path
    sha256: str
    content: Calibration
    node: ConfigNode


def read_calibration(path: Path) -> CalibrationFile:
    """Raises `BadInput`, which names the file, the line and the key."""
    if path.suffix.lower() == ".pkl":
        raise BadInput(f"{path}: convert ADI's files first, with 'hil calibrate --import-adi'")
    try:
        node = ConfigNode(read_yaml(path), str(path))  # JSON is YAML, and this reader knows each key's line.
    except BadInput as error:
        raise _json_error(path) or error from None
    version = node / "format_version"
    if isinstance(version.value, int) and version.value != FORMAT_VERSION:
        raise version.error(f"this version of hil reads format {FORMAT_VERSION} only")
    content = node.read(Calibration)
    return CalibrationFile(path, hashlib.sha256(path.read_bytes()).hexdigest(), content, node)


def _json_error(path: Path) -> BadInput | None:
    """The YAML reader meets a slip in JSON, such as a comment, lines later and in words that mislead."""
    try:
        readable = path.is_file() and path.stat().st_size <= MAX_BYTES
        if not readable or isinstance(json.loads(path.read_bytes()), dict):
            return None
    except json.JSONDecodeError as slip:
        rest = slip.doc[slip.pos :].partition("\n")[0].strip()
        cause = f"{slip.msg.lower().removesuffix(' at')} at {repr(rest[:40]) if rest else 'the end'}"
        return BadInput(
            f"{path}:{slip.lineno}: not valid JSON: {cause if slip.doc.strip() else 'it is empty'}"
        )
    except (OSError, ValueError, RecursionError):
        return None
    return BadInput(f'{path}: expected one JSON object, such as {{"format_version": 1, ...}}')


def has_own_source(bench: Bench, receiver: SampleReceiver) -> bool:
    """If so, the signal is at the frequency that the bench states, and is not searched for."""
    return not receiver.signal.is_tone or bool(bench.transmitters)


def devices_for(bench: Bench, kind: str) -> list[str]:
    """The names of the devices that can take one kind of part."""
    names = [bench.meter_name] if kind == "power" else bench.devices
    return [name for name in names if isinstance(bench.devices[name], PART_KINDS[kind][0])]


def identify(bench: Bench, name: str) -> Identity:
    """A device that is not yet connected or corrected. A driver's file goes without its folder, so it may move."""
    device, driver = bench.devices[name], Path(bench.resolved["devices"][name]["driver"]).name
    return Identity(
        name=name, driver=driver, frequency_hz=device.frequency_hz if isinstance(device, Tuned) else None
    )


class BenchCalibration:
    """Matches each part of a file to its device, or raises `BadInput`. No device changes until `apply`."""

    def __init__(self, file: CalibrationFile, bench: Bench) -> None:
        self.file, self._bench = file, bench
        content, devices, meter = file.content, bench.devices, bench.meter_name
        self.names = {keys: self._match(keys, part.device) for keys, part in content.parts().items()}
        self.corrections: dict[str, Correction] = {}  # By the receiver's name.
        self._driver_values = {
            name: (file.node / "drivers" / name / "values").read(devices[name].Calibration)
            for name in content.drivers or ()
        }
        if name := self.names.get(("array",)):
            self.corrections[name] = self._array_correction(name, devices[name])
        if power := content.power:
            gain = devices[meter].rx_gain
            if power.rx_gain_db is not None and not gain.lowest_db <= power.rx_gain_db <= gain.highest_db:
                message = f"the gain of '{meter}' is {gain.lowest_db} to {gain.highest_db} dB"
                raise (file.node / "power" / "rx_gain_db").error(message)
            self.corrections[meter] = replace(
                self.corrections.get(meter, Correction()),
                dbm_offset_db=power.dbm_offset_db,
                offset_rx_gain_db=power.rx_gain_db,
            )
        if content.surface and content.surface.states is not None:
            levels = len(devices[self.names["surface",]].states)
            if len(content.surface.states) != levels:
                raise (file.node / "surface" / "states").error(
                    f"it must hold {levels} states for this surface"
                )

    def apply(self) -> None:
        """Hand each part to its device, ahead of `control`, and have the bench record the file."""
        bench, file = self._bench, self.file
        bench.calibration = {"state": "calibrated", "file": str(file.path), "sha256": file.sha256}
        self.apply_driver_parts()
        for name, correction in self.corrections.items():
            with file.node.locate_errors():
                bench.devices[name].calibrate(correction)
        if (surface := file.content.surface) and surface.states is not None:
            with (file.node / "surface" / "states").locate_errors():
                bench.devices[self.names["surface",]].calibrate(surface.reflections())

    def apply_driver_parts(self) -> None:
        """Hand back only what the drivers measured themselves. The bench checks serial numbers as it connects."""
        self._bench.check_identities = self.check_identities
        for name, values in self._driver_values.items():
            with (self.file.node / "drivers" / name / "values").locate_errors():
                self._bench.devices[name].apply_calibration(values)

    def check_identities(self, identities: Mapping[str, Mapping[str, Any]]) -> None:
        """Raise `BadInput` if a connected device is not the unit that its part was made for."""
        for keys, part in self.file.content.parts().items():
            name, made_for = self.names[keys], part.device.serial
            found = serial_of(identities[name])
            if made_for and found and not same_unit(found, made_for):
                raise (self._node(keys) / "device" / "serial").error(
                    f"it was made for another device, {made_for}, and '{name}' is {found}; {_AGAIN}"
                )

    def _node(self, keys: tuple[str, ...]) -> ConfigNode:
        return functools.reduce(operator.truediv, keys, self.file.node)

    def _match(self, keys: tuple[str, ...], made_for: Identity) -> str:
        node, (kind, *named) = self._node(keys), keys
        names = [name for name in devices_for(self._bench, kind) if not named or name in named]
        if not names:
            node = node if node.value is not None else self.file.node / "phase_deg"
            raise node.error(
                f"this is for {PART_KINDS[kind][1]}, and the bench has none{' of this name' * len(named)}"
            )
        if len(names) > 1 and made_for.name not in names:
            raise (node / "device" / "name").error(f"say which device this is for: {' or '.join(names)}")
        name = made_for.name if made_for.name and made_for.name in names else names[0]
        found = identify(self._bench, name)
        if made_for.driver and Path(made_for.driver).name.lower() != str(found.driver).lower():
            raise (node / "device" / "driver").error(
                f"it was made for another device, a {made_for.driver}, and '{name}' is a {found.driver}; {_AGAIN}"
            )
        if found.frequency_hz:
            self._check_band(name, found.frequency_hz, self.file.content.frequency_hz, made_for.frequency_hz)
        return name

    def _array_correction(self, name: str, array: PhasedArray) -> Correction:
        content, node, layout = self.file.content, self.file.node, array.layout
        part, (low_hz, high_hz) = content.array or ArrayPart(), array.band_hz
        for at, values in ((node / "gain", content.gain), (node / "array" / "gain_curves", part.gain_curves)):
            if values is not None and len(values) != layout.elements:
                raise at.error(
                    f"'{name}' needs {layout.elements}, one for each element; there are {len(values)}"
                )
        if any(max(curve)[0] > layout.full_gain_code for curve in part.gain_curves or ()):
            raise (node / "array" / "gain_curves").error(f"a gain code is 0 to {layout.full_gain_code}")
        # A frequency that the user has changed since is where the source is now.
        unmoved = part.device.frequency_hz in (None, array.frequency_hz)
        source_hz = part.source_hz if unmoved and not has_own_source(self._bench, array) else None
        if source_hz and not low_hz <= source_hz <= high_hz:
            band = f"{low_hz / 1e9:g} to {high_hz / 1e9:g} GHz"
            raise (node / "array" / "source_hz").error(
                f"this radio works from {band}, not at {source_hz / 1e9:g}"
            )
        self._check_band(name, source_hz or array.frequency_hz, content.frequency_hz)
        return replace(content.array_correction(layout), source_hz=source_hz)

    def _check_band(self, name: str, frequency_hz: float, *fitting_hz: float | None) -> None:
        known_hz = [hz for hz in fitting_hz if hz]
        if known_hz and all(abs(frequency_hz / hz - 1) > BAND_TOLERANCE for hz in known_hz):
            raise (self.file.node / "frequency_hz").error(
                f"it was made for another band, at {known_hz[0] / 1e9:g} GHz, "
                f"and '{name}' works at {frequency_hz / 1e9:g} GHz; {_AGAIN}"
            )


def load_calibration(node: ConfigNode, path: Path, bench: Bench) -> BenchCalibration:
    """Read the file that the bench at `node` names, and match it to the devices. Raises `BadInput`."""
    with reading(path):
        if not path.is_file():
            raise (node / "calibration").error(f"there is no file {path}; run 'hil calibrate'")
    return BenchCalibration(read_calibration(path), bench)
