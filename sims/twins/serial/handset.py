"""A UE as its modem and its GPS receiver share it."""

import time
from typing import Any

import numpy as np

from hil.sims.twins.air import Air
from hil.sims.world import World

PANEL_DEG = (48.0, 11.0)  # Latitude and longitude of the panel, which faces east.
_NORTH_M_PER_DEG, _EAST_M_PER_DEG = 111_190.3, 74_625.4  # There, on WGS 84.


class Handset:
    """The first is the UE of the air's own world. Each further one has a route and a channel of its own.

    Build it once the surface is mounted and the trial begun. `start_s` is when the air was made.
    """

    def __init__(self, air: Air, index: int = 0, start_s: float | None = None) -> None:
        self._air, self._world = air, air.world
        self._start_s = time.monotonic() if start_s is None else start_s
        if index:
            self._world = World(air.world.settings)
            if len(air.world.cell_positions):
                self._world.mount_surface(air.world.cell_positions, air.world.cell_states)
            self._world.begin_trial(air.world.draws.seed, index)
            self._world.cell_errors, self._world.stuck_cells = air.world.cell_errors, air.world.stuck_cells

    def listen(self) -> tuple[float, dict[str, Any]]:
        """The power over the noise just now, and the state of each device that gave it."""
        air = self._air
        with air.lock:
            channels = self._world.element_channels(
                self._now_s(), np.zeros(1), air.reflections, air.orientation
            )
            return float(abs(channels[0, 0]) ** 2), dict(air.states)

    def position_deg(self) -> tuple[float, float]:
        east_m, north_m, _ = map(float, self._world.ue_position_m(self._now_s()))
        lat, lon = PANEL_DEG
        return lat + north_m / _NORTH_M_PER_DEG, lon + east_m / _EAST_M_PER_DEG

    def _now_s(self) -> float:
        return time.monotonic() - self._start_s
