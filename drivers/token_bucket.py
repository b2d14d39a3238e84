"""A limit on how often something from outside is accepted."""

import time


class TokenBucket:
    """Accepts `burst` events at once, and `per_s` a second in the long run."""

    def __init__(self, per_s: float, burst: float) -> None:
        self._per_s, self._burst = per_s, burst
        self._left, self._filled_s = burst, time.monotonic()

    def take(self) -> bool:
        """Whether one more event is accepted now."""
        now_s = time.monotonic()
        self._left = min(self._burst, self._left + (now_s - self._filled_s) * self._per_s)
        self._filled_s = now_s
        if self._left < 1:
            return False
        self._left -= 1
        return True
