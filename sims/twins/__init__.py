"""Twins: servers that speak the real devices' protocols on top of the simulated world."""
