"""One seeded world, on which every simulated device and twin of a bench draws."""

import numpy as np
from numpy.typing import ArrayLike

from hil.drivers.arms import Complexes, Floats
from hil.drivers.errors import SettingError
from hil.sims.channel.antenna import UNTURNED, Panel, pattern_amplitudes, rotation_matrices, wave_fields
from hil.sims.channel.blockage import Blockage
from hil.sims.channel.draws import Draws
from hil.sims.channel.geometry import direction, plane_wave
from hil.sims.channel.link import RadioLink, UeModel, View
from hil.sims.channel.route import Route
from hil.sims.channel.settings import WorldSettings
from hil.sims.rig import Rig, refuse_too_large

__all__ = ["World", "WorldSettings", "refuse_idle_settings"]

_OF_A_SURFACE = (
    "cell_path_db",
    "direct_path_db",
    "stuck_cells",
    "source_azimuth_deg",
    "source_elevation_deg",
    "surface_azimuth_deg",
)
# Each acts only through one of the settings beside it.
_NEEDS = {
    "subcarriers": ("bandwidth_hz",),
    "sector_deg": ("speed_kmh",),
    "blockage_db": ("blockage_every_s", "blocker_period_s"),
    "blockage_s": ("blockage_every_s",),
    "blocker_duty": ("blocker_period_s",),
}


def refuse_idle_settings(settings: WorldSettings, has_surface: bool) -> None:
    """Refuse a changed setting that cannot act. A feature that is turned off by name may keep its settings."""
    changed = settings.model_dump(exclude_defaults=True)
    needs = _NEEDS | ({"route_m": ("speed_kmh",)} if len(settings.route_m) > 1 else {})
    for key in changed:
        if key in _OF_A_SURFACE and not has_surface:
            raise SettingError("this would have no effect, since the bench has no surface", key)
        if key in needs and settings.model_fields_set.isdisjoint(needs[key]):
            raise SettingError(f"this would have no effect without {' or '.join(needs[key])}", key)


class World:
    """A UE and a receiver, and perhaps a surface between them. Channels are in noise amplitudes of one element.

    The UE reaches the panel that faces it over a clustered link. With a surface, that panel is the surface,
    which reaches the receiver as one plane wave, and a second clustered link passes it by. A stage turns the
    receiver. `element_errors`, `cell_errors` and `stuck_cells` may be changed until the next `begin_trial`.
    """

    _direct_link: RadioLink
    _direct_amplitude: float
    _direct: tuple[bytes, View] | None  # For the poses last asked about.

    def __init__(self, settings: WorldSettings) -> None:
        self.settings = settings
        self.rig = Rig()
        self.element_positions: Floats = np.zeros((1, 3))
        self.cell_positions: Floats = np.zeros((0, 3))
        self.cell_states: Complexes = np.ones(1, complex)
        self._draw(Draws(0, 0))

    def mount_array(self, positions: Floats) -> None:
        """(N, 3) in wavelengths."""
        self.element_positions = np.asarray(positions, float)
        self._draw(self.draws)

    def mount_surface(self, positions: Floats, states: Complexes | None = None) -> None:
        """(M, 3) in wavelengths. A stuck cell keeps one of the `states`, or else reflects like metal."""
        if self.settings.stuck_cells > len(positions):
            raise SettingError(f"the world's stuck_cells is more than the surface's {len(positions)} cells")
        refuse_too_large(
            self.settings.clusters * self.settings.rays * len(positions), "clusters x rays x cells"
        )
        self.cell_positions = np.asarray(positions, float)
        self.cell_states = self.cell_states if states is None else states
        self._draw(self.draws)

    def begin_trial(self, seed: int, trial: int) -> None:
        if (seed, trial) == self.draws:
            self._restore_faults()
        else:
            self._draw(Draws(seed, trial))

    @property
    def is_still(self) -> bool:
        return not (
            self.settings.speed_kmh or self.settings.blockage_every_s or self.settings.blocker_period_s
        )

    @property
    def delays_s(self) -> Floats:
        """Every delay at which power arrives."""
        return np.union1d(self._link.delays_s, self._direct_link.delays_s)

    def ue_position_m(self, time_s: float) -> Floats:
        """x, y, z from the panel that faces the UE."""
        return np.asarray(self._ue.route.positions_m(np.array([time_s], float))[0])

    def element_channels(
        self,
        time_s: float,
        offsets_hz: ArrayLike,
        reflections: Complexes | None = None,
        orientation: ArrayLike | None = None,
    ) -> Complexes:
        """(N, F), noise-free. With no `reflections` the surface adds nothing."""
        times_s, offsets = np.array([time_s], float), np.atleast_1d(np.asarray(offsets_hz, float))
        poses = UNTURNED if orientation is None else np.array([orientation], float)
        channels = self.direct_channels(times_s, offsets, poses)[:, 0, 0]
        if reflections is not None and len(self.cell_positions):
            held = np.array(reflections, complex)
            held[list(self.stuck_cells)] = list(self.stuck_cells.values())
            reflected = self._cells.channels(times_s, offsets, held * self._cell_feeds * self.cell_errors)
            channels = channels + reflected * self.surface_at_elements(poses)
        return channels.T

    def direct_channels(self, times_s: Floats, offsets_hz: Floats, poses: Floats) -> Complexes:
        """(F, T, O, N): all that does not come by way of the surface, in each of the receiver's (O, 4) poses."""
        key = poses.tobytes()
        if self._direct is None or self._direct[0] != key:
            self._direct = key, View(self._direct_link, self._receiver(poses), self._direct_amplitude)
        channels = self._direct[1].channels(times_s, offsets_hz)
        return channels.reshape(len(offsets_hz), len(times_s), len(poses), -1) * self.element_errors

    def cell_channels(self, times_s: Floats, offsets_hz: Floats) -> Complexes:
        """(F, T, M): what each cell sends towards the receiver for a reflection of 1."""
        return self._cells.channels(times_s, offsets_hz) * (self._cell_feeds * self.cell_errors)

    def surface_at_elements(self, poses: Floats) -> Complexes:
        """(O, N): how the receiver's elements take up the surface's wave."""
        towards = direction([self.settings.surface_azimuth_deg])
        return np.asarray(
            self._receiver(poses).response(towards, wave_fields(towards, 0))[0] * self.element_errors
        )

    def _receiver(self, poses: Floats) -> Panel:
        return Panel(self.settings, self.element_positions, rotation_matrices(poses))

    def _draw(self, draws: Draws) -> None:
        settings, cells = self.settings, len(self.cell_positions)
        self.draws = draws
        slant_rad = np.radians(draws.stream("slant").uniform(*settings.slant_deg))
        route, blockage = Route(settings, draws.stream("route")), Blockage(settings, draws.stream("blockage"))
        self._ue = UeModel(route, blockage, slant_rad)
        self._link = link = RadioLink(settings, self._ue, draws.stream("link"), in_sight=True)
        self._direct = None
        self._direct_link, self._direct_amplitude = link, 10 ** (settings.snr_db / 20)
        if cells:
            surface = Panel(settings, self.cell_positions, rotation_matrices(UNTURNED))
            self._cells = View(link, surface, 10 ** ((settings.snr_db + settings.cell_path_db) / 20))
            source = direction(settings.source_azimuth_deg, settings.source_elevation_deg)
            self._cell_feeds = plane_wave(self.cell_positions, source) * pattern_amplitudes(settings, source)
            self._direct_link = RadioLink(settings, self._ue, draws.stream("direct link"), in_sight=False)
            self._direct_amplitude *= (
                0 if settings.direct_path_db is None else 10 ** (settings.direct_path_db / 20)
            )
        self._restore_faults()

    def _restore_faults(self) -> None:
        cells = len(self.cell_positions)
        self.element_errors = self._errors("element errors", len(self.element_positions))
        self.cell_errors = self._errors("cell errors", cells)
        rng = self.draws.stream("stuck cells")
        stuck = rng.permutation(cells)[: self.settings.stuck_cells].tolist()
        self.stuck_cells: dict[int, complex] = {cell: complex(rng.choice(self.cell_states)) for cell in stuck}

    def _errors(self, purpose: str, count: int) -> Complexes:
        gain, phase = self.draws.stream(purpose).standard_normal((2, count))
        gain_db, phase_rad = (
            gain * self.settings.gain_error_db,
            phase * np.radians(self.settings.phase_error_deg),
        )
        return np.asarray(10 ** (gain_db / 20) * np.exp(1j * phase_rad))
