"""Readers from which `hil ue` gets measurements and positions: modems, log files, a Pluto and GNSS."""
