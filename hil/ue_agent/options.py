"""Checks the options of `hil ue`, and builds the readers that they name."""

import os
import re
from pathlib import Path
from typing import Literal, Self

from pydantic import Field, field_validator, model_validator

from hil.config.mqtt import MqttSettings
from hil.drivers import FrequencyHz, SettingError, Settings, UserPath
from hil.drivers.radio.settings import PlutoSettings, Uri
from hil.drivers.serial.link import PortSettings
from hil.drivers.settings import TopicName
from hil.drivers.ue_readers.at import Cesq, Cpsi, Qeng, Rat
from hil.drivers.ue_readers.base import UeReader
from hil.drivers.ue_readers.json_lines import JsonLinesReader
from hil.drivers.ue_readers.logfile import LogFileReader
from hil.drivers.ue_readers.modem import ModemReader
from hil.drivers.ue_readers.oai import MacStatistics
from hil.drivers.ue_readers.pluto import PlutoReader
from hil.drivers.ue_readers.position import GpsdClient, NmeaReceiver
from hil.drivers.ue_readers.srsue import SrsueMetrics

GPSD_PORT = 2947
_MODEMS = ("cesq", "qeng", "cpsi")
_SOURCES = (*_MODEMS, "srsue", "oai", "pluto", "stdin")
_ONLY_WITH = {
    "window_s": (*_MODEMS, "stdin"),
    "period_s": (*_MODEMS, "pluto"),
    "baud": _MODEMS,
    "timeout_s": (*_MODEMS, "pluto"),
    "rat": _MODEMS,
    "lte_sinr": ("qeng",),
    "carrier": ("srsue",),
    "rnti": ("oai",),
    "frequency_hz": ("pluto",),
    "rx_gain_db": ("pluto",),
    "metric": ("pluto",),
    "nmea_baud": ("nmea",),
}


class UeAgentOptions(Settings):
    """Each field is the option of `hil ue` with the same name."""

    mqtt: MqttSettings
    bench: TopicName
    id: TopicName
    spool: UserPath | None = None
    spool_mb: float = Field(256.0, ge=0.1, le=1e6)

    cesq: UserPath | None = None
    qeng: UserPath | None = None
    cpsi: UserPath | None = None
    srsue: UserPath | None = None
    oai: UserPath | None = None
    pluto: Uri | None = None
    stdin: bool = False
    window_s: float = Field(1.0, ge=0, le=3600)
    period_s: float = Field(0.2, ge=0.005, le=3600)
    baud: int = Field(115_200, ge=300, le=12_000_000)
    timeout_s: float = Field(1.0, ge=0.01, le=60)
    rat: Rat | None = None
    lte_sinr: Literal["db", "x/5-20", "2x-20"] | None = None
    carrier: int = Field(0, ge=0)
    rnti: str | None = None
    frequency_hz: FrequencyHz | None = None
    rx_gain_db: int | None = Field(None, ge=-3, le=71)
    metric: Literal["tone_power", "rsrp"] = "tone_power"

    gpsd: tuple[str, int] | None = None
    nmea: UserPath | None = None
    nmea_baud: int = Field(9600, ge=300, le=12_000_000)

    @field_validator("gpsd", mode="before")
    @classmethod
    def _host_and_port(cls, given: object) -> object:
        if not isinstance(given, str):
            return given
        found = re.fullmatch(r"(?:([\w-]{1,63}(?:\.[\w-]{1,63})*)|\[([\w:.%]+)\])(?::(\d{1,5}))?", given)
        if not found or not 0 < int(found[3] or GPSD_PORT) < 2**16:
            raise ValueError("write HOST or HOST:PORT, such as localhost:2947")
        return found[1] or found[2], int(found[3] or GPSD_PORT)

    @field_validator("rnti")
    @classmethod
    def _four_hex_digits(cls, given: str | None) -> str | None:
        if given is not None and not re.fullmatch("(0x)?[0-9a-f]{1,4}", given.lower()):
            raise ValueError("write the hex digits that the gNB prints, such as 1a2b")
        return given and f"{int(given, 16):04x}"

    @model_validator(mode="after")
    def _options_agree(self) -> Self:
        sources = [name for name in _SOURCES if getattr(self, name)]
        if len(sources) > 1 or not (sources or self.gpsd or self.nmea):
            raise SettingError(f"give one of {_flags(_SOURCES)}, or only --gpsd or --nmea for position alone")
        if self.gpsd and self.nmea:
            raise SettingError("give --gpsd or --nmea, not both")
        for name, users in _ONLY_WITH.items():
            if name in self.model_fields_set and not any(getattr(self, user) for user in users):
                raise SettingError(f"this goes with {_flags(users)}", name)
        if self.pluto and not self.frequency_hz:
            raise SettingError("--pluto needs it", "frequency_hz")
        if self.mqtt.url is None:
            raise SettingError("the broker's address is needed", "mqtt")
        self.mqtt.tls_context()
        return self

    @property
    def spool_file(self) -> Path:
        """Where this UE's reports wait for the broker."""
        state = Path(os.environ.get("XDG_STATE_HOME") or "~/.local/state").expanduser()
        return (self.spool or state / "hil") / self.bench / f"{self.id}.sqlite"

    def source(self) -> UeReader | None:
        """A new reader of signal levels, or None to report position alone."""
        queries: list[tuple[Path | None, Cesq | Cpsi | Qeng]] = [
            (self.cesq, Cesq(self.rat)),
            (self.qeng, Qeng(self.rat, self.lte_sinr)),
            (self.cpsi, Cpsi(self.rat)),
        ]
        for port, query in queries:
            if port:
                return ModemReader(self._port(port, self.baud), query, self.window_s, self.period_s)
        if self.srsue:
            return LogFileReader(self.srsue, SrsueMetrics(self.carrier))
        if self.oai:
            return LogFileReader(self.oai, MacStatistics(self.rnti))
        if self.pluto:
            radio = self.model_dump(
                include={"frequency_hz", "rx_gain_db", "metric", "timeout_s"}, exclude_none=True
            )
            return PlutoReader(PlutoSettings.model_validate(radio | {"uri": self.pluto}), self.period_s)
        return JsonLinesReader(0, self.window_s) if self.stdin else None

    def receiver(self) -> GpsdClient | NmeaReceiver | None:
        """A new reader of positions, if one is named."""
        if self.gpsd:
            return GpsdClient(*self.gpsd)
        return NmeaReceiver(self._port(self.nmea, self.nmea_baud)) if self.nmea else None

    def _port(self, port: Path, baud: int) -> PortSettings:
        return PortSettings.model_validate({"port": port, "baud": baud, "timeout_s": self.timeout_s})


def _flags(names: tuple[str, ...]) -> str:
    return ", ".join(f"--{name}" for name in names)
