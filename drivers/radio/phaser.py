"""The ADALM-Phaser (CN0566): eight elements in a line, mixed down into the two receivers of a Pluto."""

import logging
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hil.drivers.arms import Arm, ArmSet, Floats, Integers
from hil.drivers.array import array_arms
from hil.drivers.diagnostics import DeviceChecks
from hil.drivers.errors import DeviceUnusable, SettingError
from hil.drivers.geometry import panel_positions, wavelength_m
from hil.drivers.instruments import ArrayLayout, Correction
from hil.drivers.radio.board import (
    ELEMENTS,
    FULL_GAIN_CODE,
    MEMORY_SLOTS,
    PHASE_STEP_DEG,
    PHASE_STEPS,
    PhaserBoard,
)
from hil.drivers.radio.link import IioLink, together
from hil.drivers.radio.radio import Radio
from hil.drivers.radio.sdr import RATE_LIMIT, TWO_RECEIVER_RATE_HZ
from hil.drivers.radio.selftests import find_cables, memory_matches
from hil.drivers.radio.settings import PhaserSettings

BAND_HZ = (9.9e9, 10.8e9)
IF_HZ = 2.2e9
HIGHEST_LO_HZ = 12.7e9
SWAPPED_CABLES = "the two receive cables are swapped: elements 1 to 4 should reach the Pluto's RX2"

logger = logging.getLogger(__name__)


def _steps(phase_deg: ArrayLike) -> Integers:
    return np.asarray(np.rint(np.divide(phase_deg, PHASE_STEP_DEG)) % PHASE_STEPS, np.int64)


class Phaser(Radio):
    """The driver `phaser`: a `PhasedArray` that steers and measures. Element 1 is the phase reference."""

    Settings = PhaserSettings
    twin = "hil.sims.twins.radio.phaser:PhaserTwin"
    default_gain_db = 6
    layout = ArrayLayout((1, 1, 1, 1, 0, 0, 0, 0), PHASE_STEPS, FULL_GAIN_CODE)
    source_band_hz = (10.0e9, 10.7e9)  # Where an HB100 may be, whatever its label says.

    def __init__(self, settings: PhaserSettings) -> None:
        if settings.uri == settings.sdr_uri:
            raise SettingError(
                "the Pluto has an address of its own, such as ip:phaser.local:50901", "sdr_uri"
            )
        if settings.elevation_beams > 1 or any(settings.elevation_deg):
            key = "elevation_beams" if settings.elevation_beams > 1 else "elevation_deg"
            raise SettingError("the Phaser is a line array, and steers in azimuth only", key)
        super().__init__(settings, [settings.sdr_uri, settings.uri], BAND_HZ, receivers=2)
        if self.signal.sample_rate_hz > TWO_RECEIVER_RATE_HZ:
            message = f"this needs {self.signal.sample_rate_hz / 1e6:g} MS/s, and {RATE_LIMIT}"
            raise SettingError(message, "reference" if self.signal.reference else "sample_rate_hz")
        self.settings = settings
        self.settle_s = settings.settle_ms / 1000
        self._board = PhaserBoard(self._links[1])
        self._arms_deg: Floats = np.zeros((1, ELEMENTS))
        self._gain_codes = self._correction.gain_codes(self.layout)
        self._arm: int | None = None
        self._raw: tuple[Integers, Integers] | None = None  # In force instead of an arm.
        self._cables: str | None = None
        self._memory_works: bool | None = None if settings.beam_memory else False

    @property
    def positions(self) -> Floats:
        """(8, 3) in wavelengths. Unless mirrored, phase rises along the array for a positive azimuth."""
        spacing = self.settings.spacing_mm / 1000 / wavelength_m(self.frequency_hz)
        return panel_positions(1, ELEMENTS, spacing if self.settings.mirror else -spacing, 0)

    def control(self, mode: str) -> ArmSet:
        arms, weights = array_arms(mode, self.settings, self.positions, PHASE_STEPS)
        if self.settings.beam_memory and len(weights) > MEMORY_SLOTS:
            message = f"the memory holds {MEMORY_SLOTS} beams, and there are {len(weights):,} arms"
            raise SettingError(message, "beam_memory")
        self._arms_deg = np.degrees(np.angle(weights))
        return arms

    def calibrate(self, correction: Correction) -> None:
        super().calibrate(correction)
        self._gain_codes = correction.gain_codes(self.layout)
        self._balance_db = np.array(correction.receiver_db, float)
        if correction.source_hz and not self._transmit:
            self._refuse_out_of_band(correction.source_hz)
            self.frequency_hz = correction.source_hz

    async def run_checks(self, checks: DeviceChecks) -> None:
        from hil.drivers.radio.checks import check_beam_memory

        await super().run_checks(checks)
        if self.settings.beam_memory:
            check_beam_memory(checks)

    async def apply(self, arm: Arm) -> None:
        self._arm, self._raw = int(arm), None
        await self._play(self._arm, bool(self._memory_works))

    async def set_elements(self, phase_deg: ArrayLike, gain_codes: ArrayLike = FULL_GAIN_CODE) -> None:
        """Latch elements 1 to 8 as given, with no calibration. Phases go to the nearest step."""
        codes = np.broadcast_to(gain_codes, ELEMENTS).astype(np.int64)
        if codes.min() < 0 or codes.max() > FULL_GAIN_CODE:
            raise ValueError(f"a gain code is 0 to {FULL_GAIN_CODE}")
        self._raw = _steps(np.broadcast_to(phase_deg, ELEMENTS)), codes
        await self._board.set_elements(*self._raw)

    async def listen_at(self, centre_hz: float) -> None:
        """Centre captures some tens of MHz away until the next `retune`. Only the Pluto moves, so it is quick."""
        await self._sdr.tune(self._lo_hz + self.centre_hz - centre_hz)

    async def temperature_c(self) -> float | None:
        """Of the board, near the beamformers."""
        return await self._board.temperature_c()

    @property
    def _lo_hz(self) -> float:
        """The IF. It is lowered at the top of the band, where the board's LO would leave its range."""
        return min(IF_HZ, HIGHEST_LO_HZ - self.centre_hz)

    def _beams(self, arms: int | slice) -> Integers:
        return _steps(self._arms_deg[arms] + self._correction.phase_deg)

    async def _play(self, arm: int, from_memory: bool) -> None:
        if from_memory:
            await self._board.recall(arm)
        else:
            await self._board.set_elements(self._beams(arm), self._gain_codes)

    async def _mute(self, link: IioLink) -> None:
        await (super()._mute(link) if link is self._links[0] else self._board.mute())

    async def _check(self) -> None:
        await together(super()._check(), self._board.check())

    async def _set_probe_level(self, high: bool) -> None:
        """The elements step too, so that a source that saturates the receivers shows it as well."""
        await super()._set_probe_level(high)
        await self._board.set_elements(_steps(np.zeros(ELEMENTS)), np.full(ELEMENTS, FULL_GAIN_CODE * high))

    async def _tune(self) -> None:
        await together(self._sdr.tune(self._lo_hz), self._board.tune(self.centre_hz + self._lo_hz))

    async def _set_up(self) -> Mapping[str, Any]:
        await together(
            self._sdr.set_up(self._lo_hz, self._rx_gains_db()),
            self._board.set_up(self.centre_hz + self._lo_hz),
        )
        await self._start()
        if self._transmit:
            await self._board.feed_transmit_mixer()
        self._cables = self._cables or await self._test_cables()
        if self._memory_works is not False:
            self._memory_works = await self._load_memory()
        await self._play(self._arm or 0, from_memory=False)  # Also sets the gains that `check` relies on.
        await (self._board.set_elements(*self._raw) if self._raw else self.apply(self._arm or 0))
        await self._board.check()
        return {
            "board": self._links[1].catalogue.identity,
            "cables": self._cables,
            "beam_memory": self._memory_works,
        }

    async def _test_cables(self) -> str:
        cables = await find_cables(self._board, self._sdr)
        if cables == "swapped":
            if np.any(self._correction.phase_deg) or any(self._correction.receiver_db):
                raise DeviceUnusable(f"{SWAPPED_CABLES}, or the calibration does not hold")
            logger.warning(SWAPPED_CABLES)
        return cables

    async def _load_memory(self) -> bool:
        if self._board.has_memory:
            await self._board.store(self._beams(slice(None)), self._gain_codes)
            if self._memory_works or await memory_matches(self._play, self._sdr, len(self._arms_deg)):
                return True
        logger.warning("beam memory did not pass its self-test, so beams are written directly")
        return False
