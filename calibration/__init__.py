"""Calibration routines and their file."""
