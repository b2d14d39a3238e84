"""The signal that a receiver expects, and where a tone should lie in its captures."""

from dataclasses import dataclass

import numpy as np

from hil.drivers.arms import Floats
from hil.drivers.meters.tone import ToneMeter

# As fractions of the sample rate.
_TONE_SEARCH = 1 / 12  # 2.5 MHz either way at 30 MS/s, which keeps clear of DC and of the filter's edge.
_SPUR_CLEARANCE = 1 / 60  # A tone that comes nearer to a spur is tuned away from it.


@dataclass
class ExpectedSignal:
    """A receiver's captures, and the place of its signal in them."""

    sample_rate_hz: float
    samples: int  # In a capture.
    filter_hz: float  # The width of the passband.
    offset_hz: float  # Of the signal from DC. A tone needs about a tenth of the sample rate.
    is_tone: bool = True
    self_transmitted: bool = False  # Whether the receiver is its own source, so that the signal cannot drift.

    def __post_init__(self) -> None:
        self.set_spurs(np.zeros(self.samples))

    def set_spurs(self, spurs: Floats) -> None:
        """Take the receiver's own lines, as `find_spurs` gives them."""
        self._spurs = spurs if spurs.any() else None
        self._spurs_hz = np.fft.fftfreq(self.samples, 1 / self.sample_rate_hz)[spurs > 0]

    @property
    def search_hz(self) -> float:
        """How far either side of its place a tone is looked for."""
        return _TONE_SEARCH * self.sample_rate_hz

    def tone_meter(self) -> ToneMeter:
        """A new meter, which has not yet seen the tone."""
        return ToneMeter(self.sample_rate_hz, self.offset_hz, self.search_hz, self._spurs)

    def retuning_hz(self, tone_hz: float) -> float:
        """How far to retune for a tone at this offset: 0 while it is within the search and clear of spurs."""
        clearance_hz = _SPUR_CLEARANCE * self.sample_rate_hz

        def clear(offset_hz: float, by_hz: float) -> bool:
            return bool(np.all(np.abs(self._spurs_hz - offset_hz) > by_hz))

        within = abs(tone_hz - self.offset_hz) <= self.search_hz
        if within and clear(tone_hz, clearance_hz):
            return 0.0
        places_hz = (self.offset_hz + step * clearance_hz for step in (0, 1, -1, 2, -2, 3, -3))
        otherwise_hz = tone_hz if within else self.offset_hz
        return tone_hz - next((hz for hz in places_hz if clear(hz, 2 * clearance_hz)), otherwise_hz)
