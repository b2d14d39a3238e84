"""Chooses a radio's receive gain. No hardware is touched here."""

import math

BACK_OFF_DB = 10  # One step after a capture has clipped, and one step back.
# A lowered gain goes back up once this many captures in a row have had this much headroom.
QUIET_CAPTURES, QUIET_HEADROOM_DB = 200, 35.0


class ReceiveGain:
    """The gain in force, and the nominal one to which powers are referred, which it never exceeds by itself."""

    def __init__(self, fixed_db: int | None, default_db: int) -> None:
        self.is_fixed = fixed_db is not None
        self.nominal_db = self.db = default_db if fixed_db is None else fixed_db
        self._quiet_captures = 0

    @property
    def to_nominal(self) -> float:
        """The factor that makes samples what they would be at the nominal gain."""
        return float(10 ** ((self.nominal_db - self.db) / 20))

    def limited_db(self, wanted_db: float, lowest_db: int) -> int:
        """The gain that may be set in place of the wanted one."""
        return self.db if self.is_fixed else min(max(math.floor(wanted_db), lowest_db), self.nominal_db)

    @property
    def has_room_to_rise(self) -> bool:
        """A burst, or a UE's pass by the source, must not cost gain for good."""
        return self._quiet_captures == QUIET_CAPTURES

    def record_headroom(self, headroom_db: float) -> None:
        """Count the captures in a row that are far from clipping."""
        quiet = headroom_db > QUIET_HEADROOM_DB
        self._quiet_captures = self._quiet_captures % QUIET_CAPTURES + 1 if quiet else 0
