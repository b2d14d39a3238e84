"""The signal that a radio listens for or sends, and the reward that is read from it."""

import logging
import math
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING

import numpy as np

from hil.drivers.arms import Complexes, Floats
from hil.drivers.capabilities import Metric, Reading
from hil.drivers.errors import SettingError
from hil.drivers.meters import ReferenceMeter, ReferenceSignal, ToneMeter, find_spurs
from hil.drivers.radio.settings import RadioSettings

if TYPE_CHECKING:
    from hil.drivers.radio.sdr import Capture

TONE_METRICS = ("tone_power", "tone_snr")
# As fractions of the sample rate. At 30 MS/s the tone is 3 MHz from DC, and is sought within 2.5 MHz of that.
TONE_OFFSET = 1 / 10
TONE_SEARCH = 1 / 12
TONE_FILTER = 0.6
SPUR_CLEARANCE = 1 / 60  # A tone that comes nearer to a spur is tuned away from it.
SPUR_TUNINGS = (1.0, 1.3)  # Far enough to take the source out of the band.
MID_BAND_HZ = 2.4e9  # Every AD936x can tune towards this.
MOST_CLOCK_ERROR = 55e-6  # Two crystals that are each 25 ppm off, and their drift.
PATIENT_READINGS = 100
UNITS = {"tone_snr": "dB", "sinr": "dB", "rate": "dB(bit/s)"}

logger = logging.getLogger(__name__)


class Signal:
    """Offsets are from the centre of the band that is sampled. A `mirrored` radio turns that band over."""

    def __init__(self, settings: RadioSettings, mirrored: bool) -> None:
        sent = settings.transmit.signal if settings.transmit else None
        self._metric = settings.metric or ("rsrp" if sent == "reference" else "tone_power")
        is_tone = self._metric in TONE_METRICS
        if sent and (sent == "tone") != is_tone:
            raise SettingError(f"{self._metric} cannot be read from the {sent} signal that is sent", "metric")
        self.dbm_offset_db: float | None = None
        self.mirrored = mirrored
        self._max_offset_hz = MOST_CLOCK_ERROR * settings.frequency_hz
        self._spurs: Floats | None = None
        self._spurs_hz: Floats = np.zeros(0)
        self.reference = None if is_tone else _reference_signal(settings)
        if self.reference:
            self.sample_rate_hz, self.samples = self.reference.sample_rate_hz, self.reference.capture_samples
            self.offset_hz, self.width_hz = 0.0, self.reference.bandwidth_hz
            self.filter_hz = min(1.2 * self.width_hz, 56e6)
            if self.sample_rate_hz > 61.44e6:
                raise SettingError("this signal needs more than the 61.44 MS/s of an AD936x", "reference")
        else:
            self.sample_rate_hz, self.samples = settings.sample_rate_hz, settings.samples
            self.offset_hz = round(TONE_OFFSET * self.sample_rate_hz) * (-1.0 if mirrored else 1.0)
            self.width_hz, self.filter_hz = 0.0, TONE_FILTER * self.sample_rate_hz
        self._readings_until_warning = PATIENT_READINGS
        self.forget()

    def forget(self, followed_hz: float = 0.0) -> None:
        """Look for the signal afresh, with the radio tuned `followed_hz` from where it was first expected."""
        self.followed_hz = followed_hz
        self.strayed_hz = 0.0  # How far to retune, for a tone that nears DC, a spur or the filter's edge.
        self._meter = (
            ReferenceMeter(self.reference, self._max_offset_hz) if self.reference else self.tone_meter()
        )

    def tone_meter(self) -> ToneMeter:
        return ToneMeter(self.sample_rate_hz, self.offset_hz, TONE_SEARCH * self.sample_rate_hz, self._spurs)

    async def find_spurs(
        self,
        lo_hz: float,
        tune: Callable[[float], Awaitable[None]],
        capture: Callable[[], Awaitable["Capture"]],
    ) -> None:
        """Learn once which lines are the receiver's own: they keep their place when its LO is tuned away."""
        if self.reference or self._spurs is not None:
            return
        captures = []
        for tuning in SPUR_TUNINGS:
            await tune(lo_hz + math.copysign(tuning * self.sample_rate_hz, MID_BAND_HZ - lo_hz))
            captures.append((await capture()).streams)
        await tune(lo_hz)
        # Runs read the receivers' sum, and calibration reads them apart.
        self._spurs = np.maximum(find_spurs(captures), find_spurs([each.sum(axis=0) for each in captures]))
        bins_hz = np.asarray(np.fft.fftfreq(self.samples, 1 / self.sample_rate_hz), float)
        self._spurs_hz = bins_hz[self._spurs > 0]
        self.forget(self.followed_hz)

    def forget_spurs(self) -> None:
        """Have them found again at the next connection."""
        self._spurs = None

    @property
    def unconfirmed(self) -> bool:
        """Whether the last reading was of a line in a new place, so that it should be taken again."""
        return isinstance(self._meter, ToneMeter) and self._meter.unconfirmed

    @property
    def metric(self) -> Metric:
        power_unit = "dBFS" if self.dbm_offset_db is None else "dBm"
        return Metric(self._metric, UNITS.get(self._metric, power_unit))

    def reading(self, samples: Complexes) -> Reading:
        offset_db = self.dbm_offset_db or 0.0
        if isinstance(self._meter, ToneMeter):
            tone = self._meter.measure(samples)
            drift_hz = tone.frequency_hz - self.offset_hz
            if tone.detected and not self.unconfirmed:
                self.strayed_hz = self.retuning_hz(tone.frequency_hz)
            rewards = {"tone_power": tone.power_db + offset_db, "tone_snr": tone.snr_db}
            details = {
                "power_db": rewards["tone_power"],
                "snr_db": tone.snr_db,
                "offset_hz": round(self.followed_hz + drift_hz),
                "detected": tone.detected,
            }
        else:
            found = self._meter.measure(samples)
            rate_db = 10 * math.log10(found.rate_bps)
            rewards = {"rsrp": found.rsrp_db + offset_db, "sinr": found.sinr_db, "rate": rate_db}
            details = {
                "rsrp_db": rewards["rsrp"],
                "sinr_db": found.sinr_db,
                "rate_bps": found.rate_bps,
                "offset_hz": round(found.offset_hz),
                "detected": found.detected,
            }
        self._warn_if_never_found(bool(details["detected"]))
        return Reading(rewards[self._metric], details=details)

    def retuning_hz(self, tone_hz: float) -> float:
        """How far to retune for a tone at this offset: 0 while it is within the search and clear of spurs."""
        search_hz, clearance_hz = TONE_SEARCH * self.sample_rate_hz, SPUR_CLEARANCE * self.sample_rate_hz

        def clear(offset_hz: float, by_hz: float) -> bool:
            return bool(np.all(np.abs(self._spurs_hz - offset_hz) > by_hz))

        within = abs(tone_hz - self.offset_hz) <= search_hz
        if within and clear(tone_hz, clearance_hz):
            return 0.0
        places_hz = (self.offset_hz + step * clearance_hz for step in (0, 1, -1, 2, -2, 3, -3))
        otherwise_hz = tone_hz if within else self.offset_hz
        return tone_hz - next((hz for hz in places_hz if clear(hz, 2 * clearance_hz)), otherwise_hz)

    def _warn_if_never_found(self, detected: bool) -> None:
        self._readings_until_warning = -1 if detected else self._readings_until_warning - 1
        if self._readings_until_warning == 0:
            logger.warning(
                "no signal in the first %d readings, so the rewards are noise: run `hil doctor`",
                PATIENT_READINGS,
            )


def _reference_signal(settings: RadioSettings) -> ReferenceSignal:
    try:
        return ReferenceSignal(**settings.reference.model_dump())
    except SettingError as error:
        raise SettingError(f"{error.key}: {error}", "reference") from None
