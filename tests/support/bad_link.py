"""An MQTT proxy on loopback that loses, delays and so reorders messages, in both directions."""

import asyncio
import contextlib
import random
import threading

RESEND_S = 0.2  # TCP's shortest wait before it sends again.
_PUBLISH = 3


async def _packet(reader):
    """The fixed header and the rest."""
    header = await reader.readexactly(2)
    while header[-1] & 0x80:
        header += await reader.readexactly(1)
    return header, await reader.readexactly(sum((byte & 0x7F) << 7 * n for n, byte in enumerate(header[1:])))


class BadLink:
    """`with BadLink(port) as link:` serves at `link.url`.

    A lost QoS 0 message is gone. A lost QoS 1 message is sent again after a doubling wait, as TCP would;
    or with `for_good` it is acknowledged and gone, and is listed in `swallowed`.
    """

    def __init__(self, broker_port, *, loss=0.2, delay_s=(0.0, 0.5), for_good=False, seed=0):
        self.swallowed = []
        self._broker_port, self._loss, self._delay_s, self._for_good = broker_port, loss, delay_s, for_good
        self._random = random.Random(seed)
        self._ready, self._connections = threading.Event(), set()
        self._thread = threading.Thread(target=lambda: asyncio.run(self._serve()))

    def __enter__(self):
        self._thread.start()
        self._ready.wait()
        return self

    def __exit__(self, *_):
        self._loop.call_soon_threadsafe(self._ended.set)
        self._thread.join()

    def mend(self):
        self._loss, self._delay_s = 0.0, (0.0, 0.0)

    async def _serve(self):
        def accept(reader, writer):
            self._connections.add(asyncio.create_task(self._join(reader, writer)))

        self._loop, self._ended = asyncio.get_running_loop(), asyncio.Event()
        with contextlib.closing(await asyncio.start_server(accept, "127.0.0.1", 0)) as server:
            self.url = f"mqtt://127.0.0.1:{server.sockets[0].getsockname()[1]}"
            self._ready.set()
            await self._ended.wait()

    async def _join(self, reader, writer):
        with contextlib.closing(writer), contextlib.suppress(OSError):
            from_broker, to_broker = await asyncio.open_connection("127.0.0.1", self._broker_port)
            with contextlib.closing(to_broker):
                ways = self._carry(reader, to_broker, writer), self._carry(from_broker, writer, to_broker)
                await asyncio.wait(map(asyncio.create_task, ways), return_when=asyncio.FIRST_COMPLETED)

    async def _carry(self, reader, onward, back):
        def send(packet):
            if not onward.is_closing():
                onward.write(packet)

        with contextlib.suppress(OSError, EOFError):
            while True:
                header, body = await _packet(reader)
                if header[0] >> 4 != _PUBLISH:
                    send(header + body)
                    continue
                losses, is_acknowledged = 0, header[0] & 0b110
                while self._random.random() < self._loss:
                    losses += 1
                if not losses or (is_acknowledged and not self._for_good):
                    delay_s = self._random.uniform(*self._delay_s) + RESEND_S * (2**losses - 1)
                    self._loop.call_later(delay_s, send, header + body)
                elif is_acknowledged:
                    id_at = 2 + int.from_bytes(body[:2])
                    back.write(b"\x40\x02" + body[id_at : id_at + 2])
                    self.swallowed.append((body[2:id_at].decode(), body[id_at + 2 :]))
