"""Reads a calibration file, and hands each part to the device that it was made for."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from hil.bench.bench import Bench
from hil.calibration.file import FORMAT_VERSION, ArrayPart, Calibration, Identity
from hil.config.node import ConfigNode
from hil.config.yaml_file import read_yaml
from hil.drivers import SettingError
from hil.drivers.identity import serial_of
from hil.drivers.radio.correction import Correction
from hil.drivers.radio.phaser import Phaser
from hil.drivers.radio.radio import Radio
from hil.drivers.serial.ris import SerialRis
from hil.drivers.serials import same_unit
from hil.errors import BadInput

BAND_TOLERANCE = 0.005
TAKERS: dict[str, tuple[type, str]] = {
    "array": (Phaser, "a Phaser"),
    "surface": (SerialRis, "a serial surface"),
    "power": (Radio, "a Phaser or Pluto that measures"),
}
_AGAIN = "run 'hil calibrate' again"


@dataclass(frozen=True)
class CalibrationFile:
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
        raise _in_json_terms(path, error) from None
    version = node / "format_version"
    if isinstance(version.value, int) and version.value != FORMAT_VERSION:
        raise version.error(f"this version of hil reads format {FORMAT_VERSION} only")
    content = node.read(Calibration)
    return CalibrationFile(path, hashlib.sha256(path.read_bytes()).hexdigest(), content, node)


def _in_json_terms(path: Path, error: BadInput) -> BadInput:
    """The YAML reader meets a slip in JSON, such as a comment, lines later and in words that mislead."""
    if "not valid YAML" in str(error) or "'key: value'" in str(error):
        try:
            json.loads(path.read_bytes())
        except json.JSONDecodeError as slip:
            rest = slip.doc[slip.pos :].partition("\n")[0].strip()
            cause = f"{slip.msg.lower().removesuffix(' at')} at {repr(rest[:40]) if rest else 'the end'}"
            return BadInput(
                f"{path}:{slip.lineno}: not valid JSON: {cause if slip.doc.strip() else 'it is empty'}"
            )
        except (ValueError, RecursionError):
            return error
        return BadInput(f'{path}: expected one JSON object, such as {{"format_version": 1, ...}}')
    return error


def transmitters(entries: Mapping[str, Any]) -> list[str]:
    return [name for name, entry in entries.items() if entry.get("transmit")]


def has_own_source(radio: Radio, entries: Mapping[str, Any]) -> bool:
    """If so, the signal is at the frequency that the bench states, and is not searched for."""
    return bool(radio.signal.reference or transmitters(entries))


def takers(kind: str, devices: Mapping[str, Any], meter: str) -> list[str]:
    """The names of the devices that can take one kind of part."""
    names = [meter] if kind == "power" else devices
    return [name for name in names if isinstance(devices[name], TAKERS[kind][0])]


class AppliedCalibration:
    """Puts a calibration in force, ahead of the devices' `control`. It touches no hardware."""

    def __init__(
        self, file: CalibrationFile, devices: Mapping[str, Any], entries: Mapping[str, Any], meter: str
    ) -> None:
        self.file = file
        self._names = {
            kind: self._taker(kind, part.device, takers(kind, devices, meter), entries)
            for kind, part in file.content.parts().items()
        }
        content, corrections = file.content, {}
        if name := self._names.get("array"):
            corrections[name] = content.array_correction()
            # A frequency that the user has changed since is where the source is now.
            array = content.array or ArrayPart()
            unmoved = array.device.frequency_hz in (None, entries[name]["frequency_hz"])
            if unmoved and not has_own_source(devices[name], entries):
                corrections[name] = replace(corrections[name], source_hz=array.source_hz)
        if content.power:
            corrections[meter] = replace(
                corrections.get(meter, Correction()),
                dbm_offset_db=content.power.dbm_offset_db,
                offset_rx_gain_db=content.power.rx_gain_db,
            )
        for name, correction in corrections.items():
            self._hand_over(devices[name], correction, file.node / "array" / "source_hz")
        if name := self._names.get("array"):  # Where it will really listen.
            self._check_band(name, devices[name].frequency_hz, content.frequency_hz)
        if content.surface and content.surface.states is not None:
            surface = devices[self._names["surface"]]
            self._hand_over(surface, content.surface.reflections(), file.node / "surface" / "states")

    def mark(self, bench: Bench) -> None:
        bench.calibration = {"state": "calibrated", "file": str(self.file.path), "sha256": self.file.sha256}
        bench.check_identities = self.check_identities

    def check_identities(self, identities: Mapping[str, Mapping[str, Any]]) -> None:
        for kind, part in self.file.content.parts().items():
            name, made_for = self._names[kind], part.device.serial
            found = serial_of(identities[name])
            if made_for and found and not same_unit(found, made_for):
                raise (self.file.node / kind / "device" / "serial").error(
                    f"it was made for another device, {made_for}, and '{name}' is {found}; {_AGAIN}"
                )

    def _taker(self, kind: str, made_for: Identity, names: list[str], entries: Mapping[str, Any]) -> str:
        node = self.file.node / kind
        if not names:
            node = node if node.value is not None else self.file.node / "phase_deg"
            raise node.error(f"this is for {TAKERS[kind][1]}, and the bench has none")
        if len(names) > 1 and made_for.name not in names:
            raise (node / "device" / "name").error(f"say which device this is for: {' or '.join(names)}")
        name = made_for.name if made_for.name and made_for.name in names else names[0]
        driver, frequency_hz = entries[name]["driver"], entries[name]["frequency_hz"]
        if made_for.driver and made_for.driver.lower() != driver.lower():
            raise (node / "device" / "driver").error(
                f"it was made for another device, a {made_for.driver}, and '{name}' is a {driver}; {_AGAIN}"
            )
        self._check_band(name, frequency_hz, self.file.content.frequency_hz, made_for.frequency_hz)
        return name

    def _check_band(self, name: str, frequency_hz: float, *fitting_hz: float | None) -> None:
        known_hz = [hz for hz in fitting_hz if hz]
        if known_hz and all(abs(frequency_hz / hz - 1) > BAND_TOLERANCE for hz in known_hz):
            raise (self.file.node / "frequency_hz").error(
                f"it was made for another band, at {known_hz[0] / 1e9:g} GHz, "
                f"and '{name}' works at {frequency_hz / 1e9:g} GHz; {_AGAIN}"
            )

    @staticmethod
    def _hand_over(device: Any, correction: object, node: ConfigNode) -> None:
        try:
            device.calibrate(correction)
        except SettingError as error:
            raise node.error(str(error)) from None
