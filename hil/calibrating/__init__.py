"""Calibrates a bench, and puts a calibration file in force."""

from hil.bench.calibration import CalibrationFile, read_calibration
from hil.calibrating.job import calibrate, load_uncalibrated

__all__ = ["CalibrationFile", "calibrate", "load_uncalibrated", "read_calibration"]
