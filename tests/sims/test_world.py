"""The world's physics, against closed forms."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError
from scipy.spatial.transform import Rotation
from scipy.special import j0

from hil.drivers.geometry import panel_positions
from hil.sims.channel.antenna import UNTURNED
from hil.sims.world import World, WorldSettings

IDEAL = {"element_pattern": "isotropic", "polarisation": "matched", "snr_db": 0}
ONE_PATH = {"clusters": 0, "azimuth_deg": 0, "snr_db": 0}
LINE = panel_positions(1, 8, 0.5, 0.5)


def world_of(**settings):
    return World(WorldSettings(**settings))


def over_time(world, times_s, offsets_hz=(0.0,)):
    """(F, T, N)"""
    return world.direct_channels(np.asarray(times_s, float), np.asarray(offsets_hz), UNTURNED)[:, :, 0]


def over_trials(world, trials, times_s=(0.0,), offsets_hz=(0.0,)):
    """(trials, F, T, N)"""
    channels = []
    for trial in range(trials):
        world.begin_trial(1, trial)
        channels.append(over_time(world, times_s, offsets_hz))
    return np.array(channels)


def power_db(world, **state):
    return 20 * np.log10(abs(world.element_channels(0, [0], **state).item()))


def turned(axes, angles_deg):
    return Rotation.from_euler(axes, angles_deg, degrees=True).as_quat()


@given(st.floats(-80, 80), st.floats(-80, 80))
def test_a_line_array_has_the_textbook_array_factor(source_deg, beam_deg):
    world = world_of(**IDEAL, clusters=0, azimuth_deg=source_deg)
    world.mount_array(LINE)
    weights = np.exp(-1j * np.pi * np.arange(8) * np.sin(np.radians(beam_deg)))
    offset = (np.sin(np.radians(source_deg)) - np.sin(np.radians(beam_deg))) / 2
    expected = abs(8 * np.sinc(8 * offset) / np.sinc(offset))
    assert abs(weights @ world.element_channels(0, [0])).item() == pytest.approx(expected, abs=1e-9)


def test_a_raised_source_reaches_the_top_row_first():
    world = world_of(clusters=0, azimuth_deg=0, elevation_deg=30)
    world.mount_array(panel_positions(2, 1, 0.5, 0.5))
    top, bottom = world.element_channels(0, [0])[:, 0]
    assert top / bottom == pytest.approx(1j)


@pytest.mark.parametrize(
    ("azimuth_deg", "elevation_deg", "gain_db"),
    [(0, 0, 0), (32.5, 0, -3), (0, -32.5, -3), (-65, 32.5, -15), (180, 0, -30)],
)
def test_the_element_pattern_is_that_of_38901(azimuth_deg, elevation_deg, gain_db):
    world = world_of(clusters=0, snr_db=17, azimuth_deg=azimuth_deg, elevation_deg=elevation_deg)
    assert power_db(world) == pytest.approx(17 + gain_db)


@given(st.floats(-180, 180), st.floats(-180, 180))
def test_polarisation_loss_is_cosine_squared(slant_deg, roll_deg):
    channel = world_of(**ONE_PATH, slant_deg=slant_deg).element_channels(0, [0], None, turned("x", roll_deg))
    assert abs(channel.item()) ** 2 == pytest.approx(np.cos(np.radians(slant_deg - roll_deg)) ** 2, abs=1e-12)


def test_a_panel_turned_to_face_the_source_sees_it_at_boresight():
    world = world_of(clusters=0, snr_db=0, azimuth_deg=40, elevation_deg=25)
    world.mount_array(panel_positions(3, 3, 0.5, 0.5))
    channels = world.element_channels(0, [0], orientation=turned("ZY", [40, -25]))
    assert channels == pytest.approx(np.full((9, 1), channels[0, 0]))
    assert abs(channels[0, 0]) == pytest.approx(1)


def test_crossed_polarisation_is_down_by_the_xpr():
    spreads = {"azimuth_spread_deg": 0, "elevation_spread_deg": 0, "ray_spread_deg": 0}
    world = world_of(azimuth_deg=0, k_factor_db=-100, xpr_db=7, speed_kmh=1, clusters=30, **spreads)
    poses = np.array([turned("x", 0), turned("x", 90)])
    upright, crossed = (
        (abs(world.direct_channels(np.linspace(0, 9, 900), np.zeros(1), poses)) ** 2).sum(1).flat
    )
    assert 10 * np.log10(upright / crossed) == pytest.approx(7, abs=0.7)


@pytest.mark.parametrize("k_factor_db", [-100, 3, 10])
def test_fading_has_the_moments_of_rice(k_factor_db):
    world = world_of(**IDEAL, k_factor_db=k_factor_db, clusters=20, speed_kmh=3.6, distance_m=1e5)
    power = abs(over_trials(world, 40, np.linspace(0, 10, 150))) ** 2
    k = 10 ** (k_factor_db / 10)
    assert power.mean() == pytest.approx(1, rel=0.04)
    assert power.var() == pytest.approx((1 + 2 * k) / (1 + k) ** 2, rel=0.12)


def test_scattered_paths_decorrelate_in_time_as_jakes_says():
    world = world_of(**IDEAL, k_factor_db=-100, clusters=40, rays=2, speed_kmh=36, distance_m=1e5)
    lags_s = np.linspace(0, 1.5e-3, 10)
    channels = over_trials(world, 60, (np.arange(25)[:, None] * 0.37 + lags_s).ravel()).reshape(-1, 10)
    doppler_hz = 10 * 28e9 / 299_792_458
    correlation = (channels * channels[:, :1].conj()).mean(axis=0)
    assert correlation == pytest.approx(j0(2 * np.pi * doppler_hz * lags_s), abs=0.1)


def test_an_approaching_ue_is_shifted_up_and_grows_stronger():
    world = world_of(**ONE_PATH, frequency_hz=2.99792458e9, speed_kmh=3.6, route_m=[[10, 0, 0], [2, 0, 0]])
    start, soon, halfway = over_time(world, [0, 1e-3, 5]).flat
    assert np.angle(soon / start) / (2 * np.pi * 1e-3) == pytest.approx(10)
    assert abs(halfway / start) == pytest.approx(2)


def test_coherence_bandwidth_follows_the_delay_spread():
    world = world_of(**IDEAL, k_factor_db=-100, clusters=64, rays=1, delay_spread_ns=40)
    world.mount_array(panel_positions(1, 16, 9, 9))
    offsets_hz = np.array([0, 2e6, 4e6, 8e6, 16e6])
    channels = over_trials(world, 120, offsets_hz=offsets_hz)
    correlation = (channels * channels[:, :1].conj()).mean(axis=(0, 2, 3))
    assert correlation == pytest.approx(1 / (1 + 2j * np.pi * offsets_hz * 40e-9), abs=0.08)


def test_elements_decorrelate_as_the_angular_spread_says():
    spreads = {"azimuth_spread_deg": 8, "ray_spread_deg": 6, "elevation_spread_deg": 0}
    world = world_of(**IDEAL, **spreads, azimuth_deg=0, k_factor_db=-100, clusters=30, rays=3, speed_kmh=3)
    world.mount_array(LINE)
    channels = over_trials(world, 60, np.linspace(0, 0.3, 30)).reshape(-1, 8)
    gaussian = np.exp(-((np.pi * np.arange(8) * np.radians(10)) ** 2) / 2)
    assert (channels * channels[:, :1].conj()).mean(axis=0) == pytest.approx(gaussian, abs=0.1)


def test_a_route_runs_there_and_back_or_round():
    line = world_of(speed_kmh=3.6, route_m=[[5, 0, 1], [5, 4, 1]])
    assert [line.channel.ue_position_m(time_s)[1] for time_s in (0, 3, 5, 8, 9)] == pytest.approx(
        [0, 3, 3, 0, 1]
    )
    loop = world_of(speed_kmh=3.6, route_m=[[5, 0, 0], [8, 0, 0], [8, 4, 0], [5, 0, 0]])
    assert loop.channel.ue_position_m(13) == pytest.approx([6, 0, 0])
    assert world_of(speed_kmh=3.6, route_m=[[5, 1, 0]]).channel.ue_position_m(7) == pytest.approx([5, 1, 0])


@given(st.integers(0, 999), st.floats(0, 1e7))
def test_a_random_walker_keeps_to_its_sector(trial, time_s):
    world = world_of(speed_kmh=3.6, azimuth_deg=[-10, 30], sector_deg=[-10, 30])
    world.begin_trial(0, trial)
    x, y, _ = here = world.channel.ue_position_m(time_s)
    assert -10 <= np.degrees(np.arctan2(y, x)) <= 30
    assert np.linalg.norm(world.channel.ue_position_m(time_s + 1e-4) - here) == pytest.approx(1e-4, rel=1e-3)


def test_random_blockage_has_its_depth_and_rate():
    world = world_of(**ONE_PATH, blockage_every_s=3, blockage_s=1, blockage_db=12)
    level_db = 20 * np.log10(abs(over_time(world, np.arange(0, 4000, 0.1)).ravel()))
    assert (level_db.min(), level_db.max()) == pytest.approx((-12, 0), abs=1e-9)
    assert (level_db < -1e-6).mean() == pytest.approx(1 / 4, rel=0.1)


def test_the_periodic_blocker_keeps_time():
    world = world_of(**ONE_PATH, blocker_period_s=0.08, blocker_duty=0.375)
    amplitudes = abs(over_time(world, np.arange(800) * 0.01)).reshape(100, 8)
    assert sorted(amplitudes[0]) == pytest.approx([0.1] * 3 + [1] * 5)
    assert np.ptp(amplitudes, axis=0).max() < 1e-12


@pytest.mark.parametrize("side", [2, 4, 16])
def test_a_surface_gains_the_square_of_its_cells(side):
    angles = {"azimuth_deg": 35, "source_azimuth_deg": -10}
    world = world_of(**IDEAL, **angles, clusters=0, direct_path_db=None, cell_path_db=-30)
    positions = panel_positions(side, side, 0.5, 0.5)
    world.mount_surface(positions)
    gradient = np.exp(-2j * np.pi * positions[:, 1] * np.sin(np.radians([35, -10])).sum())
    assert power_db(world, reflections=gradient) == pytest.approx(-30 + 20 * np.log10(side**2))


def test_the_direct_path_has_its_strength_and_the_array_sees_the_surface_at_its_angle():
    world = world_of(**IDEAL, clusters=0, direct_path_db=-7, surface_azimuth_deg=30)
    world.mount_surface(LINE)
    assert power_db(world) == pytest.approx(-7)
    world.mount_array(LINE)
    reflected = (world.element_channels(0, [0], np.ones(8)) - world.element_channels(0, [0]))[:, 0]
    assert reflected[1:] / reflected[:-1] == pytest.approx(np.full(7, 1j))


def test_stuck_cells_ignore_what_they_are_told():
    world = world_of(stuck_cells=3)
    world.mount_surface(LINE)
    before = power_db(world, reflections=np.ones(8))
    stuck = {cell for cell in range(8) if power_db(world, reflections=1 - 2 * np.eye(8)[cell]) == before}
    assert stuck == set(world.stuck_cells)
    assert len(stuck) == 3


def test_hidden_errors_have_their_size_and_planted_ones_last_one_trial():
    world = world_of(**ONE_PATH, gain_error_db=0.5, phase_error_deg=8)
    world.mount_array(panel_positions(40, 40, 0.5, 0.5))
    drawn = world.element_channels(0, [0])[:, 0]
    assert (20 * np.log10(abs(drawn))).std() == pytest.approx(0.5, rel=0.06)
    assert np.angle(drawn / drawn.mean(), deg=True).std() == pytest.approx(8, rel=0.06)
    world.element_errors[3] = 0
    assert world.element_channels(0, [0])[3, 0] == 0
    world.begin_trial(0, 0)
    assert np.array_equal(world.element_channels(0, [0])[:, 0], drawn)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"frequency_hz": 28}, "28e9"),
        ({"azimuth_deg": [30, -30]}, "lower end first"),
        ({"azimuth_deg": True}, "a number is needed"),
        ({"elevation_deg": 100}, "between -90 and 90"),
        ({"route_m": [[0, 0, 0]]}, "from the panel"),
        ({"clusters": 10**6}, "less than or equal"),
        ({"speed_kph": 1}, "speed_kmh"),
    ],
)
def test_impossible_settings_name_their_cause(settings, cause):
    with pytest.raises(ValidationError, match=cause):
        WorldSettings(**settings)
