"""The Open Source RIS, as its firmware 1.1 behaves."""

import re
from typing import Any

import numpy as np

from hil.drivers.serial.open_source_ris import measured_states
from hil.sims.twins.air import Air
from hil.sims.twins.serial.surface import SurfaceTwin

_BUFFER_BYTES = 128
_LATCH_S = 66e-6
_TOKEN = re.compile(rb"[!?\n]|[0-9A-Za-z=-]+|.", re.DOTALL)


class OpenSourceRisTwin(SurfaceTwin):
    def __init__(
        self,
        air: Air,
        name: str,
        frequency_hz: float = 5.5e9,
        *,
        serial_number: int = 12,
        boot_s: float = 0.53,
        seed: int = 0,
    ) -> None:
        super().__init__(
            air,
            name,
            shape=(16, 16),
            pitch_mm=(20.0, 13.0),
            frequency_hz=frequency_hz,
            states=np.array([state.reflection for state in measured_states(frequency_hz)]),
            baud=115_200,
            boot_s=boot_s,
            seed=seed,
        )
        self.serial_number = serial_number

    def bench_entry(self) -> dict[str, Any]:
        return {"driver": "open-source-ris", "port": str(self.port), "frequency_hz": self._frequency_hz}

    def booted(self) -> None:
        self.send(
            b"\nOpen Source RIS\nFirmware version: 1.1\nSerial no.: %3d\n" % self.serial_number
            + b"Row count: 16\nColumn count: 16\n\n#READY!\n"
        )

    def receive(self, data: bytes) -> None:
        for token in _TOKEN.findall(data):
            command = bytes(self._buffer)
            self._buffer.clear()
            if token in (b"!", b"?"):
                if not command and not self.is_sending and not self.is_booting:
                    self._buffer += token
            elif token == b"\n":
                if command:
                    self.exchange(command, self._execute)
            elif command and re.match(rb"[0-9A-Za-z=-]", token) and len(command + token) <= _BUFFER_BYTES:
                self._buffer += command + token

    def _execute(self, command: bytes) -> None:
        command = command.lower()
        if re.fullmatch(rb"!0x[0-9a-f]{64}", command):
            self.latch(map(int, f"{int(command[3:], 16):0256b}"))
            self.send(b"#OK\n", _LATCH_S)
        elif command == b"?pattern":
            self.send(b"#0X%064X\n" % int("".join(map(str, self.levels)), 2))
        elif command == b"?serialno":
            self.send(b"#SerNo: %3d\n" % self.serial_number)
        elif command == b"?vext":
            self.send(b"#09.14 V\n")
        elif command == b"!reset":
            self.restart()
