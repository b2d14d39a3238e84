"""A driver for an in-process array of five elements, unlike a Phaser in every number, with errors to find."""

import numpy as np

from hil.drivers import Metric, Reading
from hil.drivers.array import ArrayArms, array_arms
from hil.drivers.geometry import panel_positions
from hil.drivers.instruments import ArrayLayout, Capture, Correction, GainState
from hil.drivers.meters import ExpectedSignal


class SmallArray:
    class Settings(ArrayArms):
        errors_deg: tuple[float, ...]
        gains: tuple[float, ...]
        source_hz: float = 2.4e9
        swapped: bool = False

    layout = ArrayLayout(receivers=(0, 0, 0, 1, 1), phase_steps=64, full_gain_code=255)
    positions = panel_positions(1, 5, 0.5, 0)
    signal = ExpectedSignal(sample_rate_hz=2e6, samples=1024, filter_hz=1.6e6, offset_hz=2e5)
    metric = Metric("tone_power", "dBFS")
    band_hz = (2.3e9, 2.5e9)
    frequency_hz = 2.4e9
    rx_gain = GainState(db=10, nominal_db=10, lowest_db=5, highest_db=30)
    settle_s = 0.0
    discard = 0

    def __init__(self, settings):
        self.settings, self.correction, self.weights = settings, Correction(), np.zeros(5)
        self.errors = np.multiply(settings.gains, np.exp(1j * np.radians(settings.errors_deg)))
        self.random = np.random.default_rng(0)

    async def connect(self):
        return {"serial": "S5"}

    async def close(self):
        pass

    def control(self, mode):
        arms, self.beams = array_arms(mode, self.settings, self.positions, self.layout.phase_steps)
        return arms

    def calibrate(self, correction):
        self.correction = correction
        self.frequency_hz = correction.source_hz or self.frequency_hz

    async def apply(self, arm):
        phase_deg = np.angle(self.beams[arm], deg=True) + self.correction.phase_deg
        await self.set_elements(phase_deg, self.correction.gain_codes(self.layout))

    async def set_elements(self, phase_deg, gain_codes):
        amplitudes = np.divide(gain_codes, 255) ** 1.5
        self.weights = amplitudes * np.exp(1j * np.radians(self.layout.settable_deg(phase_deg)))

    async def retune(self, frequency_hz):
        self.frequency_hz = frequency_hz

    async def set_rx_gain(self, gain_db):
        assert 5 <= gain_db <= 30
        self.rx_gain = self.rx_gain._replace(db=gain_db)

    async def capture(self):
        receivers = np.equal.outer([1, 0] if self.settings.swapped else [0, 1], self.layout.receivers)
        offset_hz = self.settings.source_hz - self.frequency_hz + self.signal.offset_hz
        turns = offset_hz / self.signal.sample_rate_hz * np.arange(1024) + self.random.random()
        tone = np.exp(2j * np.pi * turns) * (abs(offset_hz) < self.signal.filter_hz / 2)
        noise = 0.05 * self.random.standard_normal((2, 1024, 2)) @ [1, 1j]
        gains = 10 ** (np.add(self.correction.receiver_db, self.rx_gain.db - 45) / 20)
        streams = gains[:, None] * (np.outer(receivers @ (self.weights * self.errors), tone) + noise)
        return Capture(streams, np.abs(streams.view(float)).max())

    async def measure(self):
        tone = self.signal.tone_meter().measure((await self.capture()).streams.sum(axis=0))
        offset_hz = tone.frequency_hz - self.signal.offset_hz
        details = {"detected": tone.detected, "snr_db": tone.snr_db, "offset_hz": offset_hz}
        return Reading(tone.power_db - self.rx_gain.db + self.rx_gain.nominal_db, details=details)
