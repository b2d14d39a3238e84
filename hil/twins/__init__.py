"""Serves a twin for each device of a real bench, all in one simulated world."""

import contextlib
import dataclasses
import os
import time
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple, Self

import orjson
from pydantic import Field, TypeAdapter

from hil.bench.building import FREQUENCY_TOLERANCE, build_bench
from hil.config.bench_file import BenchFile, BenchSource, merge, read_bench_file, templates
from hil.config.node import ConfigNode, key_of
from hil.drivers.orientation import Axis
from hil.drivers.settings import Settings, choose
from hil.record.writer import to_json
from hil.sims.twins.air import Air
from hil.sims.twins.radio import impairments
from hil.sims.twins.radio.phaser import PhaserTwin
from hil.sims.twins.radio.pluto import PlutoTwin
from hil.sims.twins.radio.quirks import Quirks
from hil.sims.twins.serial import modem as modem_twin
from hil.sims.twins.serial.gps import GpsTwin
from hil.sims.twins.serial.grbl import GrblTwin
from hil.sims.twins.serial.handset import PANEL_DEG, Handset
from hil.sims.twins.serial.modem import ModemQuirks, ModemTwin
from hil.sims.twins.serial.open_source_ris import OpenSourceRisTwin
from hil.sims.twins.serial.ris import SerialRisTwin
from hil.sims.world import World, WorldSettings, refuse_idle_settings
from hil.twins.limits import RADIOS, SURFACES, refuse_idle_quirks, refuse_unmodelled_devices


class _OpenSourceRisQuirks(Settings):
    serial_number: int | None = None


class _SerialRisQuirks(Settings):
    echo: bool | None = None
    open_s: float | None = Field(None, ge=0, le=60)


class _GrblQuirks(Settings):
    serial_number: str | None = None
    firmware: Literal["grbl", "grblhal", "fluidnc"] | None = None


# By driver, for all but the radios.
_QUIRKS: dict[str, type[Settings]] = {
    "ue": ModemQuirks,
    "open-source-ris": _OpenSourceRisQuirks,
    "serial-ris": _SerialRisQuirks,
    "grbl": _GrblQuirks,
}
_CLEAN: dict[str, dict[str, Any]] = {
    **dict.fromkeys(RADIOS, impairments.CLEAN),
    "ue": modem_twin.CLEAN,
    "serial-ris": {"rough": False},
}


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
    simulator's settings, and `quirks` sets impairments and plants faults, by device. With `rough=False`
    the twins have no impairment but those in `quirks`. `devices` holds the twins by name, but for `ues`, which
    holds a modem and a GPS receiver for each UE's id.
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
        node = read_bench_file(named or bench)
        self._file = node.read(BenchFile)
        # A real board's calibration would be wrong for its twin.
        given = {k: v for k, v in node.value.items() if k.lower() not in ("calibration", "world")}
        checked = build_bench(dataclasses.replace(node, value=given))
        self._entries: dict[str, Any] = checked.resolved["devices"]
        self._meter = checked.meter_name
        refuse_unmodelled_devices(node, self._entries, checked.controls, self._meter)
        planted = self._read_quirks(ConfigNode(quirks or {}, "quirks"))
        given_world = merge((node / "world").value or {}, world or {})
        source_hz = planted.get(self._meter, {}).get("source_hz")
        self.air = Air(self._world(ConfigNode(given_world, node.where, "world"), source_hz))
        start_s = time.monotonic()
        self.devices: dict[str, Any] = {}
        self.ues: dict[str, UeTwins] = {}
        self.bench: dict[str, Any] = {}
        self._given = orjson.loads(to_json(_with_text(given, checked.resolved)))
        self._serving = contextlib.ExitStack()
        if not rough:
            for name, entry in self._entries.items():
                planted[name] = _CLEAN.get(entry["driver"], {}) | planted.get(name, {})
        ues = {name: entry for name, entry in self._entries.items() if entry["driver"] == "ue"}
        wired = [name for name in self._entries if name not in ues]
        # A radio that transmits comes first, since the others listen to it.
        for index, name in enumerate(sorted(wired, key=lambda n: not self._entries[n].get("transmit"))):
            with (node / "devices" / name).locate_errors():
                self.devices[name] = self._twin(name, planted.get(name, {}), seed + index)
        self.air.world.begin_trial(seed, 0)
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
        return ["ue", *names, *([] if self._meter in self.devices else source), "--nmea", str(gps.port)]

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as serving:
            for twin in self.served:
                serving.enter_context(twin)
            self._serving = serving.pop_all()
        given = ConfigNode(self._given, "") / "devices"
        devices = {name: self._entry(name, (given / name).value) for name in self._entries}
        self.bench = {k: devices if k.lower() == "devices" else v for k, v in self._given.items()}
        self.bench = merge(self.bench, {"twin": True})
        return self

    def __exit__(self, *_: object) -> None:
        self._serving.close()

    def _world(self, given: ConfigNode, source_hz: float | None) -> World:
        """Unless told otherwise, the world is as the bench's devices take it to be."""
        entries, usual = self._entries, dict[str, Any]()
        nearest_source = sorted(entries, key=lambda n: (not entries[n].get("transmit"), n != self._meter))
        tuned = next((name for name in nearest_source if "frequency_hz" in entries[name]), None)
        if tuned:
            usual["frequency_hz"] = source_hz or entries[tuned]["frequency_hz"]
        if any(entry["driver"] == "phaser" for entry in entries.values()):
            usual["azimuth_deg"] = 0  # Where `hil calibrate` takes the source to be.
        surface = next((entry for entry in entries.values() if entry["driver"] in SURFACES), None)
        if surface:
            usual |= {key: surface[key] for key in ("source_azimuth_deg", "source_elevation_deg")}
        settings = dataclasses.replace(given, value=merge(usual, given.value)).read(WorldSettings)
        with given.locate_errors():
            refuse_idle_settings(settings, has_surface=bool(surface))
        if settings.bandwidth_hz:
            raise (given / "bandwidth_hz").error("this would have no effect: a twin's band is its signal's")
        if tuned and abs(settings.frequency_hz / usual["frequency_hz"] - 1) > FREQUENCY_TOLERANCE:
            raise (given / "frequency_hz").error(f"'{tuned}' works at {usual['frequency_hz'] / 1e9:g} GHz")
        return World(settings)

    def _read_quirks(self, node: ConfigNode) -> dict[str, dict[str, Any]]:
        known = [field.name for field in dataclasses.fields(Quirks)]
        planted = {}
        for name, given in node.value.items():
            with (node / name).locate_errors():
                device = choose(name, self._entries, "device")
                if model := _QUIRKS.get(self._entries[device]["driver"]):
                    named = model.model_validate(given)
                    planted[device] = named.model_dump(exclude_unset=True, exclude_none=True)
                    continue
                spelt = {choose(key, known, "quirk"): value for key, value in given.items()}
                read = TypeAdapter(Quirks).validate_python(spelt)
                planted[device] = {key: getattr(read, key) for key in spelt}
            sound = dataclasses.asdict(Quirks())
            changed = {key for key, value in planted[device].items() if value != sound[key]}
            refuse_idle_quirks(node / name, device, changed, self._entries, self._meter)
        return planted

    def _twin(self, name: str, quirks: dict[str, Any], seed: int) -> Any:
        air, entry = self.air, self._entries[name]
        if entry["driver"] in RADIOS:
            source = next((self.devices[n] for n in self.devices if self._entries[n].get("transmit")), None)
            radio = {"transmit": bool(entry["transmit"]), "source": source, "seed": seed}
            if entry["driver"] == "phaser":
                return PhaserTwin(
                    air, name, entry["frequency_hz"], **radio, **{"mirrored": entry["mirror"]} | quirks
                )
            return PlutoTwin(
                air, name, entry["frequency_hz"], converter_hz=entry["converter_hz"], **radio, **quirks
            )
        on_air_hz = air.world.settings.frequency_hz  # A surface reflects this, whatever it was set for.
        if entry["driver"] == "open-source-ris":
            return OpenSourceRisTwin(air, name, on_air_hz, seed=seed, **quirks)
        if entry["driver"] == "serial-ris":
            return SerialRisTwin(air, name, entry | {"frequency_hz": on_air_hz}, seed=seed, **quirks)
        axes = {
            axis: {key: entry[axis][key] for key in Axis.model_fields}
            for axis in ("yaw", "pitch", "roll")
            if entry[axis]
        }
        return GrblTwin(air, name, axes, homing=entry["homing"], seed=seed, **quirks)

    def _entry(self, name: str, given: Mapping[str, Any]) -> dict[str, Any]:
        """The user's own settings stay. A stage's mounting and pace, and the site's position, are the twin's."""
        served = self.devices[name].bench_entry() if name in self.devices else {}
        if served.get("driver") != "grbl":
            served = {key: served[key] for key in ("uri", "sdr_uri", "port") if key in served}
        if self._entries[name].get("origin"):
            served["origin"] = list(PANEL_DEG)
        return {key.lower(): value for key, value in given.items()} | served
