"""The compiled arithmetic of the moving lobe. A particle is one row of numbers."""

import math

from hil.policies.auto.contest import DENSITY_AT_ZERO, FREEDOM
from hil.policies.compiled import compiled, helper
from hil.policies.spaces import Floats, Integers

# Its weight, and a Kalman filter on the levels of its peak and floor in dB.
CHANCE, PEAK, FLOOR, PEAK_VARIANCE, FLOOR_VARIANCE, COVARIANCE = range(6)
# Its habits. AGILITY is its random walk in widths a TTI and SWELL its level's in dB. FLICKER is the spread of
# readings in dB, to which the floor adds ROUGHNESS. SKIRT is the gain of the side lobes.
WIDTH, AGILITY, SWELL, FLICKER, ROUGHNESS, SKIRT = range(6, 12)
POSITION = 12  # then its position, and then its velocity
LOWEST, USUAL, HIGHEST, MUTATION = range(4)  # the rows of `habits`

_NEPERS = math.log(10) / 10
# Rare events are tried on more particles than they befall, and those are weighted down.
_TRIED, _TRIED_AT_THE_ARM = 0.04, 0.015
_JUMP_CHANCE, _BLOCKAGE_CHANCE = 0.0011, 0.013


@helper
def _shape(particle: Floats, point: Floats) -> float:
    """The lobe's gain at a point: a bell, with a skirt that stands for side lobes."""
    square = 0.0
    for axis in range(len(point)):
        square += (point[axis] - particle[POSITION + axis]) ** 2
    square /= particle[WIDTH] ** 2
    return float(1 / (1 + square / 8) ** 8 + particle[SKIRT] / (1 + square / 4))


@compiled("floats2 floats2 floats2 floats floats int float")
def mutate(
    particles: Floats, points: Floats, habits: Floats, normals: Floats, lots: Floats, arm: int, lure: float
) -> None:
    """Vary one habit of each particle. Block a few, and move a few: anywhere, or at odds of `lure` to `arm`."""
    axes = points.shape[1]
    for i in range(len(particles)):
        particle, lot, habit = particles[i], lots[i], int(lots[i] * 6000) % 6
        value, usual = particle[WIDTH + habit], habits[USUAL, habit]
        value *= 1 + habits[MUTATION, habit] * normals[i] + 0.08 * (usual - value) / (usual + value)
        particle[WIDTH + habit] = min(max(value, habits[LOWEST, habit]), habits[HIGHEST, habit])
        if lot < _TRIED:
            lured = lot < _TRIED_AT_THE_ARM
            target = (
                arm if lured else int((lot - _TRIED_AT_THE_ARM) / (_TRIED - _TRIED_AT_THE_ARM) * len(points))
            )
            particle[CHANCE] *= _JUMP_CHANCE / _TRIED * (lure if lured else 1.0)
            particle[PEAK_VARIANCE] += 25
            for axis in range(axes):
                particle[POSITION + axis] = (
                    points[target, axis] + 0.4 * particle[WIDTH] * normals[i + 1 + axis]
                )
                particle[POSITION + axes + axis] *= 0.7 + 0.7 * normals[i + 1 + axes]
        elif lot < 2 * _TRIED:
            particle[CHANCE] *= _BLOCKAGE_CHANCE / _TRIED
            particle[PEAK_VARIANCE] += 55


@compiled("floats2 floats2 floats floats float")
def move(particles: Floats, box: Floats, radii: Floats, normals: Floats, elapsed: float) -> None:
    """Let TTIs pass. A peak stays inside the arms' `box`, and each factor of it on a sphere of its radius."""
    axes, n = box.shape[1], 0
    size = axes // len(radii)
    for particle in particles:
        position, velocity = particle[POSITION : POSITION + axes], particle[POSITION + axes :]
        particle[PEAK_VARIANCE] += elapsed * particle[SWELL] ** 2
        particle[FLOOR_VARIANCE] += elapsed * 0.013
        pace = particle[AGILITY] * particle[WIDTH] * math.sqrt(elapsed)
        for axis in range(axes):
            velocity[axis] = velocity[axis] * (1 - 0.003 * elapsed) + 0.28 * pace * normals[n]
            position[axis] += velocity[axis] * elapsed + pace * normals[n + 1]
            if not box[0, axis] <= position[axis] <= box[1, axis]:
                position[axis], velocity[axis] = min(max(position[axis], box[0, axis]), box[1, axis]), 0.0
            n += 2
        for factor in range(len(radii)):
            square, outward = 1e-12, 0.0
            for axis in range(factor * size, (factor + 1) * size):
                square += position[axis] ** 2
                outward += position[axis] * velocity[axis]
            for axis in range(factor * size, (factor + 1) * size):
                velocity[axis] -= outward / square * position[axis]
                position[axis] *= radii[factor] / math.sqrt(square)


@compiled("floats2 floats float")
def weigh(particles: Floats, point: Floats, reward_db: float) -> float:
    """Bayes' rule, with a Kalman step on each particle's two levels. Returns the reading's density."""
    before = after = 0.0
    for particle in particles:
        lobe = _shape(particle, point) * math.exp(_NEPERS * min(particle[PEAK] - particle[FLOOR], 100.0))
        share = lobe / (1 + lobe)
        error = reward_db - particle[FLOOR] - math.log(1 + lobe) / _NEPERS
        with_peak = particle[PEAK_VARIANCE] * share + particle[COVARIANCE] * (1 - share)
        with_floor = particle[COVARIANCE] * share + particle[FLOOR_VARIANCE] * (1 - share)
        scatter = particle[FLICKER] ** 2 + particle[ROUGHNESS] ** 2 * (1 - share)
        precision = 1 / (with_peak * share + with_floor * (1 - share) + scatter)
        surprise = 1 + error * error * precision / FREEDOM
        before += particle[CHANCE]
        particle[CHANCE] *= DENSITY_AT_ZERO * math.sqrt(precision) / surprise**4
        after += particle[CHANCE]
        precision *= min(1.0, 2 / surprise)
        particle[PEAK] += with_peak * precision * error
        particle[FLOOR] += with_floor * precision * error
        particle[PEAK] = max(particle[PEAK], particle[FLOOR])
        particle[PEAK_VARIANCE] = min(particle[PEAK_VARIANCE] - with_peak**2 * precision, 200.0)
        particle[FLOOR_VARIANCE] -= with_floor**2 * precision
        limit = math.sqrt(abs(particle[PEAK_VARIANCE] * particle[FLOOR_VARIANCE]))
        particle[COVARIANCE] = min(
            max(particle[COVARIANCE] - with_peak * with_floor * precision, -limit), limit
        )
    for particle in particles:
        particle[CHANCE] /= after
    return after / before


@compiled("floats2 floats2 ints floats2")
def shortfalls(particles: Floats, points: Floats, arms: Integers, out_db: Floats) -> None:
    """How far each arm is below each particle's peak."""
    for i in range(len(particles)):
        contrast = math.exp(_NEPERS * min(particles[i, PEAK] - particles[i, FLOOR], 100.0))
        for a in range(len(arms)):
            lobe = _shape(particles[i], points[arms[a]]) * contrast
            out_db[i, a] = math.log((1 + contrast) / (1 + lobe)) / _NEPERS
