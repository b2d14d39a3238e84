"""What the twins of reflecting surfaces share: the cells, and their place in the world."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hil.sims.channel.geometry import panel_positions, wavelength_m
from hil.sims.twins.air import Air
from hil.sims.twins.base import Role
from hil.sims.twins.serial.terminal import TerminalTwin


class SurfaceTwin(TerminalTwin):
    """`gains_db` and `phases_deg` are each level's true reflection. Further keywords are `TerminalTwin`'s."""

    def __init__(
        self,
        air: Air,
        name: str,
        *,
        shape: tuple[int, int],
        pitch_mm: tuple[float, float],
        frequency_hz: float,
        gains_db: ArrayLike,
        phases_deg: ArrayLike,
        **transport: Any,
    ) -> None:
        super().__init__(**transport)
        self.states = 10 ** (np.asarray(gains_db) / 20) * np.exp(1j * np.radians(phases_deg))
        self._air, self._name, self._frequency_hz = air, name, frequency_hz
        self._cell_count = shape[0] * shape[1]
        self._buffer = bytearray()
        across_mm, down_mm = pitch_mm
        wavelength_mm = wavelength_m(frequency_hz) * 1e3
        positions = panel_positions(*shape, across_mm / wavelength_mm, down_mm / wavelength_mm)
        air.world.mount_surface(positions, self.states)
        self.latch([0] * self._cell_count)

    @classmethod
    def role(cls, entry: Mapping[str, Any], quirks: Any) -> Role:
        angles = "source_azimuth_deg", "source_elevation_deg"
        return Role("surface", world={key: entry[key] for key in angles if key in entry})

    def reset_state(self) -> None:
        self._buffer.clear()
        self.latch([0] * self._cell_count)

    def latch(self, levels: Iterable[int]) -> None:
        """Switch all cells at once. Levels are in row order from the top left."""
        self.levels = tuple(levels)
        with self._air.lock:
            self._air.states[self._name] = self.levels
            self._air.reflections = self.states.take(self.levels)
