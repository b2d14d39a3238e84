"""What a calibration tells a radio."""

from dataclasses import dataclass

import numpy as np

from hil.drivers.arms import Integers

ELEMENTS = 8
FULL_GAIN_CODE = 127


@dataclass(frozen=True)
class Correction:
    """The defaults change nothing. Lists run over elements 1 to 8; a Pluto uses the last two fields alone."""

    phase_deg: tuple[float, ...] = (0.0,) * ELEMENTS  # Added to the wanted phase.
    gain: tuple[float, ...] = (1.0,) * ELEMENTS  # Multiplies the amplitude; 0 turns an element off.
    # For each element, (code, amplitude) points. Without them the code is taken as linear in amplitude.
    gain_curves: tuple[tuple[tuple[int, float], ...], ...] | None = None
    receiver_db: tuple[float, float] = (0.0, 0.0)  # Added to the gain of each receiver.
    source_hz: float | None = None  # Where the external source was found.
    dbm_offset_db: float | None = None  # dBm is dBFS plus this.
    offset_rx_gain_db: float | None = None  # The `rx_gain_db` at which the offset holds, if not the bench's.

    def gain_codes(self) -> Integers:
        """The code that gives each element `gain` times the amplitude at the top of its curve."""
        curves = self.gain_curves or (((0, 0.0), (FULL_GAIN_CODE, 1.0)),) * ELEMENTS
        wanted = []
        for gain, curve in zip(self.gain, curves, strict=True):
            codes, amplitudes = np.array(sorted(curve)).T
            rising = np.maximum.accumulate(amplitudes)  # Noise may dent a measured curve.
            wanted.append(np.interp(gain * rising[-1], rising, codes) if gain > 0 else 0)
        return np.rint(wanted).astype(np.int64)
