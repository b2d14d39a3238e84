"""Serves a twin for each device of a real bench, all in one simulated world."""

import contextlib
import dataclasses
import os
import time
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import orjson
from pydantic import TypeAdapter

from hil.drivers.orientation import Axis
from hil.drivers.settings import choose
from hil.engine.assembly import assemble
from hil.files.bench_file import BenchFile, BenchSource, merge, open_bench, templates
from hil.files.place import Place, key_of
from hil.record.writer import to_json
from hil.sims.twins.air import Air
from hil.sims.twins.radio import impairments
from hil.sims.twins.radio.phaser import PhaserTwin
from hil.sims.twins.radio.pluto import PlutoTwin
from hil.sims.twins.radio.quirks import Quirks
from hil.sims.twins.serial import modem as modem_twin
from hil.sims.twins.serial.gps import GpsTwin
from hil.sims.twins.serial.grbl import GrblTwin
from hil.sims.twins.serial.handset import Handset
from hil.sims.twins.serial.modem import ModemQuirks, ModemTwin
from hil.sims.twins.serial.open_source_ris import OpenSourceRisTwin
from hil.sims.twins.serial.ris import SerialRisTwin
from hil.sims.world import World, WorldSettings

_RADIOS = ("phaser", "pluto")
_TWINNED = (*_RADIOS, "open-source-ris", "serial-ris", "grbl", "ue")


class UeTwins(NamedTuple):
    modem: ModemTwin
    gps: GpsTwin


def _with_text(given: Any, read: Any) -> Any:
    """What was given, but as text wherever a number was read as text: `id: 1.10` must not come out as 1.1."""
    if isinstance(given, Mapping) and isinstance(read, Mapping):
        return {key: _with_text(value, read.get(key_of(read, key))) for key, value in given.items()}
    first = read[0] if isinstance(read, list) and read else read
    return read if isinstance(first, str) and isinstance(given, int | float | list) else given


class Twins:
    """Inside `with`, `bench` is the given bench with the twins' addresses in place of the real ones.

    `bench` is a file, a mapping or a template's name; its addresses are never contacted. `world` takes the
    simulator's settings, and `quirks` plants faults in radios and shapes modems, by device. `devices` holds the
    twins by name, but for `ues`, which holds a modem and a GPS receiver for each UE's id.
    """

    def __init__(
        self,
        bench: BenchSource = "phaser",
        *,
        world: Mapping[str, Any] | None = None,
        quirks: Mapping[str, Mapping[str, Any]] | None = None,
        seed: int = 1,
        rough: bool = True,
    ) -> None:
        named = isinstance(bench, str | os.PathLike) and templates().get(os.fspath(bench))
        place = open_bench(named or bench)
        self._file = place.read(BenchFile)
        # A real board's calibration would be wrong for its twin.
        given = {k: v for k, v in place.value.items() if k.lower() not in ("calibration", "world")}
        checked = assemble(dataclasses.replace(place, value=given))
        self._entries: dict[str, Any] = checked.resolved["devices"]
        for name, entry in self._entries.items():
            if entry["driver"] not in _TWINNED:
                message = f"'{entry['driver']}' has no twin; these do: {', '.join(_TWINNED)}"
                raise (place / "devices" / name / "driver").error(message)

        tuned = [entry["frequency_hz"] for entry in self._entries.values() if "frequency_hz" in entry]
        usual = {"frequency_hz": tuned[0]} if tuned else {}
        if any(entry["driver"] == "phaser" for entry in self._entries.values()):
            usual["azimuth_deg"] = 0  # Where `hil calibrate` takes the source to be.
        settings = merge(usual, merge((place / "world").value or {}, world or {}))
        self.air = Air(World(Place(settings, place.where, "world").read(WorldSettings)))
        start_s = time.monotonic()
        self.devices: dict[str, Any] = {}
        self.ues: dict[str, UeTwins] = {}
        self.bench: dict[str, Any] = {}
        self._given = orjson.loads(to_json(_with_text(given, checked.resolved)))
        self._serving = contextlib.ExitStack()
        planted = self._read_quirks(Place(quirks or {}, "quirks"))
        if not rough:
            for name, entry in self._entries.items():
                clean = modem_twin.CLEAN if entry["driver"] == "ue" else impairments.CLEAN
                planted[name] = clean | planted.get(name, {})
        ues = {name: entry for name, entry in self._entries.items() if entry["driver"] == "ue"}
        wired = [name for name in self._entries if name not in ues]
        # A radio that transmits comes first, since the others listen to it.
        for index, name in enumerate(sorted(wired, key=lambda n: not self._entries[n].get("transmit"))):
            with (place / "devices" / name).blamed():
                self.devices[name] = self._twin(name, planted.get(name, {}), seed + index)
        self.air.world.begin_trial(seed, 0)
        self._ues_measure = any(checked.devices[name] is checked.meter for name in ues)
        for name, entry in ues.items():
            for ue_id in entry["id"]:
                handset, ue_seed = Handset(self.air, len(self.ues), start_s), seed + len(self.served)
                modem = ModemTwin(handset, **planted.get(name, {}), seed=ue_seed)
                self.ues[ue_id] = UeTwins(modem, GpsTwin(handset, seed=ue_seed + 1))

    @property
    def served(self) -> list[Any]:
        """Every twin."""
        return [*self.devices.values(), *(twin for ue in self.ues.values() for twin in ue)]

    def agent_arguments(self, ue_id: str) -> list[str]:
        """What follows `hil` to run a UE's agent on its twins, but for `--mqtt URL` and `--spool DIR`."""
        modem, gps = self.ues[ue_id]
        pace = f"{modem.window_s:g}", f"{max(modem.window_s / 2, 0.005):g}"
        source = ["--qeng", str(modem.port), "--window-s", pace[0], "--period-s", pace[1]]
        names = ["--bench", self._file.name, "--id", ue_id]
        return ["ue", *names, *(source if self._ues_measure else []), "--nmea", str(gps.port)]

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as serving:
            for twin in self.served:
                serving.enter_context(twin)
            self._serving = serving.pop_all()
        given = Place(self._given, "") / "devices"
        devices = {name: self._entry(name, (given / name).value) for name in self._entries}
        self.bench = {k: devices if k.lower() == "devices" else v for k, v in self._given.items()}
        self.bench = merge(self.bench, {"twin": True})
        return self

    def __exit__(self, *_: object) -> None:
        self._serving.close()

    def _read_quirks(self, place: Place) -> dict[str, dict[str, Any]]:
        quirky = [name for name, entry in self._entries.items() if entry["driver"] in (*_RADIOS, "ue")]
        known = [field.name for field in dataclasses.fields(Quirks)]
        planted = {}
        for name, given in place.value.items():
            with (place / name).blamed():
                device = choose(name, quirky, "radio or UE")
                if self._entries[device]["driver"] == "ue":
                    planted[device] = ModemQuirks.model_validate(given).model_dump(exclude_unset=True)
                    continue
                spelt = {choose(key, known, "quirk"): value for key, value in given.items()}
                read = TypeAdapter(Quirks).validate_python(spelt)
                planted[device] = {key: getattr(read, key) for key in spelt}
        return planted

    def _twin(self, name: str, quirks: dict[str, Any], seed: int) -> Any:
        air, entry = self.air, self._entries[name]
        if entry["driver"] in _RADIOS:
            source = next((self.devices[n] for n in self.devices if self._entries[n].get("transmit")), None)
            radio = {"transmit": bool(entry["transmit"]), "source": source, "seed": seed}
            if entry["driver"] == "phaser":
                return PhaserTwin(
                    air, name, entry["frequency_hz"], **radio, **{"mirrored": entry["mirror"]} | quirks
                )
            return PlutoTwin(
                air, name, entry["frequency_hz"], converter_hz=entry["converter_hz"], **radio, **quirks
            )
        if entry["driver"] == "open-source-ris":
            return OpenSourceRisTwin(air, name, entry["frequency_hz"], seed=seed)
        if entry["driver"] == "serial-ris":
            return SerialRisTwin(air, name, entry, seed=seed)
        axes = {
            axis: {key: entry[axis][key] for key in Axis.model_fields}
            for axis in ("yaw", "pitch", "roll")
            if entry[axis]
        }
        return GrblTwin(air, name, axes, homing=entry["homing"], seed=seed)

    def _entry(self, name: str, given: Mapping[str, Any]) -> dict[str, Any]:
        """The user's own settings stay. A stage's mounting and pace are the twin's."""
        served = self.devices[name].bench_entry() if name in self.devices else {}
        if served.get("driver") != "grbl":
            served = {key: served[key] for key in ("uri", "sdr_uri", "port") if key in served}
        return {key.lower(): value for key, value in given.items()} | served
