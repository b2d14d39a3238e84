"""The shipped channel: a line of sight and clusters of rays, after 3GPP TR 38.901 section 7.5."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from hil.drivers.arms import Complexes, Floats
from hil.sims.channel.antenna import UNTURNED, Panel, angles_rad, pattern_amplitudes, wave_fields
from hil.sims.channel.geometry import direction, plane_wave, wavelength_m
from hil.sims.channel.protocol import Channel, RandomStreams
from hil.sims.channel.settings import NEAREST_M, WorldSettings
from hil.sims.channel.ue import UeModel
from hil.sims.rig import refuse_too_large

_DELAY_SCALING = 3.0  # The report's r_tau.
_CLUSTER_SHADOWING_DB = 3.0  # Rms, the report's zeta.
_RAY_SPREAD_AT_UE_DEG = 17.0  # Rms, of the rays about their cluster.

# From (T,) times and (F,) offsets to (F, T, O * N) channels, or (F, T) if weights to sum them with are given.
PanelChannels: TypeAlias = Callable[[Floats, Floats, Complexes | None], Complexes]


class ClusteredChannel(Channel):
    """The UE reaches the panel that faces it over a clustered link. With a surface, a second link passes it by."""

    def __init__(
        self, settings: WorldSettings, streams: RandomStreams, elements: Floats, cells: Floats
    ) -> None:
        refuse_too_large(settings.clusters * settings.rays * len(cells), "clusters x rays x cells")
        self._settings, self._elements, self._cell_count = settings, elements, len(cells)
        self.is_static = not (settings.speed_kmh or settings.blockage_every_s or settings.blocker_period_s)
        self._ue = ue = UeModel(settings, streams)
        link = RadioLink(settings, ue, streams.stream("link"), in_sight=True)
        self._direct_link, self._direct_amplitude = link, 10 ** (settings.snr_db / 20)
        self._direct: tuple[bytes, PanelChannels] | None = None  # For the poses last asked about.
        if len(cells):
            surface = Panel(settings, cells, UNTURNED)
            self._cells = link.at_panel(surface, 10 ** ((settings.snr_db + settings.cell_path_db) / 20))
            source = direction(settings.source_azimuth_deg, settings.source_elevation_deg)
            self.from_cells = plane_wave(cells, source) * pattern_amplitudes(settings, source)
            self._direct_link = RadioLink(settings, ue, streams.stream("direct link"), in_sight=False)
            past_db = settings.direct_path_db
            self._direct_amplitude *= 0 if past_db is None else 10 ** (past_db / 20)
        self.delays_s = np.union1d(link.delays_s, self._direct_link.delays_s)

    def direct(self, times_s: Floats, offsets_hz: Floats, poses: Floats) -> Complexes:
        key = poses.tobytes()
        if self._direct is None or self._direct[0] != key:
            receiver = Panel(self._settings, self._elements, poses)
            self._direct = key, self._direct_link.at_panel(receiver, self._direct_amplitude)
        channels = self._direct[1](times_s, offsets_hz, None)
        return channels.reshape(len(offsets_hz), len(times_s), len(poses), -1)

    def to_cells(self, times_s: Floats, offsets_hz: Floats, weights: Complexes | None = None) -> Complexes:
        return self._cells(times_s, offsets_hz, weights)

    def from_surface(self, poses: Floats) -> Complexes:
        towards = direction([self._settings.surface_azimuth_deg])
        receiver = Panel(self._settings, self._elements, poses)
        return np.asarray(receiver.response(towards, wave_fields(towards, 0))[0])

    def ue_position_m(self, time_s: float) -> Floats:
        return np.asarray(self._ue.route.positions_m(np.array([time_s], float))[0])

    def entries_per_time(self, ports: int) -> int:
        clusters, rays = self._settings.clusters, self._settings.rays
        refuse_too_large(clusters * rays * ports, "clusters x rays x poses x elements")
        return (clusters + 1) * max(ports, self._cell_count, rays)


class RadioLink:
    """A dominant path and C clusters of R rays, of unit mean power together.

    Clusters stay where they are in the room; the UE's motion turns each ray's phase. `in_sight`, the dominant
    path follows the UE, can be blocked, and the link fades with distance. Otherwise it is a fixed reflection.
    """

    def __init__(
        self, settings: WorldSettings, ue: UeModel, rng: np.random.Generator, in_sight: bool
    ) -> None:
        self._ue, self._in_sight = ue, in_sight
        self._wavenumber = 2 * np.pi / wavelength_m(settings.frequency_hz)
        self._start_distance_m = np.linalg.norm(ue.route.start_m)
        clusters, rays = shape = settings.clusters, settings.rays
        dominant_share = 1 / (1 + 10 ** (-settings.k_factor_db / 10)) if clusters else 1.0
        self._dominant_gain = np.sqrt(dominant_share) * np.exp(2j * np.pi * rng.uniform())
        self._dominant_departure = direction(rng.uniform(0, 360))

        # These two exponentials leave a power-delay profile whose rms spread is the one asked for.
        delays = rng.exponential(_DELAY_SCALING, clusters)
        shadowing_db = rng.normal(0, _CLUSTER_SHADOWING_DB, clusters)
        powers = np.exp(-delays * (1 - 1 / _DELAY_SCALING)) * 10 ** (shadowing_db / 10)
        amplitudes = np.sqrt((1 - dominant_share) * powers / (powers.sum() * rays))
        self._gains = amplitudes[:, None] * np.exp(2j * np.pi * rng.uniform(size=shape))
        self.delays_s = np.append(delays * settings.delay_spread_ns * 1e-9, 0.0)

        def scatter_deg(centre_deg: Floats, spread_deg: float) -> Floats:
            return centre_deg + rng.normal(0, spread_deg, (clusters, 1)) + rng.normal(0, ray_deg, shape)

        ray_deg = settings.ray_spread_deg
        azimuth_deg, elevation_deg = np.degrees(angles_rad(ue.route.start_m))
        self._arrivals = direction(
            scatter_deg(azimuth_deg, settings.azimuth_spread_deg),
            scatter_deg(elevation_deg, settings.elevation_spread_deg),
        ).reshape(-1, 3)
        departures_deg = rng.uniform(0, 360, (clusters, 1)) + rng.normal(0, _RAY_SPREAD_AT_UE_DEG, shape)
        self._departures = direction(departures_deg).swapaxes(1, 2)
        leaks = 10 ** (-settings.xpr_db / 20) * np.exp(2j * np.pi * rng.uniform(size=clusters * rays))
        self._fields = wave_fields(self._arrivals, ue.slant_rad, leaks)

    def at_panel(self, panel: Panel, amplitude: float) -> PanelChannels:
        """The link as one panel receives it, with `amplitude` for its unit power."""
        shape = *self._gains.shape, len(panel.rotations) * len(panel.positions)
        ray_responses = panel.response(self._arrivals, self._fields).reshape(shape) * self._gains[..., None]

        def channels(times_s: Floats, offsets_hz: Floats, weights: Complexes | None) -> Complexes:
            taps = self._taps(panel, ray_responses, times_s)
            turns = amplitude * np.exp(-2j * np.pi * np.outer(offsets_hz, self.delays_s))
            return np.asarray(np.tensordot(turns, taps if weights is None else taps @ weights, axes=1))

        return channels

    def _taps(self, panel: Panel, ray_responses: Complexes, times_s: Floats) -> Complexes:
        """(C + 1, T, O * N): one tap for each cluster, and last the dominant path."""
        route = self._ue.route
        positions_m = route.positions_m(times_s)
        moved_rad = (positions_m - route.start_m) * self._wavenumber
        if self._in_sight:
            distances_m = np.maximum(np.linalg.norm(positions_m, axis=1), NEAREST_M)
            spreading = self._start_distance_m / distances_m
            azimuth_deg, elevation_deg = np.degrees(angles_rad(positions_m))
            towards = direction(azimuth_deg, elevation_deg)
            dominant = np.exp(1j * self._wavenumber * (self._start_distance_m - distances_m))
            dominant *= spreading * self._ue.blockage.amplitudes(times_s)
        else:
            spreading = np.ones(len(times_s))
            towards = route.start_m[None] / self._start_distance_m
            dominant = np.exp(1j * (moved_rad @ self._dominant_departure))

        taps = np.empty((len(self.delays_s), len(times_s), ray_responses.shape[-1]), complex)
        np.matmul(
            np.exp(1j * (moved_rad @ self._departures)) * spreading[:, None], ray_responses, out=taps[:-1]
        )
        response = panel.response(towards, wave_fields(towards, self._ue.slant_rad))
        taps[-1] = response.reshape(len(towards), -1) * (self._dominant_gain * dominant[:, None])
        return taps
