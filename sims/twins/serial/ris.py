"""A lab's own surface: firmware that speaks the wire format which a `serial-ris` entry describes."""

import re
from collections.abc import Mapping
from typing import Any, Self

from pydantic import Field

from hil.drivers.serial.ris import SerialRis, SerialRisSettings
from hil.drivers.settings import Settings
from hil.sims.twins.air import Air
from hil.sims.twins.base import TwinSpec
from hil.sims.twins.serial.surface import SurfaceTwin

_FRAME_GAP_S = 0.02  # A pause this long ends a frame that has no line ending.
_BOOT_NOISE = b"\x00\xf8\xff"  # What a UART makes of a line that floats while its board starts.
_CHECK_BYTES = {"none": 0, "sum8": 1, "xor8": 1, "crc8": 1, "crc16-ccitt": 2, "crc16-modbus": 2}


class SerialRisTwin(SurfaceTwin):
    """`settings` is the device's bench entry. If its `port` is a `socket://` URL, the twin serves loopback TCP.

    On a serial port a `rough` board behaves as an Arduino does: opening the port restarts it, which leaves it
    deaf for `open_s`; it starts with noise; and its lines end in CRLF. Further keywords are its `Quirks`.
    """

    class Quirks(Settings):
        """With `echo` it repeats each line."""

        echo: bool = False
        open_s: float = Field(0.0, ge=0, le=60)

    def __init__(
        self,
        air: Air,
        name: str,
        settings: Mapping[str, Any],
        *,
        boot_s: float = 0.1,
        rough: bool = True,
        seed: int = 0,
        **planted: Any,
    ) -> None:
        self._is_tcp = str(settings.get("port")).lower().startswith("socket://")
        self._is_arduino = rough and not self._is_tcp
        self._quirks = self.Quirks(**planted)
        self._entry = {key: value for key, value in settings.items() if key not in ("driver", "port")}
        self._board = board = SerialRisSettings.model_validate({**self._entry, "port": "twin"})
        SerialRis(board)  # Refuses an entry that no driver could use.
        even_deg = [360 * level / 2**board.bits for level in range(2**board.bits)]
        super().__init__(
            air,
            name,
            shape=(board.rows, board.columns),
            pitch_mm=board.pitch_mm,
            frequency_hz=board.frequency_hz,
            gains_db=[state.gain_db for state in board.states] if board.states else 0.0,
            phases_deg=[state.phase_deg for state in board.states] if board.states else even_deg,
            baud=board.baud,
            boot_s=boot_s,
            seed=seed,
            tcp=self._is_tcp,
        )
        self._is_text = board.framing == "text"
        endings = {"lf": b"\n", "cr": b"\r", "crlf": b"\r\n", "none": b""}
        self._ending = endings[board.line_ending] if self._is_text else b""
        self._answer_ending = b"\r\n" if self._ending and self._is_arduino else self._ending
        self._length_varies = board.encoding == "decimal" and board.bits == 4
        self._places = [self._place(position) for position in range(self._cell_count)]
        self._query = self._literal(board.read_back.query.strip()) if board.read_back else None
        self._frame_bytes = len(self._compose(board.command, self._spell_cells()))
        head = re.split(r"\{cells\}", board.command.strip(), flags=re.IGNORECASE)[0]
        self._head_bytes = len(self._compose(head + "{cells}", b""))
        self._tail_bytes = len(self._compose(board.command, b"")) - self._head_bytes
        self._last_byte_s = 0.0

    @classmethod
    def from_spec(cls, spec: TwinSpec) -> Self:
        """It reflects the frequency on the air, whatever its driver was set for."""
        known = {key: value for key, value in spec.entry.items() if key in SerialRisSettings.model_fields}
        known["frequency_hz"] = spec.air.world.settings.frequency_hz
        return cls(spec.air, spec.name, known, **spec.keywords(rough=False))

    def bench_entry(self) -> dict[str, Any]:
        """A bench file's entry for it, while it serves."""
        return {"driver": "serial-ris", **self.addresses, **self._entry}

    def port_opened(self) -> None:
        if self._is_arduino:
            self.restart(self._quirks.open_s)
        elif self._is_tcp:
            self._buffer.clear()

    def reset_state(self) -> None:
        super().reset_state()
        if self._is_tcp:
            self._port.unplug()  # A restart ends the connection.

    def booted(self) -> None:
        if self._is_arduino:
            self._port.write(_BOOT_NOISE)
        self._answer(self._board.banner)

    def receive(self, data: bytes) -> None:
        if not self._ending and self.now_s - len(data) * self._byte_s - self._last_byte_s > _FRAME_GAP_S:
            self._buffer.clear()
        self._last_byte_s = last_byte_s = self.now_s
        self._buffer += data
        if self._length_varies and not self._ending:
            self.after(_FRAME_GAP_S, lambda: self._take_all() if last_byte_s == self._last_byte_s else None)
            return
        while (command := self._take_command()) is not None:
            if command and not self.is_sending:
                if self._quirks.echo:
                    self.send(command + self._answer_ending)
                self.exchange(command, self._execute)

    def _take_all(self) -> None:
        command, self._buffer = bytes(self._buffer), bytearray()
        self.exchange(command, self._execute)

    def _take_command(self) -> bytes | None:
        if self._ending:
            size = self._buffer.find(self._ending)
        elif self._query and self._buffer.startswith(self._query):
            size = len(self._query)
        else:
            size = self._frame_bytes if len(self._buffer) >= self._frame_bytes else -1
        if size < 0:
            return None
        command = bytes(self._buffer[:size])
        del self._buffer[: size + len(self._ending)]
        return command

    def _execute(self, command: bytes) -> None:
        board = self._board
        if board.read_back and command == self._query:
            self.send(self._compose(board.read_back.reply, self._spell_cells()) + self._answer_ending)
            return
        cells = command[self._head_bytes : len(command) - self._tail_bytes]
        try:
            sent = self._read_cells(cells)
        except ValueError:
            sent = []
        sound = len(sent) == self._cell_count and all(0 <= level < 2**board.bits for level in sent)
        if sound and command == self._compose(board.command, cells):
            self.latch(level for _, level in sorted(zip(self._places, sent, strict=True)))
            self._answer(board.ack)
        else:
            self._answer(board.nak)

    def _answer(self, message: str | None) -> None:
        if message:
            self.send(self._literal(message.strip()) + self._answer_ending)

    def _place(self, position: int) -> int:
        """The row-order number of the cell that is sent at this position."""
        board = self._board
        run_length = board.columns if board.order == "rows" else board.rows
        run, along = divmod(position, run_length)
        if board.serpentine and run % 2:
            along = run_length - 1 - along
        row, column = (run, along) if board.order == "rows" else (along, run)
        if board.first_cell.startswith("bottom"):
            row = board.rows - 1 - row
        if board.first_cell.endswith("right"):
            column = board.columns - 1 - column
        return row * board.columns + column

    def _read_cells(self, cells: bytes) -> list[int]:
        board, step = self._board, 1 if self._board.bit_order == "msb-first" else -1
        if board.encoding == "bytes":
            return list(cells)
        if board.encoding == "decimal":
            text = cells.decode()
            return [int(word) for word in (text.split(board.separator) if board.separator else text)]
        if board.encoding == "bits":
            stream = cells.decode().replace(board.separator, "")
        else:
            packed = bytes.fromhex(cells.decode()) if self._is_text else cells
            if len(packed) != -(-self._cell_count * board.bits // 8):
                return []
            stream = "".join(f"{byte:08b}"[::step] for byte in packed)[: self._cell_count * board.bits]
        return [int(stream[at : at + board.bits][::step], 2) for at in range(0, len(stream), board.bits)]

    def _spell_cells(self) -> bytes:
        board, step = self._board, 1 if self._board.bit_order == "msb-first" else -1
        levels = [self.levels[place] for place in self._places]
        if board.encoding == "bytes":
            return bytes(levels)
        if board.encoding == "decimal":
            return board.separator.join(str(level) for level in levels).encode()
        words = [f"{level:0{board.bits}b}"[::step] for level in levels]
        if board.encoding == "bits":
            return board.separator.join(words).encode()
        stream = "".join(words)
        octets = (stream[at : at + 8].ljust(8, "0")[::step] for at in range(0, len(stream), 8))
        return self._on_the_wire(bytes(int(octet, 2) for octet in octets))

    def _compose(self, template: str, cells: bytes) -> bytes:
        frame, start, end = b"", None, None
        for piece in re.split(r"(\{\w+\})", template.strip()):
            match piece.lower():
                case "{from}":
                    start = len(frame)
                case "{to}":
                    end = len(frame)
                case "{cells}":
                    frame += cells
                case "{checksum}":
                    covered = cells if start is None else frame[start:end]
                    frame += self._on_the_wire(_checksum(self._board.checksum, covered))
                case _:
                    frame += self._literal(piece)
        return frame

    def _on_the_wire(self, data: bytes) -> bytes:
        return b"".join(b"%02X" % byte for byte in data) if self._is_text else data

    def _literal(self, text: str) -> bytes:
        if self._is_text:
            return text.encode()
        return bytes(int(pair, 16) for pair in re.findall(r"(?:0x)?([0-9a-f]{2})", text.lower()))


def _checksum(kind: str, data: bytes) -> bytes:
    """Bit by bit, as a microcontroller would."""
    size = _CHECK_BYTES[kind]
    register = 0xFFFF if size == 2 else 0
    for byte in data:
        if kind == "sum8":
            register += byte
        elif kind == "xor8":
            register ^= byte
        elif kind == "crc16-modbus":
            for bit in range(8):
                register = register >> 1 ^ 0xA001 * ((register ^ byte >> bit) & 1)
        elif size:
            polynomial = 0x07 if kind == "crc8" else 0x1021
            for bit in reversed(range(8)):
                feedback = (register >> 8 * size - 1 ^ byte >> bit) & 1
                register = (register << 1 ^ polynomial * feedback) % (1 << 8 * size)
    return (register % (1 << 8 * size)).to_bytes(size, "little" if kind == "crc16-modbus" else "big")
