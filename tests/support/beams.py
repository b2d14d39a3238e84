"""Small channels for testing policies, independent of the simulator. Tables are signal plus noise, in dB."""

import numpy as np

from hil.policies import Sphere


def directions(azimuth, elevation):
    azimuth, elevation = np.broadcast_arrays(azimuth, elevation)
    flat = np.cos(elevation)
    return np.stack([flat * np.cos(azimuth), flat * np.sin(azimuth), np.sin(elevation)], axis=-1).reshape(
        -1, 3
    )


def arc(beams=64, degrees=45):
    return Sphere(directions(np.radians(np.linspace(-degrees, degrees, beams)), 0.0))


def fan(columns=32, rows=16):
    return Sphere(directions(*np.meshgrid(np.linspace(-1.05, 1.05, columns), np.linspace(-0.52, 0.52, rows))))


def decibels(field, floor_db=-40):
    power = np.abs(field) ** 2
    return 10 * np.log10(power / power.max() + 10 ** (floor_db / 10))


def _response(points, columns, rows):
    y, z = np.meshgrid(np.arange(columns), np.arange(rows))
    return np.exp(1j * np.pi * (np.outer(points[:, 1], y) + np.outer(points[:, 2], z)))


def panel_weights(space, columns=8, rows=8):
    return _response(space.points, columns, rows).conj()


def beam_table(space, rng, columns=8, rows=8, floor_db=-40):
    """A half-wave panel that hears one strong path and two weaker ones."""
    sources = space.points[rng.integers(space.size, size=3)] + rng.normal(0, 0.01, (3, 3))
    gains = np.array([1, 0.5, 0.3]) * np.exp(2j * np.pi * rng.random(3))
    channel = gains @ _response(sources, columns, rows)
    return decibels(panel_weights(space, columns, rows) @ channel, floor_db)


def walk_tables(space, ttis, period, columns=8):
    """A row for each TTI, as a source swings before a line array."""
    sources = directions(0.6 * np.sin(2 * np.pi * np.arange(ttis) / period + 0.5), 0.0)
    return decibels(_response(sources, columns, 1) @ _response(space.points, columns, 1).conj().T, -30)


def surface_loss(space, rng):
    """Loss against a configuration, for Rayleigh cells and a direct path as strong as their random sum."""
    cells = (rng.normal(size=space.elements) + 1j * rng.normal(size=space.elements)) / np.sqrt(2)
    direct = np.sqrt(space.elements)
    paths = cells[:, None] * space.states
    turns = np.exp(2j * np.pi * np.arange(256) / 256)
    best = max(abs(direct + cells @ space.states[(paths / turn).real.argmax(axis=1)]) for turn in turns)
    return lambda arm: 20 * np.log10(best / abs(direct + cells @ space.states[arm]))


def play(policy, tables, ttis, noise_db=0.0, seed=0, step_db=None, ttis_per_row=1):
    """The loss in each TTI on a table of arms, or on a table for each row of a trace."""
    tables = np.atleast_2d(tables)
    best = tables.max(axis=1)
    noise = np.random.default_rng(seed).normal(0, noise_db, ttis)
    losses = np.empty(ttis)
    for t in range(ttis):
        row = t // ttis_per_row % len(tables)
        arm = policy.select(t)
        reward_db = tables[row, arm] + noise[t]
        policy.update(t, arm, step_db * round(reward_db / step_db) if step_db else reward_db)
        losses[t] = best[row] - tables[row, arm]
    return losses


def play_losses(policy, loss_of, ttis, noise_db=0.5, seed=0):
    """The loss in each TTI, where `loss_of(arm)` is the channel."""
    noise = np.random.default_rng(seed).normal(0, noise_db, ttis)
    losses = np.empty(ttis)
    for t in range(ttis):
        arm = policy.select(t)
        losses[t] = loss_of(arm)
        policy.update(t, arm, noise[t] - losses[t])
    return losses
