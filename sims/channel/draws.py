"""Random streams that depend on nothing but their names."""

import zlib
from typing import NamedTuple

import numpy as np


class Draws(NamedTuple):
    """Each purpose has a stream of its own, so that changing one setting leaves the other draws alone."""

    seed: int
    trial: int

    def stream(self, purpose: str, part: int = 0) -> np.random.Generator:
        key = (self.trial, zlib.crc32(purpose.encode()), part)
        return np.random.default_rng(np.random.SeedSequence(self.seed, spawn_key=key))
