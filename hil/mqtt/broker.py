"""The embedded broker: amqtt on loopback, with bounded memory and no loss of the last messages."""

import asyncio
import contextlib
import socket
from collections.abc import AsyncIterator
from typing import Any

from amqtt.adapters import StreamReaderAdapter, StreamWriterAdapter
from amqtt.broker import Broker
from amqtt.session import Session
from paho.mqtt.client import topic_matches_sub

from hil.config.mqtt import MqttSettings
from hil.mqtt.client import MqttClient, MqttError
from hil.mqtt.publisher_handle import listen_on_loopback, url_of

STALL_LIMIT_S = 5.0  # A subscriber that reads nothing for this long has stopped, and is not merely slow.
SUBSCRIBE_WAIT_S = 1.0  # Ample on loopback, and all that a client that never subscribes can cost.
PACING_BYTES = 1 << 20  # The publisher waits for a subscriber that is this far behind: four full batches.
LARGEST_MESSAGE_BYTES = 16 << 20  # This limit and the next two are far above what a run needs.
LARGEST_QUEUE_BYTES = 32 << 20
MOST_RETAINED_TOPICS = 1000
_DISCONNECT = b"\xe0"
_SUBSCRIPTION_REFUSED = 0x80
_FLUSH_TOPIC = "$flush"  # No wildcard matches a leading $.


class _Reader(StreamReaderAdapter):
    """Limits a message's size, and holds back a client's end, at which amqtt drops its queued messages."""

    def __init__(self, stream: asyncio.StreamReader, broker: Broker) -> None:
        super().__init__(stream)
        self._broker = broker

    async def read(self, n: int = -1) -> bytes:
        if n > LARGEST_MESSAGE_BYTES:
            raise ConnectionAbortedError("message too large")
        await asyncio.sleep(0)  # Lets amqtt queue the packet before this one.
        try:
            data = await super().read(n)
        except (EOFError, OSError):
            await self._until_forwarded()
            raise
        if data == _DISCONNECT:
            await self._until_forwarded()
        return data

    async def _until_forwarded(self) -> None:
        for session, handler in list(self._broker.sessions.values()):
            while handler.reader is self and session.delivered_message_queue.qsize():  # noqa: ASYNC110
                await asyncio.sleep(0.001)


class _Writer(StreamWriterAdapter):
    """Queues in the transport, where it can be measured. amqtt would queue one task a message, without limit."""

    def __init__(self, stream: asyncio.StreamWriter) -> None:
        super().__init__(stream)
        self._stream = stream
        stream.transport.set_write_buffer_limits(PACING_BYTES)
        stream.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def write(self, data: bytes) -> None:
        if self._stream.transport.get_write_buffer_size() > LARGEST_QUEUE_BYTES:
            self._stream.transport.abort()
        with contextlib.suppress(RuntimeError):  # Raised after `write_eof`.
            if not self._stream.is_closing():
                self._stream.write(data)

    async def drain(self) -> None:
        pass

    async def close(self) -> None:
        self._stream.close()


class EmbeddedBroker(Broker):
    """Serves anonymous clients at `url`. It keeps nothing for absent ones, and has no $SYS topics."""

    def __init__(self, url: str) -> None:
        plugins = {"amqtt.plugins.authentication.AnonymousAuthPlugin": {"allow_anonymous": True}}
        super().__init__({"listeners": {"default": {"type": "external"}}, "plugins": plugins})
        self.url = url
        self._clients: dict[asyncio.StreamWriter, asyncio.Task[None]] = {}
        self._retained: dict[str, tuple[bytes, int]] = {}  # Payload and QoS by topic.

    async def retain_message(self, source_session: Any, topic_name: Any, data: Any, qos: Any = None) -> None:
        """Keep a topic's message here, since amqtt would send its own to clients that never asked for them."""
        if not data:
            self._retained.pop(topic_name, None)
        elif topic_name in self._retained or len(self._retained) < MOST_RETAINED_TOPICS:
            self._retained[topic_name] = data, qos or 0

    async def add_subscription(self, subscription: tuple[str, int], session: Session) -> int:
        """Subscribe, and send the retained messages that match. Returns the granted QoS."""
        granted = await super().add_subscription(subscription, session)
        if granted != _SUBSCRIPTION_REFUSED and session.client_id in self.sessions:
            _, handler = self.sessions[session.client_id]
            sends = [
                handler.mqtt_publish(topic, data, min(qos, granted), retain=True)
                for topic, (data, qos) in self._retained.items()
                if topic_matches_sub(subscription[0], topic)
            ]
            await asyncio.gather(*sends, return_exceptions=True)
        return granted

    def accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """Serve a new connection in a task of its own."""

        async def serve() -> None:
            try:
                with contextlib.suppress(OSError):
                    await self.external_connected(_Reader(reader, self), _Writer(writer), "default")
            finally:
                del self._clients[writer]
                writer.transport.abort()

        self._clients[writer] = asyncio.create_task(serve())

    async def wait_for_subscriptions(self) -> None:
        """Give clients that connected before the broker ran a moment to subscribe."""
        await self._flush()
        for _ in range(round(SUBSCRIBE_WAIT_S / 0.01)):
            subscribed = {session.client_id for group in self.subscriptions.values() for session, _ in group}
            if len(subscribed) >= len(self._clients):
                return
            await asyncio.sleep(0.01)

    async def wait_for_slow_subscribers(self) -> None:
        """Wait until none is over `PACING_BYTES` behind. One that has stopped reading is disconnected."""
        for client in list(self._clients):
            try:
                async with asyncio.timeout(STALL_LIMIT_S):
                    await client.drain()
            except OSError:
                client.transport.abort()

    async def disconnect_clients(self, server: asyncio.Server) -> None:
        """Pass on every acknowledged message, which amqtt's shutdown would not, and end each connection."""
        with contextlib.closing(server):
            await self._flush()
        for client in self._clients:
            with contextlib.suppress(OSError):
                client.write_eof()  # Closing could reset the connection, and discard what is yet to be read.
        if self._clients:
            await asyncio.wait(self._clients.values(), timeout=STALL_LIMIT_S)
        for task in self._clients.values():
            task.cancel()
        await asyncio.gather(*self._clients.values(), return_exceptions=True)

    async def _flush(self) -> None:
        """Send a message to a client of our own. It queues behind every earlier connection and message."""
        arrived = asyncio.Event()
        with contextlib.suppress(MqttError, TimeoutError):
            async with asyncio.timeout(STALL_LIMIT_S), MqttClient(MqttSettings(url=self.url)) as client:
                client.call_on_message(lambda *_: arrived.set())
                await client.subscribe({_FLUSH_TOPIC: 0})
                await self.internal_message_broadcast(_FLUSH_TOPIC, b"")
                await arrived.wait()
                await client.unsubscribe(_FLUSH_TOPIC)


@contextlib.asynccontextmanager
async def embedded_broker(listener: socket.socket | None = None) -> AsyncIterator[EmbeddedBroker]:
    """Serve on a socket from `listen_on_loopback`, or on a free port. The broker's `url` says where."""
    with listener or listen_on_loopback() as listening:
        if listening.getsockname()[0] != "127.0.0.1":
            raise ValueError("the embedded broker listens on loopback only")
        broker = EmbeddedBroker(url_of(listening))
        await broker.start()
        server = await asyncio.start_server(broker.accept, sock=listening)
        try:
            yield broker
        finally:
            await broker.disconnect_clients(server)
            await broker.shutdown()
