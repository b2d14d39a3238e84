"""A UE as its modem and its GPS receiver share it."""

from typing import Any

from hil.sims.twins.air import Air

PANEL_DEG = (48.0, 11.0)  # Latitude and longitude of the panel, which faces east.
_NORTH_M_PER_DEG, _EAST_M_PER_DEG = 111_190.3, 74_625.4  # There, on WGS 84.


class Handset:
    """A UE's signal and position. Index 0 is the world's own UE, and each other has its own route and channel.

    Build it once the surface is mounted and the trial begun.
    """

    def __init__(self, air: Air, index: int = 0) -> None:
        self._air, self._world = air, air.world.of_another_ue(index) if index else air.world

    def listen(self) -> tuple[float, dict[str, Any]]:
        """The power over the noise just now, and the state of each device that gave it."""
        with self._air.lock:
            return self._air.snr(self._world), dict(self._air.states)

    def position_deg(self) -> tuple[float, float]:
        """Its latitude and longitude just now."""
        east_m, north_m, _ = map(float, self._world.channel.ue_position_m(self._air.now_s))
        lat, lon = PANEL_DEG
        return lat + north_m / _NORTH_M_PER_DEG, lon + east_m / _EAST_M_PER_DEG
