"""Simulated devices. Those of one bench `join` one `World`."""

from hil.sims.devices.meter import SimReceiver
from hil.sims.devices.panels import SimArray, SimStage, SimSurface

__all__ = ["SimArray", "SimReceiver", "SimStage", "SimSurface"]
