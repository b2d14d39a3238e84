"""What can be planted in a radio's twin."""

from dataclasses import dataclass

from hil.sims.twins.radio.impairments import Impairments


@dataclass
class Quirks(Impairments):
    """The defaults are a sound bench. All but `used`, `single_receiver` and `unlabelled` may change later."""

    source_on: bool = True  # The external tone.
    source_hz: float | None = None  # Its true frequency, if not the nominal one.
    source_db: float = 0.0  # Over the world's own level. Enough of it clips.
    leakage_db: float | None = 10.0  # From its own transmitter at the rated gain, over one element's noise.
    receiver_db: tuple[float, float] = (0.0, 0.0)  # Gain errors.
    receiver_deg: tuple[float, float] = (0.0, 0.0)
    stock_range: bool = False  # An AD9363, which stops at 3.8 GHz.
    stale_blocks: int = 0  # Buffered beyond what the host asks for.
    used: bool = True  # It starts as SoapySDR leaves it: receive LO powered down, DAC interpolating.

    # A Phaser's alone.
    unlabelled: bool = False  # The beamformers have their names, and no BEAM labels.
    single_receiver: bool = False
    swapped_cables: bool = False
    mirrored: bool = False  # Element 1 is on the right. The bench entry says so.
    gain_exponent: float = 1.0  # Amplitude follows the gain code to this power.
    lo_settle_s: float = 0.05
    memory_lags: bool = False  # A latch takes the slot that was chosen before the last one.
