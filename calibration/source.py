"""Finds a free-running source, such as an HB100, whose frequency is not quite known."""

import collections
import functools
import itertools
import math
from dataclasses import replace

import numpy as np

from hil.calibration.procedure import CalibrationFailed, Procedure
from hil.drivers.instruments import BandScanner, SampleReceiver
from hil.drivers.meters import Peak, find_tones

MOST_CANDIDATES = 6  # The strongest lines of a pass, which take three captures each to confirm.
_MOST_LINES = 32  # In one window.
_SPUR_WINDOWS = 4  # A line at one offset in so many windows is the receiver's own.
_USABLE_FILTER = 0.9  # Of the passband, without its edges.
_WINDOWS_PER_LO = 5  # `listen_at` is quick, while `retune` must wait for an LO to settle.
_CLEAR_CHANGE_DB = 6.0  # More than a line's level varies between captures.
# As fractions of the sample rate.
_DRIFT = 0.04  # How far the source may move while it is confirmed.
_NUDGE = 0.25  # Takes the tone to the other side of DC.
_STEP, _STEPS = 0.17, 10  # Of the search nearby. Each tone falls within two windows' passbands.
_SAME_TONE = 0.01  # How far it may move between two of those windows.


class NoSource(CalibrationFailed):
    """No tone comes in by the antenna."""


async def find_source(receiver: SampleReceiver, procedure: Procedure | None = None) -> Peak:
    """The strongest tone that comes in by the antenna, at its frequency on the air.

    The receiver must be connected, and is left tuned to the tone, or where it was if there is none.
    """
    procedure, stated_hz = procedure or Procedure(), receiver.frequency_hz
    procedure.stage = "search"
    try:
        if isinstance(receiver, BandScanner):
            source = await _BandSearch(receiver, procedure).run()
        else:
            source = await _search_nearby(receiver, procedure)
    except NoSource:
        await _tune(receiver, procedure, stated_hz)
        raise
    await _tune(receiver, procedure, source.frequency_hz)
    return source


async def _tune(receiver: SampleReceiver, procedure: Procedure, frequency_hz: float) -> None:
    await procedure.retry(lambda: receiver.retune(float(np.clip(frequency_hz, *receiver.band_hz))))


async def _search_nearby(receiver: SampleReceiver, procedure: Procedure) -> Peak:
    """A spur or an image moves on the air with the tuning. The source shows in two windows alike."""
    stated_hz, rate_hz = receiver.frequency_hz, receiver.signal.sample_rate_hz

    async def look(frequency_hz: float) -> list[Peak]:
        await receiver.retune(frequency_hz)
        lines = find_tones((await receiver.capture()).streams, rate_hz)
        centre_hz = frequency_hz - receiver.signal.offset_hz
        return [replace(line, frequency_hz=centre_hz + line.frequency_hz) for line in lines]

    tunings_hz = np.clip(stated_hz + _STEP * rate_hz * np.arange(-_STEPS, _STEPS + 1), *receiver.band_hz)
    windows = [await procedure.take(functools.partial(look, hz)) for hz in np.unique(tunings_hz).tolist()]
    steady = [
        line
        for window, following in itertools.pairwise(windows)
        for line, other in itertools.product(window, following)
        if abs(line.frequency_hz - other.frequency_hz) < _SAME_TONE * rate_hz
    ]
    if not steady:
        reach = f"{_STEP * _STEPS * rate_hz / 1e6:.0f} MHz of {stated_hz / 1e9:g} GHz"
        raise NoSource(f"no source was found within {reach}", "power it, aim it, and check frequency_hz")
    return max(steady, key=lambda line: line.power_db)


class _BandSearch:
    def __init__(self, array: BandScanner, procedure: Procedure) -> None:
        self._array, self._procedure = array, procedure
        self._rate_hz, self._full_code = array.signal.sample_rate_hz, array.layout.full_gain_code
        self._bin_hz = self._rate_hz / array.signal.samples
        self._phase_step_deg = 0.0  # From each element to the next.
        self._spurs: list[Peak] = []  # At their offsets from DC.

    async def run(self) -> Peak:
        """Makes a second pass, since a tone may hide under a window's DC offset or in a null of the beam."""
        low_hz, *_, high_hz = sorted([*self._array.source_band_hz, self._array.frequency_hz])
        width_hz = _USABLE_FILTER * self._array.signal.filter_hz
        for start_hz, phase_step_deg in ((low_hz + width_hz / 4, 0.0), (low_hz - width_hz / 4, 90.0)):
            self._phase_step_deg = phase_step_deg
            centres_hz = start_hz + width_hz * np.arange(math.ceil((high_hz - start_hz) / width_hz + 0.75))
            for line in (await self._scan(centres_hz.tolist()))[:MOST_CANDIDATES]:
                if source := await self._confirm(line.frequency_hz):
                    return source
        problem = f"no source was found from {low_hz / 1e9:g} to {high_hz / 1e9:g} GHz"
        raise NoSource(problem, "power it, and aim it at the array from 1 to 2 m")

    async def _scan(self, centres_hz: list[float]) -> list[Peak]:
        """The lines on the air, strongest first. One that keeps its place in several windows is a spur."""
        windows = []
        for first in range(0, len(centres_hz), _WINDOWS_PER_LO):
            group_hz = centres_hz[first : first + _WINDOWS_PER_LO]
            await _tune(self._array, self._procedure, group_hz[len(group_hz) // 2])
            windows += [
                (await self._lines(centre_hz, self._full_code))[:_MOST_LINES] for centre_hz in group_hz
            ]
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

    async def _confirm(self, frequency_hz: float) -> Peak | None:
        """An image or a spur moves on the air when the LO does, and what leaks in ignores the elements."""
        for nudge_hz in (-_NUDGE * self._rate_hz, 0.0):
            await _tune(self._array, self._procedure, frequency_hz + nudge_hz)
            if not (line := await self._line_near(frequency_hz, self._full_code)):
                return None
            frequency_hz = line.frequency_hz
        left = await self._line_near(frequency_hz, 0)
        return line if line and (not left or left.power_db < line.power_db - _CLEAR_CHANGE_DB) else None

    async def _line_near(self, frequency_hz: float, gain_code: int) -> Peak | None:
        centre_hz = self._array.frequency_hz - self._array.signal.offset_hz
        lines = self._on_the_air(await self._lines(centre_hz, gain_code), centre_hz)
        near = (line for line in lines if abs(line.frequency_hz - frequency_hz) < _DRIFT * self._rate_hz)
        return next(near, None)

    async def _lines(self, centre_hz: float, gain_code: int) -> list[Peak]:
        async def look() -> list[Peak]:
            phase_deg = self._phase_step_deg * np.arange(self._array.layout.elements)
            await self._array.set_elements(phase_deg, gain_code)
            await self._array.listen_at(centre_hz)
            return find_tones((await self._array.capture()).streams, self._rate_hz)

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
