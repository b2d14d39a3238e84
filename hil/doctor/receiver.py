"""Checks of a meter that hands out samples: stale captures, the source and headroom."""

import math
from collections.abc import Awaitable, Callable

import numpy as np

from hil.bench.calibration import has_own_source
from hil.calibration.procedure import Procedure
from hil.calibration.source import NoSource, find_source
from hil.doctor.response import survey_controls
from hil.doctor.session import DiagnosticSession
from hil.drivers import Cells, Reading
from hil.drivers.diagnostics import CannotCheck, Check
from hil.drivers.instruments import PhasedArray, SampleReceiver

BACK_OFF_DB = 12  # A large step, since each costs a whole survey.
LITTLE_HEADROOM_DB, GOOD_HEADROOM_DB = 3.0, 9.0
WEAK_SNR_DB = 0.0
LOOKS = 5  # Readings of the strongest arm, since noise may hide the signal in one.
MOST_STALE_CAPTURES = 64
# Stale captures are those that miss a step in gain, which is large enough to show in noise alone.
GAIN_STEP_DB, LEAST_POWER_RISE = 40, 4.0


class ReceiverChecks:
    """Works round each fault that it finds, so that the checks that follow can still be made."""

    def __init__(self, session: DiagnosticSession, radio: SampleReceiver) -> None:
        self.session, self.radio = session, radio
        self.gain_db = radio.rx_gain.nominal_db  # Lowered until no arm clips.
        self.saturated = False  # Even at the lowest gain.
        self.checks: dict[str, Callable[[Check], Awaitable[None]]] = {
            "stale captures": self._check_stale_captures,
            "source": self._check_source,
            "headroom": self._check_headroom,
        }

    async def run(self) -> None:
        """Make the checks in order, since each relies on those before it."""
        for name, make in self.checks.items():
            with self.session.checking(name, self.session.meter) as check:
                await make(check)

    async def _check_stale_captures(self, check: Check) -> None:
        self.session.need(self.session.meter)
        radio, discarded = self.radio, self.radio.discard
        stale = await self.session.retry(self._count_stale)
        radio.discard = max(stale or 0, discarded)
        if stale is None:
            raise CannotCheck("a step in gain does not show in the samples")
        message = f"{stale} stale captures follow each change, and the driver discards {discarded}"
        if stale > discarded:
            # What the driver measured as it connected came from stale captures too.
            await self.session.retry(self.session.devices[self.session.meter].connect)
            check.fail(f"{message}, so rewards go to earlier arms", f"set discard to {stale}", stale=stale)
        elif stale:
            remedy = "rewards are right, but steps are slower: look for a relay that buffers, or old firmware"
            check.warn(message, remedy, stale=stale)
        else:
            check.ok("none predates a change", stale=0)

    async def _survey(self) -> None:
        """At the highest gain, up to the bench's own, at which no arm clips."""
        while True:
            readings = [*await survey_controls(self.session), await self.session.read()]
            self.gain_db = self.radio.rx_gain.db  # One that is not fixed comes down by itself.
            clipped = any(reading.status == "clipped" for reading in readings)
            if not clipped or self.gain_db == self.radio.rx_gain.lowest_db:
                self.saturated = clipped
                return
            self.gain_db = max(self.gain_db - BACK_OFF_DB, self.radio.rx_gain.lowest_db)
            await self.restore()

    async def restore(self) -> None:
        """Undo what a probe has set."""
        await self.session.retry(lambda: self.radio.set_rx_gain(self.gain_db))

    async def _check_headroom(self, check: Check) -> None:
        radio, lowest_db = self.radio, self.radio.rx_gain.lowest_db
        await self.session.read()
        peak = max([(await self.session.retry(radio.capture)).peak for _ in range(LOOKS)])
        # Where the bench does not fix the gain, a run may go down to the lowest.
        run_gain_db = radio.rx_gain.nominal_db if radio.rx_gain.is_fixed else lowest_db
        headroom_db = round(-20 * math.log10(max(peak, 1e-6)) - (run_gain_db - radio.rx_gain.db), 1)
        better_db = run_gain_db + math.floor(headroom_db - GOOD_HEADROOM_DB)
        remedy = f"set rx_gain_db to {better_db}, or remove it"
        if self.saturated or better_db < lowest_db:
            remedy = "weaken the source or move it away" + ", and remove rx_gain_db" * radio.rx_gain.is_fixed
        if self.saturated:
            check.fail("clipping, even at the lowest gain", remedy)
        elif self.gain_db < run_gain_db:
            message = f"clipping at rx_gain_db {run_gain_db}: the strongest arms give no reward"
            check.fail(message, remedy, headroom_db=headroom_db)
        elif not self.session.has_signal:
            raise CannotCheck("needs a signal")
        elif headroom_db < LITTLE_HEADROOM_DB:
            check.warn(f"only {headroom_db:g} dB on the strongest arm tried", remedy, headroom_db=headroom_db)
        else:
            has_cells = any(isinstance(arms, Cells) for arms in self.session.controls.values())
            caveat = "; a learnt pattern will be stronger" if has_cells else ""
            at_gain = "" if radio.rx_gain.is_fixed else ", at the lowest gain that a run may choose"
            check.ok(
                f"{headroom_db:g} dB on the strongest arm tried{at_gain}{caveat}", headroom_db=headroom_db
            )

    async def _check_source(self, check: Check) -> None:
        """Whether there is a signal, if need be after retuning to it."""
        session, radio = self.session, self.radio
        expected_hz = radio.frequency_hz
        await self._survey()
        if self.saturated:
            raise CannotCheck("needs some headroom")
        if found := await self.detections():
            return self._report_source(check, found[-1], expected_hz)
        session.need(*session.bench.transmitters)
        if has_own_source(session.bench, radio):
            session.need(*session.controls)
            remedy = "check the source's antenna, its level and that both ends have the same signal settings"
            return check.fail(f"no source: no signal is received at {expected_hz / 1e9:g} GHz", remedy)
        try:
            found_hz = (await find_source(radio, Procedure(session.retry))).frequency_hz
        except NoSource as error:
            session.need(*session.controls)  # The way from the source may lead through one that is out.
            return check.fail(f"{error.problem}: no tone is received", error.remedy or "")

        off_hz, tuned_hz = found_hz - expected_hz, radio.frequency_hz
        await self.restore()
        await self._survey()
        if abs(off_hz) < radio.signal.search_hz and (found := await self.detections()):
            return self._report_source(check, found[-1], tuned_hz)
        message = (
            f"the source is off frequency: its tone is at {found_hz / 1e9:.4f} GHz, "
            f"{abs(off_hz) / 1e6:.1f} MHz from the {expected_hz / 1e9:g} GHz expected"
        )
        remedy = f"set frequency_hz to {found_hz / 1e9:.4f}e9"
        remedy += ", or run 'hil calibrate'" if isinstance(radio, PhasedArray) else ""
        # A refused calibration file may have known where the source is.
        report = check.warn if session.diagnosis.find("calibration").status == "fault" else check.fail
        session.has_signal = not self.saturated
        return report(message, remedy, source_hz=round(found_hz))

    def _report_source(self, check: Check, reading: Reading, tuned_hz: float) -> None:
        self.session.has_signal = True
        details = reading.details or {}
        snr_db = round(details.get("snr_db", details.get("sinr_db")), 1)
        source_hz = round(tuned_hz + details["offset_hz"])
        what = "a tone" if self.radio.signal.is_tone else "the reference signal"
        message = f"{what} at {source_hz / 1e9:.4f} GHz, {snr_db:g} dB over the noise"
        if snr_db < WEAK_SNR_DB:
            check.warn(message, "bring the source closer, or aim it", source_hz=source_hz, snr_db=snr_db)
        else:
            check.ok(message, source_hz=source_hz, snr_db=snr_db)

    async def detections(self) -> list[Reading]:
        """The readings of the strongest arm that show the signal. One alone may be noise, and is dropped."""
        readings = [await self.session.read() for _ in range(LOOKS)]
        found = [reading for reading in readings if (reading.details or {}).get("detected")]
        return found if len(found) > 1 else []

    async def _count_stale(self) -> int | None:
        """Counted afresh, since the driver's `discard` may be a wrong figure from the bench file."""
        radio, gain = self.radio, self.radio.rx_gain

        async def powers(gain_db: int) -> list[float]:
            await radio.set_rx_gain(gain_db)
            blocks = range(MOST_STALE_CAPTURES + 1)
            return [float((await radio.capture()).streams.var(axis=1).sum()) for _ in blocks]

        radio.discard = 0
        low_db = max(gain.lowest_db, min(0, gain.highest_db - GAIN_STEP_DB))
        before, after = await powers(low_db), await powers(min(low_db + GAIN_STEP_DB, gain.highest_db))
        await powers(self.gain_db)
        if after[-1] <= LEAST_POWER_RISE * before[-1]:
            return None
        return int(np.argmax(np.array(after) > max(LEAST_POWER_RISE * before[-1], after[-1] / 100)))
