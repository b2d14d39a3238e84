"""The true SNR of the arms in force and of the best arm, worked out for a block of TTIs at a time."""

from typing import TypeAlias

import numpy as np

from hil.drivers.arms import Complexes, Floats
from hil.sims.devices.optimum import SurfaceOptimum, power
from hil.sims.rig import Rig, refuse_too_large
from hil.sims.world import World

_BLOCK_ENTRIES = 2**17  # In the largest array of a block: 2 MB of complex numbers.
_LONGEST_BLOCK_TTIS = 256
_KEPT_BYTES = 64 * 2**20  # Of a trial's blocks, for the next policy.


class _ListedBlock:
    """Arms that can be listed: (modes, T, ports, patterns) amplitudes."""

    def __init__(self, rig: Rig, amplitudes: Complexes, spectra: bool) -> None:
        self._rig, self._amplitudes = rig, amplitudes if spectra else np.zeros(0, complex)
        self._snrs = sum(map(power, amplitudes[1:]), power(amplitudes[0]))
        self.best: Floats = self._snrs.max(axis=(1, 2))
        self.nbytes = self._amplitudes.nbytes + self._snrs.nbytes

    def snr(self, row: int) -> float:
        return float(self._snrs.item(row, self._rig.port, self._rig.pattern))

    def amplitudes(self, row: int) -> Complexes:
        return self._amplitudes[:, row, self._rig.port, self._rig.pattern]


class _CellBlock:
    """A surface set group by group; the shapes are those of `SurfaceOptimum.over_ports`."""

    def __init__(
        self, rig: Rig, optimum: SurfaceOptimum, direct: Complexes, gains: Complexes, groups: Complexes
    ) -> None:
        self._rig, self._direct, self._gains, self._groups = rig, direct, gains, groups
        self.best = optimum.over_ports(direct, gains, groups)
        self.nbytes = direct.nbytes + gains.nbytes + groups.nbytes

    def snr(self, row: int) -> float:
        if self._direct.shape[-1] > 1:
            return float(power(self.amplitudes(row)).sum())
        port = self._rig.port  # On scalars, as numpy's overhead would be most of the TTI.
        reflected = complex(self._groups[row, 0].dot(self._rig.group_reflections))
        return float(abs(self._direct.item(row, port, 0) + self._gains.item(port) * reflected) ** 2)

    def amplitudes(self, row: int) -> Complexes:
        port, reflected = self._rig.port, self._groups[row] @ self._rig.group_reflections
        return np.asarray(self._direct[row, port] + self._gains[port] * reflected)


# For each of T rows: the `best` arm's SNR, and the `snr` and the `amplitudes` by mode of the arms in force.
Block: TypeAlias = _ListedBlock | _CellBlock


def subcarrier_offsets_hz(world: World) -> Floats:
    """The centres of equal slices of the band."""
    count = world.settings.subcarriers if world.settings.bandwidth_hz else 1
    return (np.arange(count) - (count - 1) / 2) * world.settings.bandwidth_hz / count


def block_ttis(world: World) -> int:
    """How many TTIs fit a block. Refuses a bench for which even one is too large."""
    rig, subcarriers = world.rig, len(subcarrier_offsets_hz(world))
    elements, cells = len(rig.poses) * len(world.element_positions), len(world.cell_positions)
    sizes = {
        "subcarriers x poses x beams": subcarriers * len(rig.poses) * len(rig.weights) * len(rig.patterns),
        "subcarriers x poses x elements": subcarriers * elements,
        "subcarriers x cells": subcarriers * cells,
        "clusters x poses x elements": world.channel.entries_per_time(elements),
        "cells x levels": cells * len(world.cell_states),
    }
    for product, entries in sizes.items():
        refuse_too_large(entries, product)
    fitting = int(np.clip(_BLOCK_ENTRIES // max(sizes.values()), 1, _LONGEST_BLOCK_TTIS))
    return 1 if world.channel.is_static else fitting


class GroundTruth:
    """Blocks start at fixed TTIs, so a value is the same to the bit whichever way the clock came to it.

    A band has no more degrees of freedom than the channel has delays. Blocks hold amplitudes in those few
    orthogonal modes, scaled so that their powers add up to the mean over the subcarriers.
    """

    def __init__(self, world: World, spectra: bool) -> None:
        """Ask for `spectra` only if `spectrum` will be called: they take most of a block's memory."""
        self._world, self._spectra, self._offsets_hz = world, spectra, subcarrier_offsets_hz(world)
        self._optimum = SurfaceOptimum(world.cell_states)
        self._ttis = block_ttis(world)
        self._kept: dict[int, Block] = {}
        self._kept_for: object = None

    def block_at(self, tti: int, tti_s: float) -> tuple[Block, range]:
        """The block that holds a TTI, and the TTIs that its rows stand for. A still world has one row."""
        world = self._world
        errors = world.element_errors.tobytes(), world.cell_errors.tobytes(), dict(world.stuck_cells)
        if self._kept_for != (world.streams, tti_s, errors):
            self._kept, self._kept_for = {}, (world.streams, tti_s, errors)
            self._modes = np.linalg.qr(
                np.exp(-2j * np.pi * np.outer(self._offsets_hz, world.channel.delays_s))
            ).Q
        first = tti - tti % self._ttis
        block = self._kept.get(first)
        if block is None:
            block = self._work_out(np.arange(first, first + self._ttis, dtype=float) * tti_s)
            # Each policy plays the trial from its start, so the first blocks are the ones worth keeping.
            if len(self._kept) * (block.nbytes + 2**12) < _KEPT_BYTES:
                self._kept[first] = block
        return block, range(first, first + self._ttis)

    def spectrum(self, block: Block, row: int) -> Floats:
        """The SNR of the arms in force, by subcarrier."""
        return power(self._modes @ block.amplitudes(row)) * len(self._modes)

    def _work_out(self, times_s: Floats) -> Block:
        world, rig, offsets_hz = self._world, self._world.rig, self._offsets_hz
        direct = self._combine(self._in_modes(world.direct_channels(times_s, offsets_hz, rig.poses)))
        direct = direct.reshape(self._modes.shape[1], len(times_s), -1)
        if not len(world.cell_positions):
            return _ListedBlock(rig, direct[..., None], self._spectra)

        gains = self._combine(world.surface_at_elements(rig.poses)).ravel()
        cells = self._in_modes(world.cell_channels(times_s, offsets_hz))
        if world.stuck_cells:
            stuck = list(world.stuck_cells)
            direct += (cells[..., stuck] @ list(world.stuck_cells.values()))[..., None] * gains
            cells[..., stuck] = 0
        if rig.group_of_cell is None:
            reflected = np.tensordot(cells, rig.patterns, axes=(-1, -1))
            return _ListedBlock(
                rig, direct[..., None] + gains[:, None] * reflected[:, :, None], self._spectra
            )

        count = len(rig.group_reflections)
        if count < cells.shape[-1]:  # Groups are all of one size.
            cells = cells[..., rig.group_of_cell.argsort()].reshape(*cells.shape[:2], count, -1).sum(axis=-1)
        return _CellBlock(rig, self._optimum, direct.transpose(1, 2, 0), gains, cells.swapaxes(0, 1))

    def _in_modes(self, channels: Complexes) -> Complexes:
        if len(channels) == 1:
            return channels
        return np.asarray(np.tensordot(self._modes.conj().T / np.sqrt(len(channels)), channels, axes=1))

    def _combine(self, channels: Complexes) -> Complexes:
        """(rows, K) from (..., N). Weights have unit modulus, so this leaves the noise's power at 1."""
        elements = channels.shape[-1]
        return np.asarray(channels.reshape(-1, elements) / np.sqrt(elements) @ self._world.rig.weights.T)
