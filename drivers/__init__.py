"""What the loop may ask of a device, and the drivers that answer."""

from hil.drivers.arms import Arm, ArmSet, Cells, Directions, Indexed, Orientations, Phases
from hil.drivers.capabilities import (
    ContextSource,
    Controllable,
    Device,
    Meter,
    Metric,
    Parking,
    PendingReading,
    Reading,
    Simulated,
    Transmitter,
    Tuned,
    Validating,
    Verifiable,
    WorldMember,
)
from hil.drivers.errors import DeviceFault, DeviceUnusable, SettingError
from hil.drivers.settings import FrequencyHz, Settings, UserPath
from hil.drivers.worker import Worker

__all__ = [
    "Arm",
    "ArmSet",
    "Cells",
    "ContextSource",
    "Controllable",
    "Device",
    "DeviceFault",
    "DeviceUnusable",
    "Directions",
    "FrequencyHz",
    "Indexed",
    "Meter",
    "Metric",
    "Orientations",
    "Parking",
    "PendingReading",
    "Phases",
    "Reading",
    "SettingError",
    "Settings",
    "Simulated",
    "Transmitter",
    "Tuned",
    "UserPath",
    "Validating",
    "Verifiable",
    "Worker",
    "WorldMember",
]
