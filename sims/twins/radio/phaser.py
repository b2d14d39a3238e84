"""The twin of an ADALM-Phaser: one server for its Pi and one for its Pluto."""

import dataclasses
import time
from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from hil.drivers.arms import Complexes
from hil.drivers.errors import SettingError
from hil.sims.channel.geometry import wavelength_m
from hil.sims.twins.air import Air
from hil.sims.twins.base import Role, TwinSpec
from hil.sims.twins.radio.ad936x import Emission
from hil.sims.twins.radio.beamformer import PINS, Adar1000, monitor, pins, pll
from hil.sims.twins.radio.iiod import IiodServer
from hil.sims.twins.radio.radio import RadioTwin

SPACING_M = 0.014
# For elements 1 to 8: the chip, and the input on it. Each chip feeds the receiver of its own number.
WIRING = ((1, 2), (1, 3), (1, 0), (1, 1), (0, 2), (0, 3), (0, 0), (0, 1))
LOCKED_STEP_HZ = 1e3  # The PLL follows a step this small without losing its lock.
LEAST_VGA_AMPLITUDE = 10 ** (-16 / 20)
ATTENUATOR_AMPLITUDE = 10 ** (-15 / 20)


class PhaserTwin(RadioTwin):
    """Mounts its eight elements in the world. `board` serves its Pi, and `sdr` its Pluto."""

    receivers = 2
    noise_dbfs = -58.0

    def __init__(self, air: Air, name: str, frequency_hz: float = 10.25e9, **options: Any) -> None:
        super().__init__(air, name, frequency_hz, **options)
        leftwards = (3.5 - np.arange(8)) * (-1 if self.quirks.mirrored else 1)
        spacing = SPACING_M / wavelength_m(self.quirks.source_hz or frequency_hz)
        air.world.mount_array(np.outer(leftwards, [0, spacing, 0]))
        self.chips = [Adar1000(f"BEAM{number}", self.quirks) for number in range(2)]
        self._pll, self._pins = pll(), pins()
        self._lo_hz: float | None = None
        self._lo_changed_s = 0.0
        devices = [monitor(), self._pins, self._pll, *self.chips]
        self.board = IiodServer(
            devices, {"hw_carrier": "Raspberry Pi twin"}, self.faults, air.lock, self._publish
        )
        self.servers.append(self.board)

    @classmethod
    def role(cls, entry: Mapping[str, Any], quirks: Any) -> Role:
        """The source is at boresight, where `hil calibrate` takes it to be."""
        if abs(entry["spacing_mm"] / 1e3 - SPACING_M) > 1e-9:
            raise SettingError(f"the twin's elements are {SPACING_M * 1e3:g} mm apart", "spacing_mm")
        radio = super().role(entry, quirks)
        return dataclasses.replace(radio, kind="array", world={**radio.world, "azimuth_deg": 0})

    @classmethod
    def from_spec(cls, spec: TwinSpec, **hardware: Any) -> Self:
        return super().from_spec(spec, mirrored=spec.entry["mirror"], **hardware)

    @property
    def muted(self) -> bool:
        return super().muted and not self._pin("VCTRL_2")

    def emissions(self) -> list[Emission]:
        mixed = map(self._mixed, self._transmitted(1) if self._pin("VCTRL_2") and self._chains > 1 else [])
        return [emission for emission in mixed if emission]

    def _entry(self) -> Mapping[str, Any]:
        mirror = {"mirror": True} if self.quirks.mirrored else {}
        return {"driver": "phaser", "uri": self.board.uri, "sdr_uri": self.sdr.uri, **mirror}

    def _pin(self, label: str) -> bool:
        return bool(self._pins.value(f"OUTPUT voltage{PINS.index(label)} raw"))

    def _publish(self) -> None:
        pll_values = self._pll.values
        steady = pll_values["OUTPUT altvoltage0 ramp_mode"] == "disabled"
        running = steady and self._pin("VCTRL_1") and not self._pll.value("OUTPUT altvoltage0 powerdown")
        lo_hz = 4 * self._pll.value("OUTPUT altvoltage0 frequency") if running else None
        if abs((lo_hz or 0) - (self._lo_hz or 0)) > LOCKED_STEP_HZ:
            self._lo_changed_s = time.monotonic()
        self._lo_hz = lo_hz
        super()._publish()

    def _state(self) -> dict[str, Any]:
        latched = [self.chips[chip].latched[index] for chip, index in WIRING]
        return {
            **super()._state(),
            "lo_hz": self._lo_hz,
            "phase_deg": [setting.phase_deg for setting in latched],
            "gain_code": [setting.gain_code for setting in latched],
            "attenuated": [setting.attenuated for setting in latched],
        }

    def _weights(self) -> Complexes:
        weights = np.zeros((2, len(WIRING)), complex)
        for element, (chip, index) in enumerate(WIRING):
            phase_deg, code, attenuated = self.chips[chip].latched[index]
            amplitude = max((code / 127) ** self.quirks.gain_exponent, LEAST_VGA_AMPLITUDE)
            amplitude *= (ATTENUATOR_AMPLITUDE if attenuated else 1) * self.chips[chip].receives(index)
            weights[chip ^ self.quirks.swapped_cables, element] = amplitude * np.exp(
                1j * np.radians(phase_deg)
            )
        return weights[: self._chains]

    def _mixed(self, emission: Emission) -> Emission | None:
        """The LO is on the high side, so the spectrum turns over, on the way up as on the way down."""
        if self._lo_hz is None or time.monotonic() < self._lo_changed_s + self.quirks.lo_settle_s:
            return None
        return Emission(
            self.clock * self._lo_hz - emission.centre_hz, emission.cycle.conj(), emission.rate_hz
        )

    def _at_receiver(self, emission: Emission) -> Emission | None:
        return self._mixed(emission)

    def _front_end_phase(self, channels: Complexes) -> Complexes:
        return np.roll(channels[:, ::-1], 1, axis=1).conj()
