"""Twins of the ADALM-Phaser and the Pluto: iiod servers on loopback, which libiio and pyadi-iio drive."""

from hil.sims.twins.radio.phaser import PhaserTwin
from hil.sims.twins.radio.pluto import PlutoTwin

__all__ = ["PhaserTwin", "PlutoTwin"]
