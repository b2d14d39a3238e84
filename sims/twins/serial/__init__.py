"""Twins of serial devices, on pseudo-terminals."""
