"""The embedded broker: amqtt with bounded memory, on loopback or behind a secret."""

import asyncio
import contextlib
import hmac
import ipaddress
import os
import socket
import struct
from collections.abc import AsyncIterator
from typing import Any

from amqtt.adapters import BufferReader, StreamReaderAdapter, StreamWriterAdapter
from amqtt.broker import Broker
from amqtt.errors import AMQTTError, MQTTError, NoDataError
from amqtt.mqtt.connack import NOT_AUTHORIZED, ConnackPacket
from amqtt.mqtt.connect import ConnectPacket
from amqtt.session import Session

from hil.mqtt.publisher_handle import listen_on_loopback, url_of

PATIENCE_S = 5.0
ADMISSION_S = 1.0
PACING_BYTES = 1 << 20
LARGEST_MESSAGE_BYTES = 16 << 20
LARGEST_QUEUE_BYTES = 32 << 20
MOST_RETAINED_TOPICS = 1000
LARGEST_GREETING_BYTES = 8 << 10
MOST_STRANGERS = 64


class _Reader(StreamReaderAdapter):
    _greeting = b""

    async def read(self, n: int = -1) -> bytes:
        if n > LARGEST_MESSAGE_BYTES:
            raise ConnectionAbortedError("message too large")
        if self._greeting:
            data, self._greeting = self._greeting[:n], self._greeting[n:]
            return data
        await asyncio.sleep(0)  # At the end of the stream, amqtt cancels the packets that have had no turn.
        return await super().read(n)

    async def peek_password(self) -> str:
        """From the first packet, which is then read again."""
        try:
            async with asyncio.timeout(PATIENCE_S):
                header = await ConnectPacket.FIXED_HEADER.from_stream(self)
                if header is None or header.remaining_length > LARGEST_GREETING_BYTES:
                    return ""
                self._greeting = header.to_bytes() + await self.read(header.remaining_length)
            return (await ConnectPacket.from_stream(BufferReader(self._greeting))).password or ""
        except (AMQTTError, MQTTError, NoDataError, EOFError, ValueError, struct.error):
            return ""


class _Writer(StreamWriterAdapter):
    """Queues in the transport, where it can be measured. amqtt would queue one task a message, without limit."""

    def write(self, data: bytes) -> None:
        if self._writer.transport.get_write_buffer_size() > LARGEST_QUEUE_BYTES:
            self._writer.transport.abort()
        if not self._writer.is_closing():
            super().write(data)

    async def drain(self) -> None:
        pass

    async def close(self) -> None:
        self._writer.close()

    async def make_room(self) -> None:
        try:
            async with asyncio.timeout(PATIENCE_S):
                await self._writer.drain()
        except OSError:
            self._writer.transport.abort()

    def finish(self) -> None:
        """Closing outright could reset the connection, and discard what the client has yet to read."""
        self.is_closed = True
        with contextlib.suppress(OSError):
            self._writer.write_eof()


class EmbeddedBroker(Broker):
    """To amqtt all are anonymous, so nothing is kept for absent clients. There are no $SYS topics.

    The secret is checked before amqtt sees a client, since amqtt first lets it displace one of the same name.
    """

    def __init__(self, url: str, secret: str | None) -> None:
        plugins = {"amqtt.plugins.authentication.AnonymousAuthPlugin": {"allow_anonymous": True}}
        super().__init__({"listeners": {"default": {"type": "external"}}, "plugins": plugins})
        self.url = url
        self._secret = secret
        self._strangers: dict[asyncio.StreamWriter, None] = {}
        self._clients: dict[_Writer, asyncio.Task[None]] = {}

    async def make_room(self) -> None:
        """Wait for subscribers that lag. One that has stopped reading is disconnected."""
        for client in list(self._clients):
            await client.make_room()

    async def admit_waiting_clients(self) -> None:
        """Give clients that connected before the broker ran a moment to subscribe."""
        await self._until_quiet()
        for _ in range(round(ADMISSION_S / 0.01)):
            subscribed = {session.client_id for group in self.subscriptions.values() for session, _ in group}
            if len(subscribed) >= len(self._clients):
                return
            await asyncio.sleep(0.01)

    async def retain_message(self, *message: Any, **named: Any) -> None:
        await super().retain_message(*message, **named)
        if len(self.retained_messages) > MOST_RETAINED_TOPICS:
            self.retained_messages.popitem()

    async def _publish_retained_messages_for_subscription(
        self, subscription: tuple[str, int], session: Session
    ) -> None:
        # amqtt greets each new client with the retained messages of everybody else's subscriptions.
        if any(member is session for member, _ in self.subscriptions.get(subscription[0], [])):
            await super()._publish_retained_messages_for_subscription(subscription, session)

    async def _client_message_loop(self, client_session: Session, handler: Any) -> None:
        # amqtt drops the messages that are still queued when their sender leaves, acknowledged or not.
        wait_disconnect = handler.wait_disconnect

        async def wait_for_its_messages_too() -> object:
            goodbye = await wait_disconnect()
            while True:
                await asyncio.sleep(0)
                if client_session.delivered_message_queue.empty():
                    return goodbye

        handler.wait_disconnect = wait_for_its_messages_too
        await super()._client_message_loop(client_session, handler)

    def accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        writer.transport.set_write_buffer_limits(PACING_BYTES)
        writer.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        client = _Writer(writer)

        async def serve() -> None:
            try:
                with contextlib.suppress(OSError):
                    if await self._admits(incoming := _Reader(reader), writer):
                        await self.external_connected(incoming, client, "default")
            finally:
                del self._clients[client]
                writer.transport.abort()

        self._clients[client] = asyncio.create_task(serve())

    async def _admits(self, reader: _Reader, writer: asyncio.StreamWriter) -> bool:
        if self._secret is None:
            return True
        self._strangers[writer] = None
        for oldest in list(self._strangers)[:-MOST_STRANGERS]:
            oldest.transport.abort()
        try:
            password = await reader.peek_password()
        finally:
            del self._strangers[writer]
        admitted = hmac.compare_digest(password.encode(), os.fsencode(self._secret))
        if not admitted:
            writer.write(ConnackPacket.build(0, NOT_AUTHORIZED).to_bytes())
        return admitted

    async def see_clients_off(self) -> None:
        """amqtt's own shutdown drops the messages that it has acknowledged but not yet passed on."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(PATIENCE_S):
                await self._until_quiet()
                for client in self._clients:
                    client.finish()
                if self._clients:
                    await asyncio.wait(self._clients.values())
        for task in self._clients.values():
            task.cancel()
        await asyncio.gather(*self._clients.values(), return_exceptions=True)

    async def _until_quiet(self) -> None:
        """A message takes several turns of the event loop to pass between amqtt's queues, unseen."""
        quiet_turns = 0
        while quiet_turns < 10:
            await asyncio.sleep(0.001)
            arriving = any(session.delivered_message_queue.qsize() for session, _ in self.sessions.values())
            quiet_turns = 0 if arriving or self._broadcast_queue.qsize() else quiet_turns + 1


@contextlib.asynccontextmanager
async def embedded_broker(
    listener: socket.socket | None = None, secret: str | None = None
) -> AsyncIterator[EmbeddedBroker]:
    """Serve on a listening socket, or on a free port of loopback. The broker's `url` says where."""
    with listener or listen_on_loopback() as listening:
        if not (secret or ipaddress.ip_address(listening.getsockname()[0]).is_loopback):
            raise ValueError("with no secret, the embedded broker listens on loopback only")
        broker = EmbeddedBroker(url_of(listening, with_user=bool(secret)), secret or None)
        await broker.start()
        server = await asyncio.start_server(broker.accept, sock=listening)
        try:
            yield broker
        finally:
            server.close()
            await broker.see_clients_off()
            await broker.shutdown()
