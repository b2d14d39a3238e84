"""Latency and faults that a twin injects into its own exchanges."""

import collections
import random
import threading
from collections.abc import Mapping

from hil.drivers.settings import choose

FAULT_KINDS = {
    "timeout": "the command is dropped, with no reply",
    "late-reply": "the command takes effect, and its reply comes after the host has given up",
    "cut": "the connection is cut or the port unplugged, then comes back",
    "reset": "the board restarts and forgets its state",
    "corrupt": "a byte of a frame changes on the wire",
    "hang": "the link stays open and stalls, in the middle of a reply where there is one",
}


class Faults:
    """One twin's latency and injected faults. Any thread may change them while the twin runs."""

    def __init__(self, seed: int = 0) -> None:
        self.latency_s = 0.0  # Added to each round trip.
        self.late_s = 1.5  # How long a late reply, a hang or a cut lasts.
        self.away = False  # While true, the device cannot be reached at all.
        self.injected: collections.Counter[str] = collections.Counter()
        self._queued: collections.deque[str | None] = collections.deque()
        self._rates: dict[str, float] = {}
        self._random = random.Random(seed)
        self._lock = threading.Lock()

    def inject(self, kind: str, after: int = 0) -> None:
        """Put a fault in the next exchange, or in the one that follows `after` normal ones."""
        self._queued.extend([*[None] * after, choose(kind, FAULT_KINDS, "fault")])

    @property
    def pending(self) -> bool:
        """Whether a fault from `inject` has yet to happen."""
        return bool(self._queued)

    def inject_at_random(self, rates: Mapping[str, float]) -> None:
        """Put a fault in each exchange with these probabilities, by kind."""
        self._rates = {choose(kind, FAULT_KINDS, "fault"): rate for kind, rate in rates.items()}

    def draw(self) -> str | None:
        """The fault to inject into the present exchange, if any."""
        with self._lock:
            drawn = (kind for kind, rate in self._rates.items() if self._random.random() < rate)
            kind = self._queued.popleft() if self._queued else next(drawn, None)
            if kind:
                self.injected[kind] += 1
            return kind
