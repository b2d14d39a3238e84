"""Calibrates a bench, and puts a calibration file in force."""
