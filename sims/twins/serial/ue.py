"""The twins of a bench's `ue` device: a modem and a GPS receiver for each id."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from hil.sims.twins.base import Role, Twin, TwinSpec
from hil.sims.twins.serial.gps import GpsTwin
from hil.sims.twins.serial.handset import PANEL_DEG, Handset
from hil.sims.twins.serial.modem import ModemQuirks, ModemTwin


class ModemAndGps(NamedTuple):
    """The twins that one UE's agent reads."""

    modem: ModemTwin
    gps: GpsTwin

    def reader_options(self, measures: bool) -> list[str]:
        """The options of `hil ue` that read the GPS receiver, and the modem too if the UE `measures`."""
        window_s = self.modem.quirks.window_s
        pace = ["--window-s", f"{window_s:g}", "--period-s", f"{max(window_s / 2, 0.005):g}"]
        return [*(["--qeng", str(self.modem.port), *pace] if measures else []), "--nmea", str(self.gps.port)]


class UeTwins(Twin):
    """`by_id` holds each UE's twins. The bench's `origin` gives way to the place of the twins' panel."""

    Quirks = ModemQuirks

    def __init__(self, spec: TwinSpec) -> None:
        self._origin = {"origin": list(PANEL_DEG)} if spec.entry.get("origin") else {}
        self.by_id: dict[str, ModemAndGps] = {}
        for index, ue_id in enumerate(spec.entry["id"]):
            handset, seed = Handset(spec.air, index), spec.seed + 2 * index
            modem = ModemTwin(handset, **spec.keywords(smoothing_s=0.0) | {"seed": seed})
            self.by_id[ue_id] = ModemAndGps(modem, GpsTwin(handset, seed=seed + 1))

    @classmethod
    def role(cls, entry: Mapping[str, Any], quirks: Any) -> Role:
        return Role("ue")

    @contextlib.contextmanager
    def serve(self) -> Iterator[Mapping[str, Any]]:
        with contextlib.ExitStack() as serving:
            for modem, gps in self.by_id.values():
                serving.enter_context(modem)
                serving.enter_context(gps)
            yield self._origin
