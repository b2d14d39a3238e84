"""The shipped channel: a line of sight and clusters of rays, drawn from the world's settings."""

import numpy as np

from hil.drivers.arms import Complexes, Floats
from hil.sims.channel.antenna import UNTURNED, Panel, pattern_amplitudes, rotation_matrices, wave_fields
from hil.sims.channel.blockage import Blockage
from hil.sims.channel.geometry import direction, plane_wave
from hil.sims.channel.link import PanelChannels, RadioLink, UeModel
from hil.sims.channel.protocol import Channel, RandomStreams
from hil.sims.channel.route import Route
from hil.sims.channel.settings import WorldSettings
from hil.sims.rig import refuse_too_large


class ClusteredChannel(Channel):
    """The UE reaches the panel that faces it over a clustered link. With a surface, a second link passes it by."""

    def __init__(
        self, settings: WorldSettings, streams: RandomStreams, elements: Floats, cells: Floats
    ) -> None:
        refuse_too_large(settings.clusters * settings.rays * len(cells), "clusters x rays x cells")
        self._settings, self._elements, self._cell_count = settings, elements, len(cells)
        self.is_still = not (settings.speed_kmh or settings.blockage_every_s or settings.blocker_period_s)
        slant_rad = np.radians(streams.stream("slant").uniform(*settings.slant_deg))
        self._route = Route(settings, streams.stream("route"))
        ue = UeModel(self._route, Blockage(settings, streams.stream("blockage")), slant_rad)
        link = RadioLink(settings, ue, streams.stream("link"), in_sight=True)
        self._direct_link, self._direct_amplitude = link, 10 ** (settings.snr_db / 20)
        self._direct: tuple[bytes, PanelChannels] | None = None  # For the poses last asked about.
        if len(cells):
            surface = Panel(settings, cells, rotation_matrices(UNTURNED))
            self._cells = link.at_panel(surface, 10 ** ((settings.snr_db + settings.cell_path_db) / 20))
            source = direction(settings.source_azimuth_deg, settings.source_elevation_deg)
            self.from_cells = plane_wave(cells, source) * pattern_amplitudes(settings, source)
            self._direct_link = RadioLink(settings, ue, streams.stream("direct link"), in_sight=False)
            self._direct_amplitude *= (
                0 if settings.direct_path_db is None else 10 ** (settings.direct_path_db / 20)
            )
        self.delays_s = np.union1d(link.delays_s, self._direct_link.delays_s)

    def direct(self, times_s: Floats, offsets_hz: Floats, poses: Floats) -> Complexes:
        key = poses.tobytes()
        if self._direct is None or self._direct[0] != key:
            self._direct = key, self._direct_link.at_panel(self._receiver(poses), self._direct_amplitude)
        channels = self._direct[1](times_s, offsets_hz, None)
        return channels.reshape(len(offsets_hz), len(times_s), len(poses), -1)

    def to_cells(self, times_s: Floats, offsets_hz: Floats, weights: Complexes | None = None) -> Complexes:
        return self._cells(times_s, offsets_hz, weights)

    def from_surface(self, poses: Floats) -> Complexes:
        towards = direction([self._settings.surface_azimuth_deg])
        return np.asarray(self._receiver(poses).response(towards, wave_fields(towards, 0))[0])

    def ue_position_m(self, time_s: float) -> Floats:
        return np.asarray(self._route.positions_m(np.array([time_s], float))[0])

    def entries_per_time(self, ports: int) -> int:
        clusters, rays = self._settings.clusters, self._settings.rays
        refuse_too_large(clusters * rays * ports, "clusters x rays x poses x elements")
        return (clusters + 1) * max(ports, self._cell_count, rays)

    def _receiver(self, poses: Floats) -> Panel:
        return Panel(self._settings, self._elements, rotation_matrices(poses))
