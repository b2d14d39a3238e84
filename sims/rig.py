"""What the simulated devices of one bench can be set to, and what is in force."""

from dataclasses import dataclass, field

import numpy as np

from hil.drivers.arms import Complexes, Floats, Integers
from hil.drivers.errors import SettingError
from hil.sims.channel.antenna import UNTURNED

MAX_ENTRIES = 2**23  # 128 MB of complex numbers in one array.


def refuse_too_large(entries: int, product: str, key: str | None = None) -> None:
    """Raise `SettingError` at `key` if an array of this many entries would take too much memory."""
    if entries > MAX_ENTRIES:
        raise SettingError(f"{product} is {entries:,}, and the simulator's limit is {MAX_ENTRIES:,}", key)


@dataclass
class Rig:
    """Each device's choices, and the one in force. Uncontrolled, it is unturned, in phase or all at level 0."""

    weights: Complexes = field(default_factory=lambda: np.ones((1, 1), complex))  # (K, N)
    poses: Floats = field(default_factory=UNTURNED.copy)  # (O, 4)
    patterns: Complexes = field(default_factory=lambda: np.ones((1, 0), complex))  # (J, M) reflections
    group_of_cell: Integers | None = None  # Set when an arm is a level for each group, not one of `patterns`.

    beam: int = 0
    pose: int = 0
    pattern: int = 0
    group_reflections: Complexes = field(default_factory=lambda: np.ones(0, complex))

    _roles: set[str] = field(default_factory=set)

    def claim(self, role: str) -> None:
        """Take the place of the array, surface or stage. Raises `SettingError` if another device has it."""
        if role in self._roles:
            raise SettingError(f"a simulated bench holds one {role} at most", "driver")
        self._roles.add(role)

    @property
    def port(self) -> int:
        """The pose and beam in force, as one index."""
        return self.pose * len(self.weights) + self.beam
