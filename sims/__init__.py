"""Simulated channels and devices, replay of measured sweeps, and wire-level twins."""
