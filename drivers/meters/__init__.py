"""From IQ samples to a reward. Samples are complex, and a tone of amplitude 1.0 is 0 dBFS."""

from hil.drivers.meters.expected import ExpectedSignal
from hil.drivers.meters.reference import ReferenceMeter
from hil.drivers.meters.spectrum import Peak, find_spurs, find_tones
from hil.drivers.meters.tone import ToneMeter
from hil.drivers.meters.waveform import ReferenceSignal

__all__ = [
    "ExpectedSignal",
    "Peak",
    "ReferenceMeter",
    "ReferenceSignal",
    "ToneMeter",
    "find_spurs",
    "find_tones",
]
