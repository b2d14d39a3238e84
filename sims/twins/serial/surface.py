"""What the twins of reflecting surfaces share: the cells, and their place in the world."""

from collections.abc import Iterable

from hil.drivers.arms import Complexes
from hil.drivers.geometry import panel_positions, wavelength_m
from hil.sims.twins.air import Air
from hil.sims.twins.serial.terminal import TerminalTwin


class SurfaceTwin(TerminalTwin):
    """`states` is each level's true reflection."""

    def __init__(
        self,
        air: Air,
        name: str,
        *,
        shape: tuple[int, int],
        pitch_mm: tuple[float, float],
        frequency_hz: float,
        states: Complexes,
        baud: int,
        boot_s: float,
        seed: int,
    ) -> None:
        super().__init__(baud=baud, boot_s=boot_s, seed=seed)
        self.states = states
        self._air = air
        self._name = name
        self._frequency_hz = frequency_hz
        self._cell_count = shape[0] * shape[1]
        self._buffer = bytearray()
        across_mm, down_mm = pitch_mm
        wavelength_mm = wavelength_m(frequency_hz) * 1e3
        positions = panel_positions(*shape, across_mm / wavelength_mm, down_mm / wavelength_mm)
        air.world.mount_surface(positions, states)
        self.latch([0] * self._cell_count)

    def forget(self) -> None:
        self._buffer.clear()
        self.latch([0] * self._cell_count)

    def latch(self, levels: Iterable[int]) -> None:
        """Switch all cells at once. Levels are in row order from the top left."""
        self.levels = tuple(levels)
        with self._air.lock:
            self._air.states[self._name] = self.levels
            self._air.reflections = self.states.take(self.levels)
