"""A Kalman filter on the waves that reach a surface, updated from amplitudes alone."""

import math

import numpy as np

from hil.policies.auto.aperture import Aperture, Waves
from hil.policies.auto.contest import DB_PER_NEPER, log_density
from hil.policies.compiled import compiled
from hil.policies.spaces import Floats, Integers

# A random step's power is a share of the doubt that is worth clearing, or if that is more, a share of what recent
# readings have taught will earn. It is never more than a share of the field's power.
_SHARE_OF_DOUBT, _SHARE_OF_EARNINGS, _LARGEST_STEP = 0.12, 0.5, 0.42
_HORIZON_TTIS = 1_500  # how much longer a new run is expected to last
_POWER_PACE, _USUAL_PACE, _PULL_TO_USUAL = 0.18, 0.045, 0.16
# Prior powers, beside the strongest path's 1, and how far its clusters spread in sines across and up.
_CLUSTERED, _DIFFUSE, _DIFFUSE_IF_UNCLEAR, _DIRECT = 0.5, 0.07, 2.0, 0.25
_SPREAD_ACROSS, _SPREAD_UP = 0.4, 0.16


@compiled("floats2 floats floats")
def multiply(lower: Floats, vector: Floats, product: Floats) -> None:
    """By a symmetric matrix, of which only the lower triangle is kept."""
    for i in range(len(vector)):
        total, own = 0.0, vector[i]
        for j in range(i):
            total += lower[i, j] * vector[j]
            product[j] += lower[i, j] * own
        product[i] = total + lower[i, i] * own


@compiled("floats2 floats floats floats")
def revise(lower: Floats, learned: Floats, kept: Floats, fresh: Floats) -> None:
    """Take away what a reading taught, scale by what is kept, and add fresh variance."""
    for i in range(len(kept)):
        own, scale = learned[i], kept[i]
        for j in range(i + 1):  # the small constant keeps slow denormal numbers out
            lower[i, j] = (lower[i, j] - own * learned[j]) * (scale * kept[j]) + 1e-30
        lower[i, i] += fresh[i]


@compiled("floats2 floats floats floats floats int float floats floats")
def _age(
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
    """Let each wave fade, and move its prior power towards what it has shown: sparse Bayesian learning."""
    excess = 0.0
    for wave in range(len(powers)):
        if wave == centre:
            continue
        i, j = 2 * wave, 2 * wave + 1
        unknown = max(lower[i, i] - learned[i] ** 2 + lower[j, j] - learned[j] ** 2, 1e-12)
        shown = mean[i] ** 2 + mean[j] ** 2 + unknown
        wanted = (shown + _PULL_TO_USUAL * usual[wave]) / (1 + _PULL_TO_USUAL)
        change = _POWER_PACE * min(wanted / powers[wave] - 1, 3.0)
        # A wider prior would have left this much more of the wave's mean and variance.
        scale = 1 / (1 - min(unknown / powers[wave], 1.0) * change / (1 + change))
        powers[wave] *= 1 + change
        excess += min(powers[wave] / usual[wave], 4.0) - 1
        kept[i] = kept[j] = fade * min(scale, math.sqrt(scale))
        fresh[i] = fresh[j] = (
            max(unknown * (scale * fade**2 - kept[i] ** 2) + powers[wave] * (1 - fade**2), 0.0) / 2
        )
        mean[i] *= scale * fade
        mean[j] *= scale * fade
    for wave in range(len(powers)):
        usual[wave] = min(max(usual[wave] * (1 + _USUAL_PACE * excess / len(powers)), 1e-6), 10.0)


class Field:
    """The state is a grid of waves about the strongest path, the direct path, and a correction to the direction.

    A wave is two real numbers. The strongest has amplitude 1 at the start and sets the phase; the others fade at
    `fading` a TTI. `_noise` is a reading's variance as a share of its power.
    """

    def __init__(self, aperture: Aperture, waves: Waves, rng: np.random.Generator, fading: float) -> None:
        self._aperture, self._waves, self._rng, self._fading = aperture, waves, rng, fading
        across, up = waves.directions.T
        near = np.exp(-np.hypot(across / _SPREAD_ACROSS, up / _SPREAD_UP))
        self._centre = int(near.argmax())
        near[self._centre] *= 0.01
        self._clustered = _CLUSTERED * near / near.sum()
        self._slopes = 2j * np.pi * aperture.places / aperture.widths[:, None]
        self._lower = np.zeros((2 * len(near) + 4,) * 2)
        self._kept, self._fresh = np.ones(len(self._lower)), np.zeros(len(self._lower))

    def restart(self, t: int, direction: Floats, level_db: float, clear: bool) -> None:
        """Unless the path stood `clear`, most of the power is expected elsewhere, in any direction."""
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
        self._taught = 1e-3  # the variance that a reading has lately taken away
        self._noise, self._readings = (0.7 / DB_PER_NEPER) ** 2, 0

    def _steer(self) -> None:
        self._carrier = self._aperture.wave(self._direction) / self._aperture.places.shape[1]

    def choose(self) -> Integers:
        """Align to the mean plus a random step, which leans to where the filter knows least."""
        strongest = 2 * self._centre
        draw, step = self._rng.standard_normal(len(self._mean)), np.empty(len(self._mean))
        variances = np.maximum(self._lower.diagonal(), 0.0)
        draw[strongest] = variances[strongest] = 0.0
        multiply(self._lower, draw, step)
        step[strongest] = 0.0
        # Doubt that would take longer to clear than the answer lasts is not worth a loss.
        faint = self._noise * (10 * self._fading + 0.03) * self._mean[strongest] ** 2
        worth = float(variances @ (variances / (variances + faint + 1e-12)))
        earnings = self._taught / (self._fading / 0.6 + 1 / (_HORIZON_TTIS + self._readings))
        largest = _LARGEST_STEP * float(self._mean[:-4] @ self._mean[:-4])
        power = max(_SHARE_OF_DOUBT * worth, min(_SHARE_OF_EARNINGS * earnings, largest))
        state = self._mean + step * math.sqrt(power / (step @ step + 1e-30))
        amplitudes = state[:-2].view(complex)
        cells = self._waves.at_cells(amplitudes[:-1]) + state[-2:] * state[strongest] @ self._slopes
        return self._aperture.aligned(cells * self._carrier, amplitudes[-1])

    def learn(self, t: int, levels: Integers, reward_db: float) -> float:
        """A reading shows the field's part along its expected phase. Returns the reading's log density."""
        reflections = self._aperture.states[levels] * self._carrier
        along = np.ones(len(self._mean))
        responses = along[:-2].view(complex)
        responses[:-1], responses[-1] = self._waves.responses(reflections), 1.0
        field = complex(responses @ self._mean[:-2].view(complex))
        turn = field.conjugate() / abs(field) if field else 1.0
        np.conjugate(responses * turn, out=responses)
        along[-2:] = (self._slopes @ reflections * (turn * self._mean[2 * self._centre])).real
        # Doubt about the part at right angles raises the expected amplitude, and blurs it.
        sideways = (responses * 1j).view(float) ** 2 @ self._lower.diagonal()[:-2]
        sideways = min(max(float(sideways), 0.0), abs(field) ** 2 + 0.01)
        expected = math.sqrt(abs(field) ** 2 + 0.5 * sideways + 1e-6)
        gain = np.empty_like(along)
        multiply(self._lower, along, gain)
        noise = self._noise * expected**2
        variance = max(float(along @ gain), 0.0) + 0.05 * (sideways / expected) ** 2 + noise
        error_db = reward_db - self._level_db - DB_PER_NEPER * math.log(expected)
        error = expected * (math.exp(min(error_db / DB_PER_NEPER, 2.0) - self._noise / 2) - 1)
        score = log_density(error_db, variance * (DB_PER_NEPER / expected) ** 2)

        self._readings += 1
        surprise = error**2 / variance
        pace = max(1 / (self._readings + 5), 0.01) * noise / variance
        self._noise = min(max(self._noise * (1 + pace * (min(surprise, 9.0) - 1)), 1e-4), 1.0)
        variance *= max(1.0, surprise / 9)
        self._mean += gain * (error / variance)
        learned = gain / math.sqrt(variance)
        taught = float(learned[:-4] @ learned[:-4] - learned[2 * self._centre] ** 2)
        self._taught += 0.1 * (taught - self._taught)
        self._advance(t, learned)
        return score

    def _advance(self, t: int, learned: Floats) -> None:
        faded, self._t = min(self._fading * max(t - self._t, 0), 3.0), max(t, self._t)
        waves = self._mean, self._powers, self._usual, self._centre
        _age(self._lower, learned, *waves, math.exp(-faded), self._kept, self._fresh)
        # The strongest path keeps its mean, while its amplitude and direction wander.
        self._fresh[2 * self._centre], self._fresh[-2:] = 0.01 * faded, 0.002 * faded
        revise(self._lower, learned, self._kept, self._fresh)
        if self._readings % 8 == 0:
            self._direction += self._mean[-2:] / self._aperture.widths
            self._mean[-2:] = 0.0
            self._steer()

    def stronger_path(self) -> tuple[Floats, float] | None:
        """The direction and reward of a wave that has outgrown the one taken for the strongest, and stands out."""
        amplitudes = np.abs(self._mean[:-4].view(complex))
        wave = amplitudes.argmax()
        if amplitudes[wave] ** 2 <= max(4 * amplitudes[self._centre] ** 2, amplitudes @ amplitudes / 3):
            return None
        level_db = self._level_db + DB_PER_NEPER * math.log(amplitudes[wave])
        return self._direction + self._waves.directions[wave], level_db
