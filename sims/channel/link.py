"""A clustered channel between the UE and one panel, after 3GPP TR 38.901 section 7.5."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from hil.drivers.arms import Complexes, Floats
from hil.sims.channel.antenna import Panel, angles_rad, wave_fields
from hil.sims.channel.blockage import Blockage
from hil.sims.channel.geometry import direction, wavelength_m
from hil.sims.channel.route import Route
from hil.sims.channel.settings import NEAREST_M, WorldSettings

_DELAY_SCALING = 3.0  # The report's r_tau.
_CLUSTER_SHADOWING_DB = 3.0  # Rms, the report's zeta.
_RAY_SPREAD_AT_UE_DEG = 17.0  # Rms, of the rays about their cluster.

# From (T,) times and (F,) offsets to (F, T, O * N) channels, or (F, T) if weights to sum them with are given.
PanelChannels: TypeAlias = Callable[[Floats, Floats, Complexes | None], Complexes]


@dataclass(frozen=True)
class UeModel:
    """What all links of one UE share. `slant_rad` is its antenna's roll from vertical."""

    route: Route
    blockage: Blockage
    slant_rad: float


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
