"""Radios reached through libiio: the ADALM-Phaser in `phaser`, and a bare AD936x in `pluto`."""

from hil.drivers.radio.correction import Correction

__all__ = ["Correction"]
