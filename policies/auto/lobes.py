"""The compiled arithmetic of the still lobe."""

import math

import numpy as np

from hil.policies.auto.contest import DENSITY_AT_ZERO, FREEDOM
from hil.policies.auto.shapes import FAMILY, KIND, MEAN, PEAK, PER_SPREAD, SPREAD, Codes
from hil.policies.compiled import compiled, helper
from hil.policies.spaces import Floats, Integers

CHANCE, LEVEL, LEVEL_VARIANCE = range(3)  # the columns of `beliefs`, by lobe
COUNT, AVERAGE = range(2)  # the columns of `readings`, by arm
EXPECTED, VARIANCE, WITH_LEVEL, GAIN = range(4)  # a forecast's first axis; WITH_LEVEL is a covariance

NEIGHBOURS = 8
_UNRELATED = 0.1  # a site with less correlation than this is not asked
_RULED_OUT = 1e-7
_DOUBT_HEEDED = 0.65  # the share of a standard deviation that counts towards the expected gain
_CLEARLY_STRONGER_DB = 2.0
_HALF_SHOWN = 10.0  # the squared surprise, in standard deviations, that reveals a lobe half the time


@helper
def _krige(
    codes: Codes,
    correlations: Floats,
    sites: Integers,
    readings: Floats,
    noise: float,
    arm: int,
    near: Integers,
    work: Floats,
) -> tuple[int, float]:
    """List the sites `near` an arm, with GP weights in `work[-1]`. Returns their number and the variance left."""
    row, n = codes[arm], 0
    for site in sites:
        if row[site] < row[near[n - 1]] if n == len(near) else correlations[row[site]] > _UNRELATED:
            n = min(n + 1, len(near))
            i = n - 1
            while i > 0 and row[near[i - 1]] > row[site]:
                near[i] = near[i - 1]
                i -= 1
            near[i] = site
    weights, left = work[-1], 1.0
    for i in range(n):
        for j in range(i + 1):
            value = 1 + noise / readings[near[i], COUNT] if i == j else correlations[codes[near[i], near[j]]]
            for k in range(j):
                value -= work[i, k] * work[j, k]
            work[i, j] = 1 / math.sqrt(max(value, 0.02)) if i == j else value * work[j, j]
        value = 1.0 if near[i] == arm else correlations[row[near[i]]]
        for k in range(i):
            value -= work[i, k] * weights[k]
        reach = math.sqrt(max(left, 0.0))  # rounded distances leave the kernel not quite positive definite
        weights[i] = min(max(value * work[i, i], -reach), reach)
        left -= weights[i] ** 2
    for i in range(n - 1, -1, -1):
        for k in range(i + 1, n):
            weights[i] -= work[k, i] * weights[k]
        weights[i] *= work[i, i]
        left -= weights[i] ** 2 * noise / readings[near[i], COUNT]
    return n, max(left, 0.0)


@compiled("fixed2 ints floats2 floats3 ints2 floats2 ints floats2 float ints ints ints floats2 floats3")
def predict(
    codes: Codes,
    first_rows: Integers,
    correlations: Floats,
    curves: Floats,
    lobes: Integers,
    beliefs: Floats,
    sites: Integers,
    readings: Floats,
    noise: float,
    arms: Integers,
    chosen: Integers,
    near: Integers,
    work: Floats,
    out: Floats,
) -> None:
    """Fill `out` for each arm and chosen lobe. Residuals are in units of a lobe's spread, so lobes share a GP."""
    for a in range(len(arms)):
        family, table, n, left = -1, codes, 0, 1.0
        for c in range(len(chosen)):
            lobe = np.uint64(chosen[c])
            if lobes[lobe, FAMILY] != family:
                family = lobes[lobe, FAMILY]
                table = codes[first_rows[family] :]
                n, left = _krige(table, correlations[family], sites, readings, noise, arms[a], near, work)
                for i in range(n):
                    work[0, i] = noise / readings[near[i], COUNT]
            peak, kind = np.uint64(lobes[lobe, PEAK]), np.uint64(lobes[lobe, KIND])
            residual, slope, blur = 0.0, 0.0, left
            for i in range(n):
                site = np.uint64(near[i])
                code = np.uint64(table[site, peak])
                weight = work[NEIGHBOURS, i] * curves[kind, code, PER_SPREAD]
                residual += weight * (readings[site, AVERAGE] - curves[kind, code, MEAN])
                slope += weight
                blur += weight * weight * work[0, i]
            code = np.uint64(table[arms[a], peak])
            spread = curves[kind, code, SPREAD]
            slope = 1 - spread * slope
            out[EXPECTED, a, c] = curves[kind, code, MEAN] + spread * residual + slope * beliefs[lobe, LEVEL]
            out[GAIN, a, c] = curves[kind, code, MEAN]
            out[WITH_LEVEL, a, c] = slope * beliefs[lobe, LEVEL_VARIANCE]
            out[VARIANCE, a, c] = spread * spread * blur + slope * out[WITH_LEVEL, a, c]


@compiled("floats2 ints floats3 float float int")
def weigh(
    beliefs: Floats, alive: Integers, forecast: Floats, noise: float, reward_db: float, near_best: int
) -> tuple[float, int]:
    """Bayes' rule. Returns the reading's density, and how many lobes are left at the front of `alive`.

    A high reading may be of a weaker path, so it counts less against a stronger lobe elsewhere, and hardly at all
    if it is `near_best`, where that path has been seen already.
    """
    density, total, left = 0.0, 0.0, 0
    pardon = 0.95 if near_best else 0.07
    errors, precisions, likelihoods = forecast[EXPECTED, 0], forecast[VARIANCE, 0], np.empty(len(alive))
    for c in range(len(alive)):  # in place, and apart from the rest so that it vectorises
        errors[c], precisions[c] = reward_db - errors[c], 1 / (precisions[c] + noise)
        surprise = 1 + errors[c] * errors[c] * precisions[c] * (1 / FREEDOM)
        likelihoods[c] = DENSITY_AT_ZERO * math.sqrt(precisions[c]) / surprise**4
    for c in range(len(alive)):
        lobe, with_level = np.uint64(alive[c]), forecast[WITH_LEVEL, 0, c]
        beliefs[lobe, LEVEL] += with_level * precisions[c] * errors[c]
        beliefs[lobe, LEVEL_VARIANCE] -= with_level**2 * precisions[c]
        density += beliefs[lobe, CHANCE] * likelihoods[c]
    for c in range(len(alive)):
        lobe = np.uint64(alive[c])
        beneath = (forecast[GAIN, 0, c] < -10) & (reward_db < beliefs[lobe, LEVEL] - 2)
        pardoned = beneath & ((near_best > 0) | (errors[c] > 0))
        beliefs[lobe, CHANCE] *= max(likelihoods[c], pardon * density * pardoned)
        total += beliefs[lobe, CHANCE]
    scale = 1 / total
    for c in range(len(alive)):
        lobe = np.uint64(alive[c])
        beliefs[lobe, CHANCE] *= scale
        alive[left] = lobe
        left += int(beliefs[lobe, CHANCE] > _RULED_OUT)
    return density, left


@compiled("floats2 ints float ints floats")
def draw(beliefs: Floats, alive: Integers, offset: float, chosen: Integers, shares: Floats) -> int:
    """Lobes drawn by the root of their chance, which keeps unlikely but much stronger ones in view."""
    roots, n = np.empty(len(alive)), 0
    for c in range(len(alive)):
        roots[c] = beliefs[np.uint64(alive[c]), CHANCE]
    np.sqrt(roots, roots)
    stride = roots.sum() / len(chosen)
    ahead = offset * stride
    for c, root in enumerate(roots):
        ahead -= root
        if ahead <= 0 and n < len(chosen):
            chosen[n], shares[n] = alive[c], root * max(root, stride)
            ahead %= stride
            n += 1
    return n


@compiled("floats3 floats floats float float floats floats")
def appraise(
    forecast: Floats,
    shares: Floats,
    levels_db: Floats,
    noise: float,
    searching: float,
    means: Floats,
    gains: Floats,
) -> None:
    """Each arm's mean, and what one reading of it is expected to gain over the best mean.

    The arm may be better itself. Or it may reveal a stronger lobe, be it by a side lobe, which counts `searching`
    times over.
    """
    best = 0
    for a in range(len(means)):
        means[a] = 0.0
        for c in range(len(shares)):
            means[a] += shares[c] * forecast[EXPECTED, a, c]
        if means[a] > means[best]:
            best = a
    for a in range(len(means)):
        gain = variance = within = 0.0
        for c in range(len(shares)):
            within += shares[c] * forecast[VARIANCE, a, c]
        for c in range(len(shares)):
            gap = forecast[EXPECTED, a, c] - forecast[EXPECTED, best, c]
            sd = _DOUBT_HEEDED * math.sqrt(max(forecast[VARIANCE, a, c], 1e-9))
            z = abs(gap) / sd
            tail = 0.4 / (1 + z * (1.25 + 0.35 * z) / 16) ** 16  # close to the normal loss function
            surprise = forecast[EXPECTED, a, c] - means[a]
            shown = max(surprise, 0.0) ** 2 / (surprise**2 + _HALF_SHOWN * (within + noise))
            stronger = levels_db[c] - forecast[EXPECTED, best, c] - _CLEARLY_STRONGER_DB
            gain += shares[c] * max(max(gap, 0.0) + sd * tail, searching * shown * stronger)
            variance += shares[c] * (sd * sd + surprise**2)
        gains[a] = gain * math.sqrt(variance / (variance + noise))
