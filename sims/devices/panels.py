"""The simulated devices that a policy sets: an array, a surface and a stage."""

import operator
from collections.abc import Mapping
from types import ModuleType
from typing import Any

import numpy as np
from pydantic import Field

from hil.drivers import Arm, ArmSet, Cells, SettingError, Settings
from hil.drivers import geometry as drivers_geometry
from hil.drivers.arms import MAX_CELLS, Floats
from hil.drivers.array import ArrayArms, array_arms
from hil.drivers.geometry import Pitch
from hil.drivers.orientation import StageArms, stage_arms
from hil.drivers.surface import CellState, SurfaceArms, SurfaceControl, level_reflections
from hil.sims.channel import geometry as world_geometry
from hil.sims.devices.meter import MeterSettings, SimReceiver
from hil.sims.rig import refuse_too_large
from hil.sims.world import World

_FROM_BEHIND = (1, -1, 1)  # Like the Phaser's, an array's elements count from the left as it looks out.


class PanelSettings(Settings):
    """A rectangular grid of elements or cells."""

    rows: int = Field(1, ge=1)
    columns: int = Field(8, ge=1)
    pitch_mm: Pitch | None = None  # Across and down; half a wavelength if left out.

    def positions(self, frequency_hz: float, geometry: ModuleType) -> Floats:
        """By the drivers' `geometry` for the arms, and by the world's for the channel."""
        if self.rows * self.columns > MAX_CELLS:
            raise SettingError(f"rows x columns may be at most {MAX_CELLS:,}", "rows")
        wavelength_mm = 1e3 * geometry.wavelength_m(frequency_hz)
        across_mm, down_mm = self.pitch_mm or (wavelength_mm / 2, wavelength_mm / 2)
        pitches = across_mm / wavelength_mm, down_mm / wavelength_mm
        return np.asarray(geometry.panel_positions(self.rows, self.columns, *pitches))


class SimArraySettings(PanelSettings, ArrayArms, MeterSettings):
    """The entry of a `sim-array`."""

    phase_bits: int = Field(7, ge=1, le=32)


class SimSurfaceSettings(PanelSettings, SurfaceArms):
    """The entry of a `sim-surface`. Without `states`, its levels are evenly spaced phases."""

    rows: int = Field(10, ge=1)
    columns: int = Field(10, ge=1)
    levels: int = Field(8, ge=2, le=64)
    states: tuple[CellState, ...] | None = None


def _index(arm: Arm, arms: int) -> int:
    index = operator.index(arm)
    if not 0 <= index < arms:
        raise IndexError(f"arm {index} is not among 0 to {arms - 1}")
    return index


class SimArray(SimReceiver):
    """A phased array and its receiver."""

    Settings = SimArraySettings
    can_transmit = False
    settle_s = 0.0

    def __init__(self, settings: SimArraySettings) -> None:
        super().__init__(settings)
        self._settings = settings

    def join(self, world: World) -> None:
        super().join(world)
        self._rig = world.rig
        self._rig.claim("array")
        world.mount_array(
            self._settings.positions(world.settings.frequency_hz, world_geometry) * _FROM_BEHIND
        )
        self._rig.weights = np.ones((1, len(world.element_positions)), complex)

    def control(self, mode: str) -> ArmSet:
        settings = self._settings
        positions = settings.positions(self._world.settings.frequency_hz, drivers_geometry) * _FROM_BEHIND
        # One element to a group has the same arms, and shows their number before the large table is made.
        count = len(array_arms(mode, settings, np.zeros((settings.groups, 3)), 2)[1])
        refuse_too_large(count * len(positions), "arms x elements", "rows")
        arms, self._rig.weights = array_arms(mode, settings, positions, 2**settings.phase_bits)
        return arms

    async def apply(self, arm: Arm) -> None:
        self._rig.beam = _index(arm, len(self._rig.weights))


class SimSurface:
    """A reflecting surface between the UE and the receiver, which switches at once."""

    Settings = SimSurfaceSettings
    can_transmit = False
    settle_s = 0.0

    def __init__(self, settings: SimSurfaceSettings) -> None:
        self._settings, self._states = settings, level_reflections(settings.states, settings.levels)

    def join(self, world: World) -> None:
        frequency_hz = world.settings.frequency_hz
        self._rig, self._positions = world.rig, self._settings.positions(frequency_hz, drivers_geometry)
        self._rig.claim("surface")
        world.mount_surface(self._settings.positions(frequency_hz, world_geometry), self._states)
        self._rig.patterns = np.full((1, len(self._positions)), self._states[0])

    def control(self, mode: str) -> ArmSet:
        shape = self._settings.rows, self._settings.columns
        control = SurfaceControl(mode, self._settings, shape, self._positions, self._states)
        if isinstance(control.arms, Cells):
            self._rig.group_of_cell = control.group_of_cell
            self._rig.group_reflections = np.full(control.arms.elements, self._states[0])
        else:
            self._rig.patterns = self._states[control.patterns]
        return control.arms

    async def connect(self) -> Mapping[str, Any]:
        return {"model": "simulated surface", "cells": len(self._positions), "levels": len(self._states)}

    async def close(self) -> None:
        """There is nothing to release."""

    async def apply(self, arm: Arm) -> None:
        if self._rig.group_of_cell is None:
            self._rig.pattern = _index(arm, len(self._rig.patterns))
        else:
            self._rig.group_reflections = self._states.take(arm).reshape(self._rig.group_reflections.shape)


class SimStage:
    """Turns the receiver, and arrives at once."""

    Settings = StageArms
    can_transmit = False
    settle_s = 0.0

    def __init__(self, settings: StageArms) -> None:
        self._settings = settings

    def join(self, world: World) -> None:
        self._rig = world.rig
        self._rig.claim("stage")

    def control(self, mode: str) -> ArmSet:
        arms, _ = stage_arms(mode, self._settings)
        self._rig.poses = arms.points
        return arms

    async def connect(self) -> Mapping[str, Any]:
        return {"model": "simulated stage"}

    async def close(self) -> None:
        """There is nothing to release."""

    async def apply(self, arm: Arm) -> None:
        self._rig.pose = _index(arm, len(self._rig.poses))
