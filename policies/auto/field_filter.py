"""`auto`'s model of a surface's channel: an extended Kalman filter on plane waves, from amplitudes alone."""

import math

import numpy as np

from hil.policies.auto.aperture import Aperture, WaveGrid
from hil.policies.auto.selection import log_density
from hil.policies.compiled import compiled
from hil.policies.spaces import Floats, Integers

_DB_PER_NEPER = 20 / math.log(10)
# The exploring step's power is a share of the variance that is worth removing or, if that is more, a share of the
# gain that recent readings promise over the horizon. The latter is capped at a share of the field's power.
_SHARE_OF_VARIANCE, _SHARE_OF_GAIN, _MAX_STEP = 0.12, 0.5, 0.42
_HORIZON_TTIS = 1_500  # how much longer a new run is expected to last
# The rates per reading at which a wave's prior power and its usual power adapt, and the pull between them.
_POWER_RATE, _USUAL_RATE, _PULL_TO_USUAL = 0.18, 0.045, 0.16
# Prior powers, where the strongest path has 1.
_CLUSTERED, _DIFFUSE, _DIFFUSE_IF_UNCLEAR, _DIRECT = 0.5, 0.07, 2.0, 0.25
_SPREAD_ACROSS, _SPREAD_UP = 0.4, 0.16  # of the clusters about the strongest path, in sines
_FIRST_NOISE_DB = 0.7  # a reading's standard deviation, until it is learned


@compiled("floats2 floats floats")
def symmetric_product(lower: Floats, vector: Floats, product: Floats) -> None:
    """`product = S @ vector`, where `lower` is the lower triangle of the symmetric matrix S."""
    for i in range(len(vector)):
        total, own = 0.0, vector[i]
        for j in range(i):
            total += lower[i, j] * vector[j]
            product[j] += lower[i, j] * own
        product[i] = total + lower[i, i] * own


@compiled("floats2 floats floats floats")
def update_covariance(lower: Floats, learned: Floats, kept: Floats, fresh: Floats) -> None:
    """`P <- (P - learned learned') * (kept kept') + diag(fresh)`, on the lower triangle of P."""
    for i in range(len(kept)):
        own, scale = learned[i], kept[i]
        for j in range(i + 1):  # the small constant keeps slow denormal numbers out
            lower[i, j] = (lower[i, j] - own * learned[j]) * (scale * kept[j]) + 1e-30
        lower[i, i] += fresh[i]


@compiled("floats2 floats floats floats floats int float floats floats")
def _fade_waves(
    lower: Floats,
    learned: Floats,
    mean: Floats,
    powers: Floats,
    usual: Floats,
    centre: int,
    fade: float,
    kept: Floats,
    fresh: Floats,
) -> None:
    """Let each wave fade, and move its prior power towards its second moment: sparse Bayesian learning."""
    excess = 0.0
    for wave in range(len(powers)):
        if wave == centre:
            continue
        i, j = 2 * wave, 2 * wave + 1
        variance = max(lower[i, i] - learned[i] ** 2 + lower[j, j] - learned[j] ** 2, 1e-12)
        moment = mean[i] ** 2 + mean[j] ** 2 + variance
        wanted = (moment + _PULL_TO_USUAL * usual[wave]) / (1 + _PULL_TO_USUAL)
        change = _POWER_RATE * min(wanted / powers[wave] - 1, 3.0)
        # A wider prior would have left this much more of the wave's mean and variance.
        scale = 1 / (1 - min(variance / powers[wave], 1.0) * change / (1 + change))
        powers[wave] *= 1 + change
        excess += min(powers[wave] / usual[wave], 4.0) - 1
        kept[i] = kept[j] = fade * min(scale, math.sqrt(scale))
        added = variance * (scale * fade**2 - kept[i] ** 2) + powers[wave] * (1 - fade**2)
        fresh[i] = fresh[j] = max(added, 0.0) / 2
        mean[i] *= scale * fade
        mean[j] *= scale * fade
    for wave in range(len(powers)):
        usual[wave] = min(max(usual[wave] * (1 + _USUAL_RATE * excess / len(powers)), 1e-6), 10.0)


class FieldFilter:
    """A reading is `level_db + 20 log10 |direct + sum over waves of amplitude * response(pattern)|`.

    The state holds the real and imaginary parts of each wave about the strongest path and of the direct path, then
    a correction to the direction. The strongest starts at 1 and sets the phase; the rest decay by `exp(-fading)` a
    TTI. `_noise` is a reading's variance over its power. Coefficients with no name are empirical.
    """

    def __init__(self, aperture: Aperture, waves: WaveGrid, rng: np.random.Generator, fading: float) -> None:
        self._aperture, self._waves, self._rng, self._fading = aperture, waves, rng, fading
        across, up = waves.directions.T
        near = np.exp(-np.hypot(across / _SPREAD_ACROSS, up / _SPREAD_UP))
        self._centre = int(near.argmax())
        near[self._centre] *= 0.01
        self._clustered = _CLUSTERED * near / near.sum()
        self._slopes = 2j * np.pi * aperture.positions / aperture.widths[:, None]
        self._lower = np.zeros((2 * len(near) + 4,) * 2)
        self._kept, self._fresh = np.ones(len(self._lower)), np.zeros(len(self._lower))

    def restart(self, t: int, direction: Floats, level_db: float, clear: bool) -> None:
        """Start from a path's direction, in sines. Unless it is `clear`, most power is expected elsewhere."""
        self._direction, self._level_db, self._t = direction.copy(), level_db, t
        self._steer()
        diffuse = (_DIFFUSE if clear else _DIFFUSE_IF_UNCLEAR) / len(self._clustered)
        self._usual = np.append(self._clustered + diffuse, _DIRECT)
        self._powers = self._usual.copy()
        self._mean = np.zeros(len(self._lower))
        self._mean[2 * self._centre] = 1.0
        variances = np.append(np.repeat(self._powers / 2, 2), [0.03] * 2)
        variances[2 * self._centre : 2 * self._centre + 2] = 0.1, 0.0
        self._lower.fill(0.0)
        np.fill_diagonal(self._lower, variances)
        self._reduction = 1e-3  # the variance that a recent reading removes
        self._noise, self._readings = (_FIRST_NOISE_DB / _DB_PER_NEPER) ** 2, 0

    def _steer(self) -> None:
        positions = self._aperture.positions
        self._carrier = np.exp(2j * np.pi * (self._direction @ positions)) / positions.shape[1]

    def choose(self) -> Integers:
        """The levels (M,) aligned to the mean plus a random step, which leans to where the variance is highest."""
        strongest = 2 * self._centre
        draw, step = self._rng.standard_normal(len(self._mean)), np.empty(len(self._mean))
        variances = np.maximum(self._lower.diagonal(), 0.0)
        draw[strongest] = variances[strongest] = 0.0
        symmetric_product(self._lower, draw, step)
        step[strongest] = 0.0
        # Variance that would take longer to remove than the wave lasts is not worth a loss.
        faint = self._noise * (10 * self._fading + 0.03) * self._mean[strongest] ** 2
        removable = float(variances @ (variances / (variances + faint + 1e-12)))
        future_gain = self._reduction / (self._fading / 0.6 + 1 / (_HORIZON_TTIS + self._readings))
        largest = _MAX_STEP * float(self._mean[:-4] @ self._mean[:-4])
        power = max(_SHARE_OF_VARIANCE * removable, min(_SHARE_OF_GAIN * future_gain, largest))
        state = self._mean + step * math.sqrt(power / (step @ step + 1e-30))
        amplitudes = state[:-2].view(complex)
        cells = self._waves.at_cells(amplitudes[:-1]) + state[-2:] * state[strongest] @ self._slopes
        return self._aperture.aligned(cells * self._carrier, amplitudes[-1])

    def learn(self, t: int, levels: Integers, reward_db: float) -> float:
        """A reading shows the field's part along its expected phase. Returns the reading's log density."""
        reflections = self._aperture.states[levels] * self._carrier
        jacobian = np.ones(len(self._mean))
        responses = jacobian[:-2].view(complex)
        responses[:-1], responses[-1] = self._waves.responses(reflections), 1.0
        field = complex(responses @ self._mean[:-2].view(complex))
        rotation = field.conjugate() / abs(field) if field else 1.0
        np.conjugate(responses * rotation, out=responses)
        jacobian[-2:] = (self._slopes @ reflections * (rotation * self._mean[2 * self._centre])).real
        # Variance in the quadrature part raises the expected amplitude, and blurs it.
        quadrature = (responses * 1j).view(float) ** 2 @ self._lower.diagonal()[:-2]
        quadrature = min(max(float(quadrature), 0.0), abs(field) ** 2 + 0.01)
        expected = math.sqrt(abs(field) ** 2 + 0.5 * quadrature + 1e-6)
        gain = np.empty_like(jacobian)
        symmetric_product(self._lower, jacobian, gain)
        noise = self._noise * expected**2
        variance = max(float(jacobian @ gain), 0.0) + 0.05 * (quadrature / expected) ** 2 + noise
        error_db = reward_db - self._level_db - _DB_PER_NEPER * math.log(expected)
        error = expected * (math.exp(min(error_db / _DB_PER_NEPER, 2.0) - self._noise / 2) - 1)
        score = log_density(error_db, variance * (_DB_PER_NEPER / expected) ** 2)

        self._readings += 1
        z_squared = error**2 / variance
        rate = max(1 / (self._readings + 5), 0.01) * noise / variance
        self._noise = min(max(self._noise * (1 + rate * (min(z_squared, 9.0) - 1)), 1e-4), 1.0)
        variance *= max(1.0, z_squared / 9)
        self._mean += gain * (error / variance)
        learned = gain / math.sqrt(variance)
        reduction = float(learned[:-4] @ learned[:-4] - learned[2 * self._centre] ** 2)
        self._reduction += 0.1 * (reduction - self._reduction)
        self._advance(t, learned)
        return score

    def _advance(self, t: int, learned: Floats) -> None:
        faded, self._t = min(self._fading * max(t - self._t, 0), 3.0), max(t, self._t)
        waves = self._mean, self._powers, self._usual, self._centre
        _fade_waves(self._lower, learned, *waves, math.exp(-faded), self._kept, self._fresh)
        # The strongest path keeps its mean, while its amplitude and direction wander.
        self._fresh[2 * self._centre], self._fresh[-2:] = 0.01 * faded, 0.002 * faded
        update_covariance(self._lower, learned, self._kept, self._fresh)
        if self._readings % 8 == 0:
            self._direction += self._mean[-2:] / self._aperture.widths
            self._mean[-2:] = 0.0
            self._steer()

    def stronger_path(self) -> tuple[Floats, float] | None:
        """The direction and reward in dB of a wave that has clearly outgrown the one taken for the strongest."""
        amplitudes = np.abs(self._mean[:-4].view(complex))
        wave = amplitudes.argmax()
        if amplitudes[wave] ** 2 <= max(4 * amplitudes[self._centre] ** 2, amplitudes @ amplitudes / 3):
            return None
        level_db = self._level_db + _DB_PER_NEPER * math.log(amplitudes[wave])
        return self._direction + self._waves.directions[wave], level_db
