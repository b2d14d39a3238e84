"""Power and SNR of a carrier that drifts, and that vanishes whenever the beam has a null on it."""

from dataclasses import dataclass

from hil.drivers.arms import Complexes, Floats
from hil.drivers.meters.spectrum import Peak, Samples, Spectrum, decibels

_IMAGE_DB = 15.0  # An image is at least this much weaker than the line that it mirrors.


@dataclass(frozen=True, slots=True)
class ToneEstimate:
    """Powers in dBFS. Where the tone is not `detected`, they are read at the frequency it last had."""

    power_db: float
    snr_db: float  # Over the noise in the whole sampled band.
    noise_db: float
    frequency_hz: float
    detected: bool


class ToneMeter:
    """Reads the strongest line within `search_hz` of where the tone is expected, or half that of where it was.

    No level is remembered and no line is ever ruled out, so no capture can spoil a later one. `spurs` is from
    `find_spurs`. A line that the capture before did not have is `unconfirmed`: it may be a passing burst, and
    another capture will tell. A tone within two bins of DC cannot be told from the receiver's offset.
    """

    def __init__(
        self, sample_rate_hz: float, expected_hz: float, search_hz: float, spurs: Floats | None = None
    ) -> None:
        self._sample_rate_hz = sample_rate_hz
        self._expected_hz = expected_hz
        self._search_hz = search_hz
        self._spurs = spurs
        self._previous: Peak | None = None
        self.frequency_hz = expected_hz  # Where the tone was last confirmed.
        self.unconfirmed = False

    def measure(self, samples: Samples) -> ToneEstimate:
        spectrum = Spectrum(samples, self._sample_rate_hz, self._spurs)
        line, detected = self._find(spectrum)
        noise_db = decibels(spectrum.noise(line))
        return ToneEstimate(line.power_db, line.power_db - noise_db, noise_db, line.frequency_hz, detected)

    def amplitudes(self, streams: Samples) -> Complexes:
        """The tone's (C,) amplitudes in (C, n) simultaneous streams, up to a phase that they share."""
        spectrum = Spectrum(streams, self._sample_rate_hz, self._spurs)
        return spectrum.amplitudes(self._find(spectrum)[0])

    def _find(self, spectrum: Spectrum) -> tuple[Peak, bool]:
        previous, line = self._previous, self._strongest(spectrum)
        self._previous, self.unconfirmed = line, line is not None
        if line is None:
            return Peak(self.frequency_hz, decibels(spectrum.faint_power(self.frequency_hz)), 0.0), False
        if previous and abs(line.frequency_hz - previous.frequency_hz) <= line.reach_hz:
            self.frequency_hz, self.unconfirmed = line.frequency_hz, False
        return line, True

    def _strongest(self, spectrum: Spectrum) -> Peak | None:
        stronger: list[Peak] = []
        for line in spectrum.peaks():
            in_reach = (
                abs(line.frequency_hz - self._expected_hz) <= self._search_hz
                or abs(line.frequency_hz - self.frequency_hz) <= self._search_hz / 2
            )
            if in_reach and not any(_is_image(line, other) for other in stronger):
                return line
            stronger.append(line)
        return None


def _is_image(line: Peak, of: Peak) -> bool:
    return abs(line.frequency_hz + of.frequency_hz) <= of.reach_hz and line.power_db < of.power_db - _IMAGE_DB
