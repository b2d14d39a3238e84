"""Checks of a radio that measures: stale captures, headroom and the source."""

import itertools
import math
from dataclasses import replace

import numpy as np

from hil.bench.calibration import has_own_source, transmitters
from hil.calibration.power import power_db
from hil.calibration.source import NoSource, find_source
from hil.doctor.response import Survey, survey_controls
from hil.doctor.session import DiagnosticSession
from hil.drivers import Cells, Reading
from hil.drivers.diagnostics import CannotCheck, Check
from hil.drivers.meters import Peak, find_tones
from hil.drivers.radio.phaser import Phaser
from hil.drivers.radio.pluto import Pluto
from hil.drivers.radio.sdr import PROBE_GAINS_DB, PROBE_RISE
from hil.drivers.radio.settings import MOST_STALE_BLOCKS
from hil.drivers.radio.signals import TONE_SEARCH

BACK_OFF_DB = 12
LITTLE_HEADROOM_DB, GOOD_HEADROOM_DB = 3.0, 9.0
WEAK_SNR_DB = 0.0
LEAST_DROP_DB = 3.0
LOOKS = 5
# A Pluto's search for its tone, in fractions of the sample rate.
SEARCH_STEP, SEARCH_STEPS, SAME_TONE = 0.17, 10, 0.01


class Receiver:
    """Works round each fault that it finds, so that the checks that follow can still be made."""

    def __init__(self, session: DiagnosticSession, radio: Phaser | Pluto) -> None:
        self.session, self.radio = session, radio
        self.gain_db = radio.nominal_gain_db
        self.surveys: dict[str, Survey] = {}
        self.saturated = False  # Even at the lowest gain.

    async def check_stale_captures(self, check: Check) -> None:
        self.session.need(self.session.meter)
        radio, discarded = self.radio, self.radio.discard
        stale = await self.session.persist(self._count_stale)
        radio.discard = max(stale or 0, discarded)
        if stale is None:
            raise CannotCheck("a step in gain does not show in the samples")
        message = f"{stale} stale captures follow each change, and the driver discards {discarded}"
        if stale > discarded:
            radio.signal.forget_spurs()  # In stale captures the source stays put too.
            await self.session.persist(radio.connect)
            check.fail(f"{message}, so rewards go to earlier arms", f"set discard to {stale}", stale=stale)
        elif stale:
            remedy = "rewards are right, but steps are slower: look for a relay that buffers, or old firmware"
            check.warn(message, remedy, stale=stale)
        else:
            check.ok("none predates a change", stale=0)

    async def survey(self) -> None:
        """At the highest gain, up to the bench's own, at which no arm clips."""
        while True:
            self.surveys = await survey_controls(self.session)
            readings = [await self.session.read(), *(r for s in self.surveys.values() for r in s.readings)]
            self.gain_db = self.radio.rx_gain_db  # One that is not fixed comes down by itself.
            clipped = any(reading.status == "clipped" for reading in readings)
            if not clipped or self.gain_db == self.radio.lowest_gain_db:
                self.saturated = clipped
                return
            self.gain_db = max(self.gain_db - BACK_OFF_DB, self.radio.lowest_gain_db)
            await self.restore()

    async def restore(self) -> None:
        """Undo what a probe has set."""
        radio = self.radio
        await self.session.persist(lambda: radio.set_rx_gain(self.gain_db))
        if isinstance(radio, Phaser):
            await self.session.persist(lambda: radio.apply(0))

    async def check_headroom(self, check: Check, heard: bool) -> None:
        radio, lowest_db = self.radio, self.radio.lowest_gain_db
        await self.session.read()
        peak = max([(await self.session.persist(radio.capture)).peak for _ in range(LOOKS)])
        # Where the bench does not fix the gain, a run may go down to the lowest.
        judged_db = radio.nominal_gain_db if radio.gain_is_fixed else lowest_db
        headroom_db = round(-20 * math.log10(max(peak, 1e-6)) - (judged_db - radio.rx_gain_db), 1)
        better_db = judged_db + math.floor(headroom_db - GOOD_HEADROOM_DB)
        remedy = f"set rx_gain_db to {better_db}, or remove it"
        if self.saturated or better_db < lowest_db:
            remedy = "weaken the source or move it away" + (
                ", and remove rx_gain_db" if radio.gain_is_fixed else ""
            )
        if self.saturated:
            check.fail("clipping, even at the lowest gain", remedy)
        elif self.gain_db < judged_db:
            message = f"clipping at rx_gain_db {judged_db}: the strongest arms give no reward"
            check.fail(message, remedy, headroom_db=headroom_db)
        elif not heard:
            raise CannotCheck("needs a signal")
        elif headroom_db < LITTLE_HEADROOM_DB:
            check.warn(f"only {headroom_db:g} dB on the strongest arm tried", remedy, headroom_db=headroom_db)
        else:
            has_cells = any(isinstance(arms, Cells) for arms in self.session.controls.values())
            caveat = "; a learnt pattern will be stronger" if has_cells else ""
            at_gain = "" if radio.gain_is_fixed else ", at the lowest gain that a run may choose"
            check.ok(
                f"{headroom_db:g} dB on the strongest arm tried{at_gain}{caveat}", headroom_db=headroom_db
            )

    async def check_source(self, check: Check, recalibration_due: bool) -> bool:
        """Whether a signal is heard, if need be after retuning to it."""
        session, radio = self.session, self.radio
        expected_hz = radio.frequency_hz
        await self.survey()
        if self.saturated:
            raise CannotCheck("needs some headroom")
        if reading := await self._heard():
            self._describe(check, reading)
            return True
        entries = session.bench.resolved["devices"]
        session.need(*transmitters(entries))
        if has_own_source(radio, entries):
            session.need(*session.controls)
            remedy = "check the source's antenna, its level and that both ends have the same signal settings"
            check.fail(f"no source: no signal is heard at {expected_hz / 1e9:g} GHz", remedy)
            return False
        try:
            found_hz = await self._search()
        except NoSource as error:
            session.need(*session.controls)  # The way from the source may lead through one that is out.
            message, _, remedy = str(error).partition(": ")
            check.fail(f"{message}: no tone is heard", remedy)
            return False

        await self.survey()
        off_hz = found_hz - expected_hz
        if abs(off_hz) < TONE_SEARCH * radio.signal.sample_rate_hz and (reading := await self._heard()):
            self._describe(check, reading)
            return True
        message = (
            f"the source is off frequency: its tone is at {found_hz / 1e9:.4f} GHz, "
            f"{abs(off_hz) / 1e6:.1f} MHz from the {expected_hz / 1e9:g} GHz expected"
        )
        remedy = f"set frequency_hz to {found_hz / 1e9:.4f}e9"
        remedy += ", or run 'hil calibrate'" if isinstance(radio, Phaser) else ""
        check.note("warning" if recalibration_due else "fault", message, remedy, source_hz=round(found_hz))
        return not self.saturated

    def _describe(self, check: Check, reading: Reading) -> None:
        details = reading.details or {}
        snr_db = round(details.get("snr_db", details.get("sinr_db")), 1)
        signal = self.radio.signal
        source_hz = round(self.radio.frequency_hz - signal.followed_hz + details["offset_hz"])
        what = "the reference signal" if signal.reference else "a tone"
        message = f"{what} at {source_hz / 1e9:.4f} GHz, {snr_db:g} dB over the noise"
        if snr_db < WEAK_SNR_DB:
            check.warn(message, "bring the source closer, or aim it", source_hz=source_hz, snr_db=snr_db)
        else:
            check.ok(message, source_hz=source_hz, snr_db=snr_db)

    async def _heard(self) -> Reading | None:
        """A reading of the strongest arm. A spur ignores a Phaser's elements, and does not count."""
        radio = self.radio
        readings = [await self.session.read() for _ in range(LOOKS)]
        heard = [reading for reading in readings if (reading.details or {}).get("detected")]
        if len(heard) < 2:
            return None
        if not isinstance(radio, Phaser) or radio.settings.transmit:  # Its own leak may outweigh the path.
            return heard[-1]

        async def shut() -> Reading:
            await radio.set_elements(0.0, 0)
            return await radio.measure()

        left_db = power_db(await self.session.persist(shut)) or 0.0
        await self.restore()
        strongest_db = max(power_db(reading) or 0.0 for reading in heard)
        return heard[-1] if left_db < strongest_db - LEAST_DROP_DB else None

    async def _count_stale(self) -> int | None:
        """The driver makes no count of its own if the bench states one."""
        radio = self.radio

        async def powers(gain_db: int) -> list[float]:
            await radio.set_rx_gain(gain_db)
            blocks = range(MOST_STALE_BLOCKS + 1)
            return [float((await radio.capture()).streams.var(axis=1).sum()) for _ in blocks]

        radio.discard = 0
        before, after = [await powers(gain_db) for gain_db in PROBE_GAINS_DB]
        await powers(self.gain_db)
        if after[-1] <= PROBE_RISE * before[-1]:
            return None
        return int(np.argmax(np.array(after) > max(PROBE_RISE * before[-1], after[-1] / 100)))

    async def _search(self) -> float:
        """Leaves the radio tuned to the tone, or where it was."""
        radio, session = self.radio, self.session
        if isinstance(radio, Phaser):
            found = await find_source(radio, session.procedure)
            await self.restore()
            return found.frequency_hz
        stated_hz, rate_hz = radio.frequency_hz, radio.signal.sample_rate_hz
        tunings_hz = stated_hz + SEARCH_STEP * rate_hz * np.arange(-SEARCH_STEPS, SEARCH_STEPS + 1)
        windows = [await self._lines(hz) for hz in np.unique(np.clip(tunings_hz, *radio.band_hz)).tolist()]
        # A spur or an image moves on the air with the tuning. The source shows in two windows alike.
        steady = [
            line
            for window, following in itertools.pairwise(windows)
            for line, other in itertools.product(window, following)
            if abs(line.frequency_hz - other.frequency_hz) < SAME_TONE * rate_hz
        ]
        found_hz = max(steady, key=lambda line: line.power_db).frequency_hz if steady else stated_hz
        await session.persist(lambda: radio.retune(float(np.clip(found_hz, *radio.band_hz))))
        if not steady:
            reach = f"{SEARCH_STEP * SEARCH_STEPS * rate_hz / 1e6:.0f} MHz of {stated_hz / 1e9:g} GHz"
            raise NoSource(f"no source was found within {reach}: power it, aim it, and check frequency_hz")
        return found_hz

    async def _lines(self, frequency_hz: float) -> list[Peak]:
        radio = self.radio

        async def look() -> list[Peak]:
            await radio.retune(frequency_hz)
            return find_tones((await radio.capture()).streams, radio.signal.sample_rate_hz)

        lines = await self.session.persist(look)
        return [replace(line, frequency_hz=radio.centre_hz + line.frequency_hz) for line in lines]
