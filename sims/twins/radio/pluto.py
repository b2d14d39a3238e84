"""The twin of a Pluto with one antenna."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from hil.drivers.arms import Complexes
from hil.sims.twins.air import Air
from hil.sims.twins.base import TwinSpec
from hil.sims.twins.radio.ad936x import Emission
from hil.sims.twins.radio.radio import RadioTwin


class PlutoTwin(RadioTwin):
    """`converter_hz` is the LO of an external mixer. If the world has an array, the Pluto is its first element."""

    receivers = 1
    noise_dbfs = -78.0

    def __init__(
        self, air: Air, name: str, frequency_hz: float = 5.5e9, converter_hz: float = 0.0, **options: Any
    ) -> None:
        self._converter_hz = converter_hz
        super().__init__(air, name, frequency_hz, **options)

    @classmethod
    def from_spec(cls, spec: TwinSpec, **hardware: Any) -> Self:
        return super().from_spec(spec, converter_hz=spec.entry["converter_hz"], **hardware)

    def emissions(self) -> list[Emission]:
        return [part._replace(centre_hz=part.centre_hz + self._converter_hz) for part in self._transmitted(0)]

    def _entry(self) -> Mapping[str, Any]:
        converted = {"converter_hz": self._converter_hz} if self._converter_hz else {}
        return {"driver": "pluto", "uri": self.sdr.uri, **converted}

    def _weights(self) -> Complexes:
        return np.eye(1, len(self.air.world.element_positions), dtype=complex)

    def _at_receiver(self, emission: Emission) -> Emission:
        return emission._replace(centre_hz=emission.centre_hz - self._converter_hz)
