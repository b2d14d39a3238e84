"""Beam sweeps of a line array over the CDL channels of TR 38.901, from Sionna. Needs the `sionna` extra."""

from collections.abc import Iterator
from typing import Literal, Self

import numpy as np
from pydantic import Field, model_validator

from hil.drivers import Settings
from hil.drivers.arms import Complexes, Floats
from hil.drivers.geometry import direction, plane_wave, spread, wavelength_m

SECTOR_DEG = (-60.0, 60.0)
_TURN_DEG = 45.0
_SUBCARRIERS = 32
_MOST_ROWS_BY_COLUMNS = 2**17  # Sionna holds each of 480 rays at each element and moment.
_MOST_VALUES = 2**24


class CdlSettings(Settings):
    """`drops` draws of a CDL model, each `rows` sweeps of `beams` beams on a line of `columns` elements."""

    model: Literal["A", "B", "C", "D", "E"]
    drops: int = Field(ge=1, le=10_000)
    rows: int = Field(ge=1)
    row_ms: float = Field(gt=0, le=1e6)
    speed_kmh: float = Field(ge=0, le=1000)
    columns: int = Field(ge=1, le=256)
    beams: int = Field(ge=2, le=1024)
    frequency_hz: float = Field(ge=0.5e9, le=100e9)  # Where TR 38.901 applies, as with the band.
    bandwidth_hz: float = Field(ge=0, le=2e9)
    delay_spread_ns: float = Field(gt=0, le=10_000)
    snr_db: float = Field(ge=-100, le=100)
    seed: int = Field(ge=0, lt=2**32)

    @model_validator(mode="after")
    def _fits(self) -> Self:
        if self.rows * self.columns > _MOST_ROWS_BY_COLUMNS:
            raise ValueError(f"rows x columns is limited to {_MOST_ROWS_BY_COLUMNS:,}")
        if self.drops * self.rows * self.beams > _MOST_VALUES:
            raise ValueError(f"drops x rows x beams is limited to {_MOST_VALUES:,}")
        return self

    @property
    def azimuths_deg(self) -> Floats:
        """(beams,), evenly spread over the sector."""
        return spread(SECTOR_DEG, self.beams)


def drops(settings: CdlSettings) -> Iterator[tuple[float, Floats]]:
    """Each drop's azimuth of the model's 0 degrees as the array sees it, and its sweeps as from `sweeps_db`."""
    from sionna.phy import config
    from sionna.phy.channel.tr38901 import CDL, AntennaArray

    config.seed = settings.seed
    carrier_hz, speed_m_s = settings.frequency_hz, settings.speed_kmh / 3.6
    panel = AntennaArray(1, settings.columns, "single", "V", "38.901", carrier_hz)
    ue = AntennaArray(1, 1, "single", "V", "omni", carrier_hz)
    positions = panel.ant_pos.cpu().numpy() / wavelength_m(carrier_hz)
    # A model's angles are fixed, so without a turn every drop would have nearly the same best beam.
    for azimuth_deg in np.random.default_rng(settings.seed).uniform(-_TURN_DEG, _TURN_DEG, settings.drops):
        channel = CDL(
            settings.model,
            settings.delay_spread_ns * 1e-9,
            carrier_hz,
            ut_array=ue,
            bs_array=panel,
            bs_orientation=[-np.radians(azimuth_deg), 0.0, 0.0],
            min_speed=speed_m_s,
            max_speed=speed_m_s,
        )
        paths, delays_s = (each.cpu().numpy() for each in channel(1, settings.rows, 1e3 / settings.row_ms))
        yield azimuth_deg, sweeps_db(paths[0, 0, 0, 0], delays_s[0, 0, 0], positions, settings)


def sweeps_db(paths: Complexes, delays_s: Floats, positions: Floats, settings: CdlSettings) -> Floats:
    """(rows, beams) signal plus noise over the band, in dB above the noise. `paths` is (elements, paths, rows)."""
    weights = plane_wave(positions, direction(settings.azimuths_deg)).conj() / np.sqrt(len(positions))
    offsets_hz = ((np.arange(_SUBCARRIERS) + 0.5) / _SUBCARRIERS - 0.5) * settings.bandwidth_hz
    power = sum(
        np.abs(weights @ (np.exp(-2j * np.pi * offset_hz * delays_s) @ paths)) ** 2
        for offset_hz in offsets_hz
    )
    return np.asarray(10 * np.log10(1 + 10 ** (settings.snr_db / 10) * power / _SUBCARRIERS)).T
