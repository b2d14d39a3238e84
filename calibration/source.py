"""Finds a free-running source, such as an HB100, in front of a Phaser."""

import collections
import functools
import itertools
import math
from dataclasses import replace

import numpy as np

from hil.calibration.procedure import CalibrationFailed, Procedure
from hil.drivers.arms import Floats
from hil.drivers.meters import Peak, find_tones
from hil.drivers.radio.correction import ELEMENTS, FULL_GAIN_CODE
from hil.drivers.radio.phaser import Phaser

SEARCH_HZ = (10.0e9, 10.7e9)
MOST_CANDIDATES = 6
_MOST_LINES = 32  # In one window.
_SPUR_WINDOWS = 4
_USABLE_FILTER = 0.9
_WINDOWS_PER_LO = 5  # The Pluto's own LO moves at once, while the board's must settle.
_CLEAR_CHANGE_DB = 6.0
# As fractions of the sample rate.
_DRIFT = 0.04
_NUDGE = 0.25  # Takes the tone to the other side of DC.


class NoSource(CalibrationFailed):
    """Nothing that the antenna hears is a tone."""


async def find_source(phaser: Phaser, procedure: Procedure | None = None) -> Peak:
    """The strongest tone that comes in by the antenna, at its frequency on the air.

    The Phaser must be connected, and is left tuned to the tone, or where it was if there is none.
    """
    search = _Search(phaser, procedure or Procedure())
    stated_hz = phaser.frequency_hz
    low_hz, high_hz = min(SEARCH_HZ[0], stated_hz), max(SEARCH_HZ[1], stated_hz)
    width_hz = _USABLE_FILTER * phaser.signal.filter_hz
    # A tone may hide under a window's DC offset, or in a null of the uncalibrated beam. Hence a second pass.
    for start_hz, phase_step_deg in ((low_hz + width_hz / 4, 0.0), (low_hz - width_hz / 4, 90.0)):
        search.phase_deg = np.asarray(phase_step_deg * np.arange(ELEMENTS), float)
        centres_hz = start_hz + width_hz * np.arange(math.ceil((high_hz - start_hz) / width_hz + 0.75))
        lines = await search.scan(centres_hz.tolist())
        for line in lines[:MOST_CANDIDATES]:
            if source := await search.confirm(line.frequency_hz):
                await search.tune(source.frequency_hz)
                return source
    await search.tune(stated_hz)
    raise NoSource(
        f"no source was found from {low_hz / 1e9:g} to {high_hz / 1e9:g} GHz: power it, and aim it at the "
        "array from 1 to 2 m"
    )


class _Search:
    def __init__(self, phaser: Phaser, procedure: Procedure) -> None:
        self._phaser, self._procedure = phaser, procedure
        self._rate_hz = phaser.signal.sample_rate_hz
        self._bin_hz = self._rate_hz / phaser.signal.samples
        self.phase_deg: Floats = np.zeros(ELEMENTS)
        self._spurs: list[Peak] = []  # At their offsets from DC.
        procedure.stage = "search"

    async def tune(self, frequency_hz: float) -> None:
        within_hz = float(np.clip(frequency_hz, *self._phaser.band_hz))
        await self._procedure.persist(functools.partial(self._phaser.retune, within_hz))

    async def scan(self, centres_hz: list[float]) -> list[Peak]:
        """The lines on the air, strongest first. One that keeps its place in several windows is a spur."""
        windows = []
        for first in range(0, len(centres_hz), _WINDOWS_PER_LO):
            group_hz = centres_hz[first : first + _WINDOWS_PER_LO]
            await self.tune(group_hz[len(group_hz) // 2])
            windows += [(await self._lines(centre_hz))[:_MOST_LINES] for centre_hz in group_hz]
        alike: dict[int, list[Peak]] = collections.defaultdict(list)
        for line in itertools.chain(*windows):
            alike[round(line.frequency_hz / self._bin_hz)].append(line)
        self._spurs = [
            sorted(lines, key=lambda line: line.power_db)[len(lines) // 2]
            for lines in alike.values()
            if len(lines) >= _SPUR_WINDOWS
        ]
        found = itertools.chain(*map(self._on_the_air, windows, centres_hz))
        return sorted(found, key=lambda line: -line.power_db)

    async def confirm(self, frequency_hz: float) -> Peak | None:
        """An image or a spur moves on the air when the LO does, and what leaks in ignores the elements."""
        for nudge_hz in (-_NUDGE * self._rate_hz, 0.0):
            await self.tune(frequency_hz + nudge_hz)
            if not (line := await self._line_near(frequency_hz, FULL_GAIN_CODE)):
                return None
            frequency_hz = line.frequency_hz
        left = await self._line_near(frequency_hz, 0)
        return line if line and (not left or left.power_db < line.power_db - _CLEAR_CHANGE_DB) else None

    async def _line_near(self, frequency_hz: float, gain_code: int) -> Peak | None:
        centre_hz = self._phaser.centre_hz
        lines = self._on_the_air(await self._lines(centre_hz, gain_code), centre_hz)
        near = (line for line in lines if abs(line.frequency_hz - frequency_hz) < _DRIFT * self._rate_hz)
        return next(near, None)

    async def _lines(self, centre_hz: float, gain_code: int = FULL_GAIN_CODE) -> list[Peak]:
        phaser = self._phaser

        async def look() -> list[Peak]:
            await phaser.set_elements(self.phase_deg, gain_code)
            await phaser.listen_at(centre_hz)
            return find_tones((await phaser.capture()).streams, self._rate_hz)

        return await self._procedure.take(look)

    def _on_the_air(self, lines: list[Peak], centre_hz: float) -> list[Peak]:
        """Without the spurs."""
        return [
            replace(line, frequency_hz=centre_hz + line.frequency_hz)
            for line in lines
            if not any(
                abs(line.frequency_hz - spur.frequency_hz) < 2 * self._bin_hz
                and line.power_db < spur.power_db + _CLEAR_CHANGE_DB
                for spur in self._spurs
            )
        ]
