"""A bare AD936x, such as an ADALM-Pluto: the receiver of a link, its source, or both."""

from hil.drivers.radio.radio import Radio
from hil.drivers.radio.settings import PlutoSettings

BAND_HZ = (70e6, 6e9)  # As an AD9364. Connecting finds out whether this one is.


class Pluto(Radio):
    """The driver `pluto`, which uses RX1 and TX1."""

    Settings = PlutoSettings
    twin = "hil.sims.twins.radio.pluto:PlutoTwin"
    default_gain_db = 20
    settings: PlutoSettings

    def __init__(self, settings: PlutoSettings) -> None:
        band_hz = (BAND_HZ[0] + settings.converter_hz, BAND_HZ[1] + settings.converter_hz)
        super().__init__(settings, [settings.uri], band_hz, receivers=1)

    @property
    def _lo_hz(self) -> float:
        return self.centre_hz - self.settings.converter_hz
