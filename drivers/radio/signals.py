"""The signal that a radio listens for or sends, and the reward that is read from it."""

import logging
import math
from collections.abc import Awaitable, Callable

import numpy as np

from hil.drivers.arms import Complexes
from hil.drivers.capabilities import Metric, Reading
from hil.drivers.errors import SettingError
from hil.drivers.instruments import Capture
from hil.drivers.meters import ExpectedSignal, ReferenceMeter, ReferenceSignal, ToneMeter, find_spurs
from hil.drivers.radio.settings import RadioSettings

TONE_METRICS = ("tone_power", "tone_snr")
# As fractions of the sample rate. At 30 MS/s the tone is 3 MHz from DC, in a passband of 18 MHz.
TONE_OFFSET, TONE_FILTER = 1 / 10, 0.6
SPUR_TUNINGS = (1.0, 1.3)  # Far enough to take the source out of the band.
MID_BAND_HZ = 2.4e9  # Every AD936x can tune towards this.
MOST_CLOCK_ERROR = 55e-6  # Two crystals that are each 25 ppm off, and their drift.
READINGS_BEFORE_WARNING = 100  # More than a sweep of the default beams.
UNITS = {"tone_snr": "dB", "sinr": "dB", "rate": "dB(bit/s)"}

logger = logging.getLogger(__name__)


class RadioSignal(ExpectedSignal):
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
        self.reference = None if is_tone else _reference_signal(settings)
        if self.reference:
            rate_hz, samples = self.reference.sample_rate_hz, self.reference.capture_samples
            offset_hz, self.width_hz = 0.0, self.reference.bandwidth_hz
            filter_hz = min(1.2 * self.width_hz, 56e6)
            if rate_hz > 61.44e6:
                raise SettingError("this signal needs more than the 61.44 MS/s of an AD936x", "reference")
        else:
            rate_hz, samples = settings.sample_rate_hz, settings.samples
            offset_hz = round(TONE_OFFSET * rate_hz) * (-1.0 if mirrored else 1.0)
            self.width_hz, filter_hz = 0.0, TONE_FILTER * rate_hz
        super().__init__(rate_hz, samples, filter_hz, offset_hz, is_tone, bool(settings.transmit))
        self._readings_until_warning = READINGS_BEFORE_WARNING
        self.restart_tracking()

    def restart_tracking(self, followed_hz: float = 0.0) -> None:
        """Look for the signal afresh, with the radio tuned `followed_hz` from where it was first expected."""
        self.followed_hz = followed_hz
        self.retune_by_hz = 0.0  # How far to retune, for a tone that nears DC, a spur or the filter's edge.
        self._meter = (
            ReferenceMeter(self.reference, self._max_offset_hz) if self.reference else self.tone_meter()
        )

    async def find_spurs(
        self,
        lo_hz: float,
        tune: Callable[[float], Awaitable[None]],
        capture: Callable[[], Awaitable[Capture]],
    ) -> None:
        """Learn which lines are the receiver's own: they keep their place when its LO is tuned away."""
        captures = []
        for tuning in SPUR_TUNINGS:
            await tune(lo_hz + math.copysign(tuning * self.sample_rate_hz, MID_BAND_HZ - lo_hz))
            captures.append((await capture()).streams)
        await tune(lo_hz)
        # Runs read the receivers' sum, and calibration reads them apart.
        self.set_spurs(np.maximum(find_spurs(captures), find_spurs([each.sum(axis=0) for each in captures])))
        self.restart_tracking(self.followed_hz)

    @property
    def unconfirmed(self) -> bool:
        """Whether the last reading was of a line in a new place, so that it should be taken again."""
        return isinstance(self._meter, ToneMeter) and self._meter.unconfirmed

    @property
    def metric(self) -> Metric:
        """Powers are in dBm once a calibration has given the offset."""
        power_unit = "dBFS" if self.dbm_offset_db is None else "dBm"
        return Metric(self._metric, UNITS.get(self._metric, power_unit))

    def reading(self, samples: Complexes) -> Reading:
        """The reward and its details, from (samples,) at the nominal gain."""
        offset_db = self.dbm_offset_db or 0.0
        if isinstance(self._meter, ToneMeter):
            tone = self._meter.measure(samples)
            drift_hz = tone.frequency_hz - self.offset_hz
            if tone.detected and not self.unconfirmed:
                self.retune_by_hz = self.retuning_hz(tone.frequency_hz)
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

    def _warn_if_never_found(self, detected: bool) -> None:
        self._readings_until_warning = -1 if detected else self._readings_until_warning - 1
        if self._readings_until_warning == 0:
            logger.warning(
                "no signal in the first %d readings, so the rewards are noise: run `hil doctor`",
                READINGS_BEFORE_WARNING,
            )


def _reference_signal(settings: RadioSettings) -> ReferenceSignal:
    try:
        return ReferenceSignal(**settings.reference.model_dump())
    except SettingError as error:
        raise SettingError(f"{error.key}: {error}", "reference") from None
