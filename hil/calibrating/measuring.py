"""Chooses what a bench can have calibrated, and runs the routines on its devices."""

import datetime
import functools
from collections.abc import Awaitable, Callable, Mapping
from typing import Annotated, Any, Literal, TypeVar

from pydantic import Field, PositiveInt

from hil.bench.bench import Bench
from hil.bench.calibration import TAKERS, has_own_source, takers, transmitters
from hil.calibration.array import calibrate_array, steering_deg
from hil.calibration.elements import ElementProbe
from hil.calibration.file import Calibration, Identity, Part
from hil.calibration.power import calibrate_power
from hil.calibration.procedure import CalibrationFailed, Procedure, ProgressCallback
from hil.calibration.source import find_source
from hil.calibration.surface import Tiling, calibrate_surface
from hil.drivers import DeviceUnusable, SettingError, Settings, UserPath
from hil.drivers.identity import serial_of
from hil.drivers.radio.phaser import Phaser
from hil.drivers.remote import Remote
from hil.drivers.settings import ONE_IS_A_LIST
from hil.errors import BadInput, DeviceFailed

SomePart = TypeVar("SomePart", bound=Part)


class Options(Settings):
    source_azimuth_deg: float = Field(0.0, ge=-75, le=75)
    level_dbm: float | None = Field(None, ge=-200, le=60)
    only: Annotated[tuple[Literal["array", "surface", "power"], ...], ONE_IS_A_LIST] = ()
    tile: tuple[PositiveInt, PositiveInt] | None = None
    direct_path: bool = True
    import_adi: UserPath | None = None


class Measuring:
    """Refuses what cannot work before any device is touched. `kinds` names the device of each part to measure."""

    def __init__(self, bench: Bench, options: Options, show: ProgressCallback | None) -> None:
        self.bench, self.options, self._show = bench, options, show
        self.meter_name = next(name for name, device in bench.devices.items() if device is bench.meter)
        self.array_measures = isinstance(bench.meter, Phaser)
        self.kinds = self._choose()
        if self.kinds and isinstance(bench.meter, Remote):
            raise BadInput(
                f"'{self.meter_name}' is a UE, which reports only during a run. Calibrate on a copy of this bench "
                "that has a Pluto or a Phaser in its place; a surface's calibration then serves this bench too"
            )
        self._entries = bench.resolved["devices"]
        self._transmitters = transmitters(self._entries)
        self._probe: ElementProbe | None = None
        if "surface" in self.kinds:
            try:
                self.tiling = Tiling(bench.devices[self.kinds["surface"]], options.tile)
            except SettingError as error:
                raise BadInput(f"{'--tile' if options.tile else self.kinds['surface']}: {error}") from None
        elif options.tile or not options.direct_path:
            raise BadInput("--tile and --no-direct-path are for a surface, and none is being calibrated")
        if options.source_azimuth_deg and not takers("array", bench.devices, self.meter_name):
            raise BadInput("--source-azimuth-deg is for a Phaser, and the bench has none")

    def one_of(self, names: list[str], kind: str) -> str:
        used = [name for name in names if name.lower() in map(str.lower, self.bench.file.control)]
        if self.meter_name in names:
            return self.meter_name
        if len(used or names) > 1:
            raise BadInput(f"a file holds one {kind}: make a bench with just one of {' and '.join(names)}")
        return (used or names)[0]

    def stamped(self, part: SomePart, name: str, captures: Mapping[str, int]) -> SomePart:
        entry = self._entries[name]
        serial = serial_of(self.bench.identities.get(name, {}))
        device = Identity(
            name=name, driver=entry["driver"], serial=serial, frequency_hz=entry["frequency_hz"]
        )
        now = datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds")
        return part.model_copy(update={"device": device, "created": now, "captures": dict(captures)})

    async def run(self, content: dict[str, Any]) -> None:
        """Adds each measured part to the fields of a `Calibration`."""
        routines = {"array": self._array, "surface": self._surface, "power": self._power}
        async with self.bench.connected():
            for kind, name in self.kinds.items():
                involved = {name} if kind == "array" else {name, self.meter_name}
                listener = self.bench.identities[name if kind == "array" else self.meter_name]
                persist = functools.partial(self._persist, involved)
                procedure = Procedure(persist, self._show, listener.get("discard") or 0)
                try:
                    part = await routines[kind](self.bench.devices[name], procedure, content)
                except (CalibrationFailed, DeviceUnusable) as error:
                    raise DeviceFailed(f"{name}: {error}\nNo calibration was written.") from None
                content[kind] = self.stamped(part, name, procedure.captures)
                content["frequency_hz"] = content.get("frequency_hz") or self.bench.devices[name].frequency_hz

    async def _persist(self, names: set[str], step: Callable[[], Awaitable[Any]]) -> Any:
        """A step counts only if the bench's own transmitters were on throughout."""

        async def checked() -> Any:
            result = await step()
            for name in self._transmitters:
                await self.bench.devices[name].verify()
            return result

        return await self.bench.persist({*names, *self._transmitters}, checked)

    def _choose(self) -> dict[str, str]:
        bench, options = self.bench, self.options
        able = {kind: names for kind in TAKERS if (names := takers(kind, bench.devices, self.meter_name))}
        if options.only and ("power" in options.only) != (options.level_dbm is not None):
            raise BadInput("with --only, '--only power' and --level-dbm go together")
        wanted: set[str] = set(options.only or (() if options.import_adi else able.keys() - {"power"}))
        if options.level_dbm is not None:
            wanted.add("power")
        if lacking := sorted(wanted - able.keys()):
            raise BadInput(f"calibrating {lacking[0]} needs {TAKERS[lacking[0]][1]}, and the bench has none")
        if options.import_adi:
            wanted.discard("array")
        elif not wanted:
            hint = (
                "give --level-dbm for absolute power" if able else "simulated and replayed devices need none"
            )
            raise BadInput(f"the bench has no Phaser or serial surface to calibrate; {hint}")
        return {kind: self.one_of(names, kind) for kind, names in able.items() if kind in wanted}

    async def _tuned_probe(self, phaser: Phaser, procedure: Procedure) -> ElementProbe:
        if not has_own_source(phaser, self._entries):
            await find_source(phaser, procedure)
        return ElementProbe(phaser, procedure)

    async def _array(self, phaser: Phaser, procedure: Procedure, content: dict[str, Any]) -> Part:
        probe = await self._tuned_probe(phaser, procedure)
        found = await calibrate_array(probe, self.options.source_azimuth_deg)
        if phaser is self.bench.meter:
            self._probe = probe
        source_hz = None if has_own_source(phaser, self._entries) else round(probe.source_hz, -3)
        content |= {"frequency_hz": source_hz, "phase_deg": found.phase_deg, "gain": found.gain}
        return found.parts()["array"].model_copy(update={"source_hz": source_hz})

    async def _aim_meter(self, procedure: Procedure, content: dict[str, Any]) -> None:
        """A Phaser that measures does so as in a run: corrected, and pointing at the source."""
        if not isinstance(phaser := self.bench.meter, Phaser):
            return
        self._probe = self._probe or await self._tuned_probe(phaser, procedure)
        known = {key: content.get(key) for key in ("format_version", "phase_deg", "gain", "array")}
        correction = Calibration.model_construct(**known).array_correction()
        await self._probe.correct(correction)
        beam_deg = steering_deg(phaser.positions, self.options.source_azimuth_deg) + correction.phase_deg
        await procedure.persist(lambda: phaser.set_elements(beam_deg, correction.gain_codes()))

    async def _surface(self, surface: Any, procedure: Procedure, content: dict[str, Any]) -> Part:
        await self._aim_meter(procedure, content)
        return await calibrate_surface(
            surface, self.bench.meter, self.tiling, procedure, self.options.direct_path
        )

    async def _power(self, radio: Any, procedure: Procedure, content: dict[str, Any]) -> Part:
        await self._aim_meter(procedure, content)
        part = await calibrate_power(radio, self.options.level_dbm or 0.0, procedure)
        return part.model_copy(update={"rx_gain_db": radio.nominal_gain_db})
