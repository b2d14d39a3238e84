"""What the Phaser and the Pluto share: holding the device, measuring, and leaving it silent."""

import abc
import logging
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from hil.drivers.capabilities import Metric, Reading
from hil.drivers.diagnostics import DeviceChecks
from hil.drivers.errors import DeviceFault, DeviceUnusable, SettingError
from hil.drivers.instruments import Capture, Correction, GainState
from hil.drivers.locks import DeviceLock
from hil.drivers.preparation import BenchAccess
from hil.drivers.radio.checks import check_pluto
from hil.drivers.radio.libiio import load_libiio, load_pyadi
from hil.drivers.radio.link import IioLink, together
from hil.drivers.radio.muting import make_safe, mute_sdr
from hil.drivers.radio.sdr import PROBE_GAINS_DB, Sdr, gain_range_db
from hil.drivers.radio.settings import RadioSettings
from hil.drivers.radio.signals import RadioSignal, clipped_sum
from hil.drivers.radio.survey import HeadroomSurvey
from hil.drivers.radio.watchdog import Watchdog, wait_for_other_watchdog

MUTE_ATTEMPTS = 3  # Each on a new connection.
USB_SAMPLES_PER_S = 5e6  # A Pluto's link carries 6 to 7 million.
BACK_OFF_DB = 10  # Of receive gain: one step down after a capture has clipped, and one step back up.
# A lowered gain goes back up once this many captures in a row have had this much headroom, so that a burst,
# or a UE's pass by the source, does not cost gain for good.
QUIET_CAPTURES, QUIET_HEADROOM_DB = 200, 35.0

logger = logging.getLogger(__name__)


class Radio(abc.ABC):
    """A `SampleReceiver` that may also transmit. `uris` are the Pluto's and, on a Phaser, then the Pi's."""

    default_gain_db: int

    def __init__(
        self, settings: RadioSettings, uris: Sequence[str], band_hz: tuple[float, float], receivers: int
    ) -> None:
        self.settings = settings
        self.band_hz = band_hz
        self.frequency_hz = settings.frequency_hz
        self.signal = RadioSignal(settings, mirrored=len(uris) > 1)
        self.discard = settings.discard or 0  # Stale captures that are dropped before each one that counts.
        self._discard_is_known = settings.discard is not None
        self._transmit = settings.transmit
        self._nominal_gain_db = self.default_gain_db if settings.rx_gain_db is None else settings.rx_gain_db
        self._gain_db = self._nominal_gain_db
        self._quiet_captures = 0
        self._survey: HeadroomSurvey | None = None
        self._serial: str | None = None
        self._spurs_found_at_discard = -1
        self._balance_db = np.zeros(receivers)
        capture_s = self.signal.samples * (1 / self.signal.sample_rate_hz + receivers / USB_SAMPLES_PER_S)
        self._links = [IioLink(uri, settings.timeout_s + round(capture_s, 1)) for uri in uris]
        self._sdr = Sdr(self._links[0], self.signal, receivers)
        self._locks: dict[IioLink, DeviceLock] = {}
        self._watchdog: Watchdog | None = None
        self._has_worked = False
        self._has_captured = False
        self._refuse_out_of_band(self.frequency_hz)
        lowest_db, highest_db = gain_range_db(self._lo_hz)
        if not lowest_db <= self._gain_db <= highest_db:
            message = f"in this band the gain is {lowest_db} to {highest_db} dB, not {self._gain_db}"
            raise SettingError(message, "rx_gain_db")

    @property
    def metric(self) -> Metric:
        """What `measure` gives."""
        return self.signal.metric

    @property
    def centre_hz(self) -> float:
        """The frequency on the air that a capture has at DC."""
        return self.frequency_hz - self.signal.offset_hz

    @property
    def rx_gain(self) -> GainState:
        """The limits leave room for the receivers' balance."""
        lowest_db, highest_db = gain_range_db(self._lo_hz)
        lowest_db -= math.floor(self._balance_db.min())
        highest_db -= math.floor(self._balance_db.max())
        is_fixed = self.settings.rx_gain_db is not None
        return GainState(self._gain_db, self._nominal_gain_db, lowest_db, highest_db, is_fixed)

    def calibrate(self, correction: Correction) -> None:
        """Adopt the offset to dBm, shifted to the nominal gain."""
        offset_db, at_gain_db = correction.dbm_offset_db, correction.offset_rx_gain_db
        shift_db = 0 if at_gain_db is None else at_gain_db - self._nominal_gain_db
        self.signal.dbm_offset_db = None if offset_db is None else offset_db + shift_db

    def load_libraries(self) -> str:
        major, minor, *_ = load_libiio().version
        return f"libiio {major}.{minor}, pyadi-iio {load_pyadi().__version__}"

    async def run_checks(self, checks: DeviceChecks) -> None:
        link = IioLink(self._links[0].uri, self.settings.timeout_s)
        keys = "'uri' (the Pi) and 'sdr_uri' (the Pluto)" if len(self._links) > 1 else "'uri'"
        await check_pluto(checks, link, len(self._balance_db), keys)

    async def connect(self) -> Mapping[str, Any]:
        load_pyadi()
        try:
            await self._claim_and_mute()
            self._identify()
            findings = await self._set_up()
        except DeviceUnusable as error:
            if not self._has_worked:
                raise
            # It was set up rightly a moment ago, so it is still starting, or its answer was garbled.
            raise DeviceFault("rejected", str(error)) from None
        self._has_worked = True
        return {
            "serial": self._serial,
            "sdr": self._links[0].catalogue.identity,
            "frequency_hz": self.frequency_hz,
            "rx_gain_db": self._gain_db,
            "discard": self.discard,
            "transmitting": bool(self._transmit),
            **findings,
        }

    async def close(self) -> None:
        """Raises only if the transmitter was in use, and could not be confirmed silent."""
        muted = False
        try:
            if len(self._locks) == len(self._links):
                await make_safe(self._links, MUTE_ATTEMPTS if self._watchdog else 1)
                muted = True
        except (DeviceFault, DeviceUnusable) as error:
            if self._watchdog:
                message = f"the transmitter may still be on ({error}): run `hil safe`, or cut its power"
                raise DeviceFault("link-lost", message) from None
        finally:
            if self._watchdog:
                self._watchdog.release(muted)
                self._watchdog = None
            await self._release()

    async def make_safe(self) -> None:
        """Mute, without `connect`. Raises if another process holds the radio, or if it cannot confirm."""
        load_libiio()
        try:
            await make_safe(self._links, MUTE_ATTEMPTS, self._claim)
        finally:
            await self._release()

    async def prepare(self, bench: BenchAccess, earlier: Mapping[str, Any] | None) -> Mapping[str, Any]:
        """Wait for the signal, and lower a gain that is not fixed until the strongest arm has headroom."""
        survey = self._survey = self._survey or HeadroomSurvey(bench, self.settings.signal_wait_s)
        await survey.run()
        if earlier and earlier["detected"] and survey.full_scale_gain_db > earlier["rx_gain_db"]:
            await self._move_gain(earlier["rx_gain_db"])
        else:
            await self._move_gain(survey.safe_gain_db)
        self._survey = None
        if not survey.detected:
            logger.warning(
                "no signal was found on the arms tried, so rewards are noise until one is: run `hil doctor`"
            )
        if survey.clipped:
            remedy = "lower or remove rx_gain_db" if self.rx_gain.is_fixed else "weaken the source"
            logger.warning("the strongest arms clip the receiver, and will give no reward: %s", remedy)
        return {
            "detected": survey.detected,
            "rx_gain_db": self._gain_db,
            "headroom_db": round(survey.full_scale_gain_db - self._gain_db, 1),
        }

    async def measure(self) -> Reading:
        reading = await self._read()
        if self.signal.unconfirmed:
            reading = await self._read()
        if self.signal.retune_by_hz and not self._transmit:
            self.frequency_hz += self.signal.retune_by_hz
            self.signal.restart_tracking(self.signal.followed_hz + self.signal.retune_by_hz)
            await self._tune()
        return reading

    async def verify(self) -> None:
        """For a radio that does not measure. One that does is checked with each capture."""
        if not self._has_captured:
            await self._check()
            await self._check_late_writes()

    async def capture(self) -> Capture:
        """Each receiver's samples, taken after this call, with the radio seen to hold its settings."""
        self._has_captured = True
        capture: Capture = (await together(self._sdr.capture(self.discard), self._check()))[0]
        await self._check_late_writes()  # Last, so that none can land between this check and the samples.
        return capture

    async def retune(self, frequency_hz: float) -> None:
        """Raises `SettingError` outside the radio's band, or the band that it may transmit in."""
        self._refuse_out_of_band(frequency_hz)
        self.frequency_hz = frequency_hz
        self.signal.restart_tracking()
        await (self.connect() if self._transmit else self._tune())

    async def set_rx_gain(self, gain_db: int) -> None:
        """It changes what `capture` gives. Powers stay referred to the nominal gain."""
        self._gain_db = gain_db
        await self._sdr.set_gains(self._rx_gains_db())

    @property
    @abc.abstractmethod
    def _lo_hz(self) -> float:
        """The frequency that the Pluto itself is tuned to."""

    async def _set_up(self) -> Mapping[str, Any]:
        """From muted to ready. Returns what it adds to the identity."""
        await self._sdr.set_up(self._lo_hz, self._rx_gains_db())
        await self._start()
        return {}

    async def _tune(self) -> None:
        await self._sdr.tune(self._lo_hz)

    async def _check(self) -> None:
        if self._watchdog and not self._watchdog.alive:
            raise DeviceFault("reset", "the watchdog that guards the transmitter has ended")
        await self._sdr.check()

    async def _set_probe_level(self, high: bool) -> None:
        """Noise alone is signal enough to show a step in gain."""
        await self._sdr.set_gains([PROBE_GAINS_DB[high]] * len(self._balance_db))

    async def _start(self) -> None:
        """With the receive path set up: learn how stale its captures are, then transmit if asked."""
        if not self._discard_is_known:
            await self._set_probe_level(high=False)
            await self._sdr.open_buffer()
            self.discard = await self._sdr.count_stale_blocks(lambda: self._set_probe_level(high=True))
            self._discard_is_known = True
            await self._sdr.set_gains(self._rx_gains_db())
        else:
            await self._sdr.open_buffer()
        # In stale captures the source keeps its place too, so spurs are found again if more are discarded.
        if self.signal.is_tone and self.discard > self._spurs_found_at_discard:
            await self._sdr.find_spurs(self._lo_hz, self.discard)
            self._spurs_found_at_discard = self.discard
        if not self._transmit:
            return
        if self._watchdog and not self._watchdog.alive:
            self._watchdog.release(muted=True)
            self._watchdog = None
        addresses = [link.address for link in self._links]
        self._watchdog = self._watchdog or Watchdog(addresses, self.settings.timeout_s)
        await self._watchdog.wait_until_ready()
        await self._sdr.transmit(self._lo_hz, self._transmit.gain_db)

    async def _read(self) -> Reading:
        """A capture that clips is taken again at a lower gain, if the gain may be lowered."""
        if self._quiet_captures == QUIET_CAPTURES:
            await self._move_gain(self._gain_db + BACK_OFF_DB)
        capture = await self.capture()
        while capture.clipped and await self._move_gain(self._gain_db - BACK_OFF_DB):
            capture = await self.capture()
        is_quiet = capture.headroom_db > QUIET_HEADROOM_DB
        self._quiet_captures = self._quiet_captures % QUIET_CAPTURES + 1 if is_quiet else 0
        # The receivers' gains go in whole decibels, so the rest of their balance is made here.
        weights, streams = 10 ** (self._balance_db % 1 / 20), capture.streams
        summed = clipped_sum(weights[:, None] * streams) if capture.clipped else weights @ streams
        to_nominal = 10 ** ((self._nominal_gain_db - self._gain_db) / 20)
        levels = {"rx_gain_db": self._gain_db, "headroom_db": round(capture.headroom_db, 1)}
        return self.signal.reading(to_nominal * summed, capture.clipped, levels)

    async def _move_gain(self, wanted_db: float) -> bool:
        """Unless it is fixed, and never above the nominal gain. Returns whether it changed."""
        gain = self.rx_gain
        gain_db = (
            gain.db if gain.is_fixed else min(max(math.floor(wanted_db), gain.lowest_db), gain.nominal_db)
        )
        if changed := gain_db != gain.db:
            await self.set_rx_gain(gain_db)
        return changed

    def _rx_gains_db(self) -> list[int]:
        return [self._gain_db + math.floor(balance_db) for balance_db in self._balance_db]

    def _identify(self) -> None:
        """After a fault, an address may lead to another unit: every Pluto starts with the same one."""
        serials = (link.catalogue.identity.get("hw_serial", "").strip() for link in self._links)
        serial = "+".join(serials).rstrip("+") or None
        if self._serial and serial != self._serial:
            raise DeviceUnusable(f"{self._links[0].uri} now leads to the unit {serial}, not {self._serial}")
        self._serial = serial

    def _refuse_out_of_band(self, frequency_hz: float) -> None:
        low_hz, high_hz = self.band_hz
        if not low_hz <= frequency_hz <= high_hz:
            band = f"{low_hz / 1e9:g} to {high_hz / 1e9:g} GHz"
            raise SettingError(f"this radio works from {band}, not at {frequency_hz / 1e9:g}", "frequency_hz")
        if not self._transmit:
            return
        half_hz, stated_hz = self.signal.width_hz / 2, self.settings.frequency_hz
        low_hz, high_hz = self._transmit.band_hz or (stated_hz - half_hz, stated_hz + half_hz)
        if frequency_hz - half_hz < low_hz or frequency_hz + half_hz > high_hz:
            needed = f"{(frequency_hz - half_hz) / 1e9:g} to {(frequency_hz + half_hz) / 1e9:g} GHz"
            raise SettingError(f"the signal would take {needed}, which is outside band_hz", "transmit")

    async def _claim(self, link: IioLink) -> None:
        await link.resolve_address()
        lock = self._locks.get(link) or DeviceLock(link.address)
        lock.acquire()
        self._locks[link] = lock

    async def _claim_and_mute(self) -> None:
        await self._claim(link := self._links[0])
        if not self._watchdog:
            await wait_for_other_watchdog(link.address)
        await mute_sdr(link)

    async def _release(self) -> None:
        self._serial = self._survey = None
        try:
            await together(*(link.close() for link in self._links))
        finally:
            while self._locks:
                self._locks.popitem()[1].release()

    async def _check_late_writes(self) -> None:
        for link in self._links:
            await link.check_late_writes()
