"""What the twins of one bench share: the world, the state latched into each device, and a log of both."""

import collections
import threading
import time
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from hil.drivers.arms import Complexes, Floats

if TYPE_CHECKING:
    from hil.sims.world import World

LOG_ENTRIES = 200_000


@dataclass(frozen=True)
class LoggedCapture:
    """What was really in force, by device, when a receiver took its samples.

    A radio adds the truth about the sum of its receivers. With no signal in the band, both levels are -inf.
    """

    time: float  # Unix seconds.
    states: dict[str, Any]
    signal_dbfs: float | None = None  # The source's whole power, before compression and clipping.
    snr_db: float | None = None  # Over the noise in the whole sampled band.
    burst: bool = False  # Whether another user's burst is in the samples.


class Air:
    def __init__(self, world: "World") -> None:
        self.world = world
        self.reflections: Complexes | None = None  # By cell, kept by a surface's twin.
        self.orientation: Floats | None = None  # A quaternion, kept by a stage's twin.
        self.states: dict[str, Any] = {}  # Each twin's latched state as plain data, by its name.
        self.captures: collections.deque[LoggedCapture] = collections.deque(maxlen=LOG_ENTRIES)
        self.lock = threading.RLock()  # Held while any of the above changes.
        self._start_s = time.monotonic()

    def element_channels(self, offsets_hz: Floats) -> Complexes:
        """(N, F) at each receiving element now, at these offsets from the carrier."""
        with self.lock:
            now_s = time.monotonic() - self._start_s
            return self.world.element_channels(now_s, offsets_hz, self.reflections, self.orientation)

    def log_capture(self, **truth: Any) -> LoggedCapture:
        with self.lock:
            self.captures.append(LoggedCapture(time.time(), dict(self.states), **truth))
            return self.captures[-1]
