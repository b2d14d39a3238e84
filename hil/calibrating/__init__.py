"""`hil calibrate` from Python, and reading what it writes."""

from hil.bench.calibration import CalibrationFile, read_calibration
from hil.calibrating.job import calibrate, load_uncalibrated

__all__ = ["CalibrationFile", "calibrate", "load_uncalibrated", "read_calibration"]
