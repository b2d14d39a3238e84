"""What the simulated devices of one bench can be set to, and what is in force."""

from dataclasses import dataclass, field

import numpy as np

from hil.drivers.arms import Arm, Complexes, Floats
from hil.drivers.errors import SettingError
from hil.drivers.surface import SurfaceControl
from hil.sims.channel.antenna import UNTURNED


@dataclass
class Rig:
    """A device that nobody controls has one choice: an unturned panel, equal phases, every cell at level 0."""

    weights: Complexes = field(default_factory=lambda: np.ones((1, 1), complex))  # (K, N)
    poses: Floats = field(default_factory=UNTURNED.copy)  # (O, 4)
    surface: SurfaceControl | None = None
    beam: int = 0
    pose: int = 0
    pattern: Arm = 0
    _roles: set[str] = field(default_factory=set)

    def claim(self, role: str) -> None:
        if role in self._roles:
            raise SettingError(f"a simulated bench holds one {role} at most", "driver")
        self._roles.add(role)
