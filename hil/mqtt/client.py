"""Connecting to a broker, and staying connected."""

import asyncio
import contextlib
import logging
import os
import socket
import ssl
from collections.abc import Awaitable, Callable, Mapping
from types import TracebackType
from typing import Any, Self, TypeVar

import aiomqtt
from aiomqtt.exceptions import MqttConnectError

from hil.config.mqtt import MqttSettings

Result = TypeVar("Result")

ANSWER_TIMEOUT_S = 5.0
KEEPALIVE_S = 10
FIRST_RETRY_S = 0.1
LONGEST_RETRY_S = 1.0
_CREDENTIALS_REFUSED = ("Bad user name or password", "Not authorized")
_SUBSCRIPTION_REFUSED = 0x80
_KEEPALIVE_UNANSWERED = 0x8D

_log = logging.getLogger("hil")


class Client(aiomqtt.Client):
    """An aiomqtt client for one connection, which notices its loss at once and fails without a goodbye.

    aiomqtt alone waits out its timeout on a closed socket, leaves the socket open after a failed
    handshake, and sends DISCONNECT even after an error, which makes the broker discard the last will.
    """

    _has_hung_up = False

    async def deliver(self, topic: str, payload: bytes, *, retain: bool = False) -> None:
        """Publish at QoS 1, and return when the broker has acknowledged it."""
        await self.publish(topic, payload, qos=1, retain=retain)

    def send(self, topic: str, payload: bytes) -> None:
        """Publish at QoS 0, with no wait and no promise."""
        self._client.publish(topic, payload)

    async def listen(self, qos_by_topic: Mapping[str, int]) -> None:
        """Subscribe, and warn if the broker refuses, which aiomqtt takes for success."""
        for topic, code in zip(qos_by_topic, await self.subscribe(list(qos_by_topic.items())), strict=False):
            if code == _SUBSCRIPTION_REFUSED:
                _log.warning("The MQTT broker does not let this user read %s.", topic)

    async def idle(self, duration_s: float) -> None:
        """Sleep, but raise as soon as the connection is lost."""
        await asyncio.wait([self._disconnected], timeout=duration_s)
        if self._disconnected.done():
            raise self._loss()

    async def retained(self, topic: str) -> bytes | None:
        """What the broker retains on a topic. Ask before subscribing to anything else."""
        await self.subscribe(topic)
        await self.unsubscribe(topic)
        messages = [await anext(self.messages) for _ in range(len(self.messages))]
        return messages[-1].payload if messages else None

    def call_on_message(self, receive: Callable[[str, bytes, bool], None]) -> None:
        """Hand over each topic, payload and retain flag on arrival, in place of a queue that could grow."""
        self._client.on_message = lambda _, __, got: receive(got.topic, bytes(got.payload), bool(got.retain))

    async def __aenter__(self) -> Self:
        for outcome in (self._connected, self._disconnected):  # Or asyncio logs it as never retrieved.
            outcome.add_done_callback(lambda done: done.cancelled() or done.exception())
        disconnected = self._disconnected
        try:
            await super().__aenter__()
        except BaseException:
            self._hang_up()
            raise
        self._disconnected = disconnected  # aiomqtt forgets a loss that comes right after the welcome.
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        try:
            if error is None:
                await super().__aexit__(kind, error, trace)
        finally:
            self._hang_up()

    async def _wait_for(self, fut: Awaitable[Result], *_: Any, **__: Any) -> Result:
        """One answer that is overdue ends the connection, for every task that shares it.

        aiomqtt's `asyncio.wait_for` also drops a cancellation that comes with the answer, in Python 3.11.
        """
        answer = asyncio.ensure_future(fut)
        try:
            either: list[asyncio.Future[Any]] = [answer, self._disconnected]
            await asyncio.wait(either, timeout=self.timeout, return_when=asyncio.FIRST_COMPLETED)
            if answer.done():
                return answer.result()
            self._fall_silent()
            raise self._loss()
        finally:
            answer.cancel()

    def _fall_silent(self) -> None:
        if not self._disconnected.done():
            self._disconnected.set_exception(TimeoutError())

    def _loss(self) -> aiomqtt.MqttError:
        cause = self._disconnected.exception()
        error = aiomqtt.MqttError(f"the connection failed ({cause!r})")
        error.__cause__ = cause
        return error

    def _on_disconnect(self, client: Any, userdata: Any, flags: Any, reason_code: Any, *more: Any) -> None:
        if not self._connected.done():
            reason = "it hung up before accepting us; check mqtt:// against mqtts://, and 'cert_file'"
            self._connected.set_exception(aiomqtt.MqttError(reason))
        if reason_code == _KEEPALIVE_UNANSWERED:
            self._fall_silent()
        super()._on_disconnect(client, userdata, flags, reason_code, *more)

    def _on_socket_open(self, client: Any, userdata: Any, sock: Any) -> None:
        """The thread that connects cannot be cancelled, and must not log in once nobody waits for it."""
        if self._has_hung_up:
            sock.close()
            raise ConnectionAbortedError
        super()._on_socket_open(client, userdata, sock)

    def _on_socket_register_write(self, client: Any, userdata: Any, sock: Any) -> None:
        """aiomqtt watches the descriptor a turn later, when it may be closed or even another file's."""

        def watch() -> None:
            if client.socket() is sock:
                self._loop.add_writer(sock.fileno(), client.loop_write)

        self._loop.call_soon_threadsafe(watch)

    def _hang_up(self) -> None:
        self._has_hung_up = True
        with contextlib.suppress(OSError):
            self._client._sock_close()


class _TlsSocket(ssl.SSLSocket):
    """paho forgets to close a socket whose handshake fails."""

    def do_handshake(self, block: bool = False) -> None:
        try:
            super().do_handshake(block)
        except OSError:
            self.close()
            raise


def make_client(
    settings: MqttSettings,
    identifier: str | None = None,
    will: aiomqtt.Will | None = None,
    *,
    persistent: bool = False,
) -> Client:
    """A client for the broker at `settings.url`. Call it in a running loop; `async with` connects it.

    The broker keeps a `persistent` client's subscriptions, and their messages, while it is away.
    """
    address, tls_context = settings.address, settings.tls_context()
    if tls_context:
        tls_context.sslsocket_class = _TlsSocket
    return Client(
        address.host,
        address.port,
        username=address.username,
        password=os.environ.get(settings.password_env),
        logger=logging.Logger("paho", logging.CRITICAL),  # `explain` says each failure, and only once.
        identifier=identifier,
        will=will,
        clean_session=not persistent,
        tls_context=tls_context,
        timeout=ANSWER_TIMEOUT_S,
        keepalive=KEEPALIVE_S,
        socket_options=[(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)],
    )


async def keep_connected(
    new_client: Callable[[], Client],
    work: Callable[[Client], Awaitable[Result]],
    on_failure: Callable[[aiomqtt.MqttError], None],
    longest_retry_s: float = LONGEST_RETRY_S,
) -> Result:
    """Run `work` on one new connection after another, backing off between them, until it returns."""
    clock = asyncio.get_running_loop().time
    retry_s = FIRST_RETRY_S
    while True:
        began = clock()
        try:
            async with new_client() as client:
                return await work(client)
        except aiomqtt.MqttError as error:
            on_failure(error)
        if clock() - began > LONGEST_RETRY_S:
            retry_s = FIRST_RETRY_S
        await asyncio.sleep(retry_s)
        retry_s = min(2 * retry_s, longest_retry_s)


def explain(error: Exception, settings: MqttSettings) -> str:
    """A failure in plain words, with the broker's address and never the password."""
    return f"MQTT broker {settings.url}: {_cause(error, settings)}"


def _cause(error: Exception, settings: MqttSettings) -> str:
    if isinstance(error, MqttConnectError):
        if str(error.rc) not in _CREDENTIALS_REFUSED:
            return f"it refused us: {error.rc}"
        if settings.address.username is None:
            return "it refused us without a user name; write mqtt://user@host or give 'username'"
        unset = "" if settings.password_env in os.environ else ", which is not set"
        return f"it refused the user name or the password in {settings.password_env}{unset}"
    # aiomqtt keeps only the text of a socket error, but Python keeps the error as its context.
    match error.__cause__ or error.__context__ or error:
        case ssl.SSLCertVerificationError() as cause:
            return (
                f"its certificate is not trusted ({cause.verify_message}); check 'ca_file' and the host name"
            )
        case ssl.SSLError() as cause:
            return f"TLS failed ({cause.reason or 'cut short'}); check that this port speaks TLS"
        case socket.gaierror():
            return "its host name is not known"
        case ConnectionRefusedError():
            return "nothing listens there (connection refused)"
        case TimeoutError():
            return "it does not answer"
        case OSError() as cause:
            return f"it cannot be reached ({cause.strerror})"
    closed = isinstance(error.__cause__ or error, aiomqtt.MqttCodeError)
    return "it closed the connection" if closed else str(error)
