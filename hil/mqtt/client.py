"""An asyncio MQTT client that explains its failures in plain words, and a loop that reconnects it."""

import asyncio
import logging
import os
import socket
import ssl
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, Self, TypeVar

import paho.mqtt.client as paho
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.reasoncodes import ReasonCode

from hil.config.mqtt import MqttSettings

Result = TypeVar("Result")

ANSWER_TIMEOUT_S = 5.0  # Many round trips of a poor cellular link.
KEEPALIVE_S = 10  # Either end notices a silent link within twice this.
FIRST_RETRY_S, LONGEST_RETRY_S = 0.1, 1.0  # Short, since UE reports are missed while disconnected.
NO_ANSWER = "it does not answer"
_HANDSHAKE = 0  # Stands for the packet id of CONNECT and DISCONNECT. Real ids start at 1.

_log = logging.getLogger("hil")


class MqttError(Exception):
    """A connection could not be made, or has ended. The text is the cause, as in "it does not answer"."""


class MqttClient:
    """One connection to the broker at `settings.url`: paho, driven by the running event loop.

    `async with` connects it. Leaving with an exception sends no DISCONNECT, so the broker publishes `will`,
    a retained topic and payload. The broker keeps a `persistent` client's subscriptions and messages.
    """

    def __init__(
        self,
        settings: MqttSettings,
        identifier: str = "",
        will: tuple[str, bytes] | None = None,
        *,
        persistent: bool = False,
    ) -> None:
        self._settings = settings
        self._loop = asyncio.get_running_loop()
        self._answers: dict[int | None, asyncio.Future[Any]] = {}  # By packet id.
        self._closed: asyncio.Future[str] = self._loop.create_future()  # Its result is the cause.
        self._accepted = False
        self._paho = client = paho.Client(
            CallbackAPIVersion.VERSION2, identifier, clean_session=not persistent, reconnect_on_failure=False
        )
        if username := settings.address.username:
            client.username_pw_set(username, os.environ.get(settings.password_env))
        if context := settings.tls_context():
            context.sslsocket_class = _TlsSocket
            client.tls_set_context(context)
        if will:
            client.will_set(*will, qos=1, retain=True)
        client.on_connect, client.on_disconnect = self._on_connect, self._on_disconnect
        client.on_publish = client.on_subscribe = client.on_unsubscribe = self._on_answer
        # The connecting thread cannot be cancelled, so it must only queue the login, and never send it.
        client.on_socket_register_write = lambda *_: None

    async def __aenter__(self) -> Self:
        host, port, *_ = self._settings.address
        connecting = self._loop.run_in_executor(None, self._paho.connect, host, port, KEEPALIVE_S)
        try:
            await asyncio.shield(connecting)
        except OSError as error:
            raise MqttError(_socket_failure(error)) from None
        except asyncio.CancelledError:
            connecting.add_done_callback(lambda done: done.exception() or self._close())
            raise
        try:
            self._attach_to_loop(self._paho.socket())
            await self._answer(_HANDSHAKE)
        except BaseException:
            self._close()
            raise
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        try:
            if kind is None and not self._closed.done():
                self._paho.disconnect()
                await self._answer(_HANDSHAKE)
        finally:
            self._close()

    async def deliver(self, topic: str, payload: bytes, *, retain: bool = False) -> None:
        """Publish at QoS 1, and return when the broker has acknowledged it."""
        await self._answer(self._paho.publish(topic, payload, qos=1, retain=retain).mid)

    def send(self, topic: str, payload: bytes) -> None:
        """Publish at QoS 0, without waiting."""
        self._paho.publish(topic, payload)

    def call_on_message(self, receive: Callable[[str, bytes, bool], None]) -> None:
        """Pass each message's topic, payload and retain flag to `receive` on arrival. None are queued."""
        self._paho.on_message = lambda _, __, got: receive(got.topic, bytes(got.payload), bool(got.retain))

    async def subscribe(self, qos_by_topic: Mapping[str, int]) -> None:
        """Subscribe, and log a warning for each topic that the broker refuses."""
        codes = await self._answer(self._paho.subscribe(list(qos_by_topic.items()))[1])
        for topic, code in zip(qos_by_topic, codes, strict=False):
            if code.is_failure:
                _log.warning("The MQTT broker does not let this user read %s.", topic)

    async def unsubscribe(self, topic: str) -> None:
        """Return when the broker has ended the subscription."""
        await self._answer(self._paho.unsubscribe(topic)[1])

    async def retained(self, topic: str) -> bytes | None:
        """What the broker retains on a topic. Call it before `call_on_message` and `subscribe`."""
        payloads: list[bytes] = []
        self.call_on_message(lambda _, payload, __: payloads.append(payload))
        await self.subscribe({topic: 0})
        await self.unsubscribe(topic)
        return payloads[-1] if payloads else None

    async def idle(self, duration_s: float | None = None) -> None:
        """Sleep, by default for ever, but raise MqttError as soon as the connection is lost."""
        await asyncio.wait([self._closed], timeout=duration_s)
        if self._closed.done():
            raise MqttError(self._closed.result())

    async def _answer(self, packet_id: int | None) -> Any:
        """Wait for a packet's acknowledgement. One that is overdue ends the connection, for every task."""
        answer = self._answers[packet_id] = self._loop.create_future()
        try:
            either = [answer, self._closed]
            await asyncio.wait(either, timeout=ANSWER_TIMEOUT_S, return_when=asyncio.FIRST_COMPLETED)
        finally:
            self._answers.pop(packet_id, None)
        if answer.done():
            return answer.result()
        self._close(NO_ANSWER)
        raise MqttError(self._closed.result())

    def _attach_to_loop(self, sock: Any) -> None:
        client: Any = self._paho  # Its callbacks are typed to return None, but their results are ignored.
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        client.on_socket_register_write = lambda *_: self._loop.add_writer(sock, client.loop_write)
        client.on_socket_unregister_write = lambda *_: self._loop.remove_writer(sock)
        client.on_socket_close = lambda *_: self._loop.remove_reader(sock)
        self._loop.add_writer(sock, client.loop_write)
        self._loop.add_reader(sock, self._read, sock)
        self._keep_alive()

    def _read(self, sock: socket.socket) -> None:
        try:
            self._paho.loop_read()
            while isinstance(sock, ssl.SSLSocket) and sock.pending():  # Decrypted bytes wake no selector.
                self._paho.loop_read()
        except Exception as error:
            self._close(f"the connection failed ({error!r})")

    def _keep_alive(self) -> None:
        if not self._closed.done():
            self._paho.loop_misc()
            self._loop.call_later(KEEPALIVE_S / 10, self._keep_alive)

    def _close(self, cause: str = "the connection is closed") -> None:
        """Close the socket with no DISCONNECT, and wake every task that waits on it."""
        if self._closed.done():
            return
        self._closed.set_result(cause)
        client = self._paho
        client.on_socket_register_write = client.on_socket_unregister_write = client.on_socket_close = None
        if sock := client.socket():
            self._loop.remove_reader(sock)
            self._loop.remove_writer(sock)
            sock.close()

    def _on_answer(self, _client: object, _data: object, packet_id: int, codes: object, *_: object) -> None:
        if answer := self._answers.pop(packet_id, None):
            answer.set_result(codes)

    def _on_connect(self, client: object, data: object, _flags: object, code: ReasonCode, *_: object) -> None:
        if code.is_failure:
            self._close(_refusal(code, self._settings))
        else:
            self._accepted = True
            self._on_answer(client, data, _HANDSHAKE, code)

    def _on_disconnect(self, client: object, data: object, _flags: object, code: ReasonCode, *_: Any) -> None:
        if not self._accepted:
            self._close("it hung up before accepting us; check mqtt:// against mqtts://, and 'cert_file'")
        elif not code.is_failure:
            self._on_answer(client, data, _HANDSHAKE, code)
        self._close(NO_ANSWER if code == "Keep alive timeout" else "it closed the connection")


class _TlsSocket(ssl.SSLSocket):
    """Closes itself when its handshake fails, since paho does not."""

    def do_handshake(self, block: bool = False) -> None:
        try:
            super().do_handshake(block)
        except OSError:
            self.close()
            raise


async def keep_connected(
    new_client: Callable[[], MqttClient],
    work: Callable[[MqttClient], Awaitable[Result]],
    on_failure: Callable[[MqttError], None],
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
        except MqttError as error:
            on_failure(error)
        if clock() - began > LONGEST_RETRY_S:
            retry_s = FIRST_RETRY_S
        await asyncio.sleep(retry_s)
        retry_s = min(2 * retry_s, longest_retry_s)


def explain(cause: Exception | str, settings: MqttSettings) -> str:
    """A failure's message for the user, with the broker's address and never the password."""
    return f"MQTT broker {settings.url}: {cause}"


def _refusal(code: ReasonCode, settings: MqttSettings) -> str:
    if str(code) not in ("Bad user name or password", "Not authorized"):
        return f"it refused us: {code}"
    if settings.address.username is None:
        return "it refused us without a user name; write mqtt://user@host or give 'username'"
    unset = "" if settings.password_env in os.environ else ", which is not set"
    return f"it refused the user name or the password in {settings.password_env}{unset}"


def _socket_failure(error: OSError) -> str:
    match error:
        case ssl.SSLCertVerificationError(verify_message=reason):
            return f"its certificate is not trusted ({reason}); check 'ca_file' and the host name"
        case ssl.SSLError():
            return f"TLS failed ({error.reason or 'cut short'}); check that this port speaks TLS"
        case socket.gaierror():
            return "its host name is not known"
        case ConnectionRefusedError():
            return "nothing listens there (connection refused)"
        case TimeoutError():
            return NO_ANSWER
    return f"it cannot be reached ({error.strerror})"
