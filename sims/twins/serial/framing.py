"""A surface's frames as its firmware reads them, with no I/O. It shares no code with the driver's framing."""

import re
from collections.abc import Sequence

from hil.drivers.serial.ris import SerialRisSettings

_ENDINGS = {"lf": b"\n", "cr": b"\r", "crlf": b"\r\n", "none": b""}
_CHECK_BYTES = {"none": 0, "sum8": 1, "xor8": 1, "crc8": 1, "crc16-ccitt": 2, "crc16-modbus": 2}


class FirmwareFraming:
    """The wire format of a `serial-ris` entry. Levels are in row order, and frames are without their `ending`."""

    def __init__(self, board: SerialRisSettings) -> None:
        self._board, self._cell_count = board, board.rows * board.columns
        self._is_text = board.framing == "text"
        self._bit_step = 1 if board.bit_order == "msb-first" else -1
        self.ending = _ENDINGS[board.line_ending] if self._is_text else b""
        self.ends_with_a_pause = board.encoding == "decimal" and board.bits == 4 and not self.ending
        self.query = self.literal(board.read_back.query.strip()) if board.read_back else None
        self._places = [self._place(position) for position in range(self._cell_count)]
        self._frame_bytes = len(self._compose(board.command, self._write_cells([0] * self._cell_count)))
        head = re.split(r"\{cells\}", board.command.strip(), flags=re.IGNORECASE)[0]
        self._head_bytes = len(self._compose(head + "{cells}", b""))
        self._tail_bytes = len(self._compose(board.command, b"")) - self._head_bytes

    def take_command(self, buffer: bytearray) -> bytes | None:
        """Remove the first whole frame from the buffer, if it holds one."""
        if self.ending:
            size = buffer.find(self.ending)
        elif self.query and buffer.startswith(self.query):
            size = len(self.query)
        else:
            size = self._frame_bytes if len(buffer) >= self._frame_bytes else -1
        if size < 0:
            return None
        command = bytes(buffer[:size])
        del buffer[: size + len(self.ending)]
        return command

    def levels_in(self, command: bytes) -> list[int] | None:
        """The pattern that a frame sets, or None if the frame is malformed or fails its checksum."""
        cells = command[self._head_bytes : len(command) - self._tail_bytes]
        try:
            sent = self._read_cells(cells)
        except ValueError:
            return None
        valid = len(sent) == self._cell_count and all(0 <= level < 2**self._board.bits for level in sent)
        if not valid or command != self._compose(self._board.command, cells):
            return None
        return [level for _, level in sorted(zip(self._places, sent, strict=True))]

    def reply(self, levels: Sequence[int]) -> bytes:
        """The answer to `query`."""
        assert self._board.read_back
        return self._compose(self._board.read_back.reply, self._write_cells(levels))

    def literal(self, text: str) -> bytes:
        """The bytes of a fixed message, which binary framing writes as hex pairs."""
        if self._is_text:
            return text.encode()
        return bytes(int(pair, 16) for pair in re.findall(r"(?:0x)?([0-9a-f]{2})", text.lower()))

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
        board, step = self._board, self._bit_step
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

    def _write_cells(self, in_row_order: Sequence[int]) -> bytes:
        board, step = self._board, self._bit_step
        levels = [in_row_order[place] for place in self._places]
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
                    frame += self.literal(piece)
        return frame

    def _on_the_wire(self, data: bytes) -> bytes:
        return b"".join(b"%02X" % byte for byte in data) if self._is_text else data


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
