"""Radios reached through libiio: the ADALM-Phaser in `phaser`, and a bare AD936x in `pluto`."""
