"""Plays measured beam sweeps as if they were a device."""

from hil.sims.replay.device import Replay

__all__ = ["Replay"]
