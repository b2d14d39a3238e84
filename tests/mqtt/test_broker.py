import asyncio
import socket

import pytest

from hil.config.mqtt import MqttSettings
from hil.mqtt import broker as broker_module
from hil.mqtt.broker import embedded_broker
from hil.mqtt.client import MqttClient, MqttError


def client_of(broker):
    return MqttClient(MqttSettings(url=broker.url))


async def inbox(client, *topics):
    """Subscribes, and gives a queue of each message's payload and retain flag."""
    messages = asyncio.Queue()
    client.call_on_message(lambda _, *message: messages.put_nowait(message))
    await client.subscribe(dict.fromkeys(topics, 1))
    return messages


def test_a_new_client_gets_only_what_it_subscribed_to():
    async def main():
        async with embedded_broker() as broker, client_of(broker) as first:
            assert broker.url.startswith("mqtt://127.0.0.1:")
            firsts = await inbox(first, "a")
            await first.deliver("a", b"retained", retain=True)
            assert await firsts.get() == (b"retained", False)
            async with client_of(broker) as second:
                seconds = await inbox(second, "b", "$SYS/#")
                await first.deliver("b", b"mine")
                assert await seconds.get() == (b"mine", False)
                await second.subscribe({"+": 1})
                assert await seconds.get() == (b"retained", True)
        assert asyncio.all_tasks() == {asyncio.current_task()}

    asyncio.run(main())


def test_a_subscriber_that_stops_reading_is_dropped_and_nothing_is_kept(monkeypatch):
    monkeypatch.setattr(broker_module, "STALL_LIMIT_S", 0.2)
    connect = b"\x10\x0d\x00\x04MQTT\x04\x00\x00\x00\x00\x01s"
    subscribe = b"\x82\x06\x00\x01\x00\x01#\x01"

    async def main():
        async with embedded_broker() as broker, client_of(broker) as publisher:
            reader, writer = await asyncio.open_connection(*MqttSettings(url=broker.url).address[:2])
            writer.write(connect + subscribe)
            await reader.readexactly(9)
            for _ in range(100):
                await broker.wait_for_slow_subscribers()
                await publisher.deliver("a", bytes(256 << 10))
            assert len(broker._clients) == 1
            assert all(
                not s.inflight_out and s.retained_messages.empty() for s, _ in broker.sessions.values()
            )
            writer.close()

    asyncio.run(main())


def test_retained_topics_and_message_size_are_limited(monkeypatch):
    monkeypatch.setattr(broker_module, "MOST_RETAINED_TOPICS", 2)
    monkeypatch.setattr(broker_module, "LARGEST_MESSAGE_BYTES", 1000)

    async def main():
        async with embedded_broker() as broker, client_of(broker) as client:
            last = await inbox(client, "d")
            for topic in "abcd":
                await client.deliver(topic, topic.encode(), retain=True)
            await last.get()
            assert [await client.retained(topic) for topic in "abcd"] == [b"a", b"b", None, None]
            for topic, payload in (("a", b""), ("b", b"newer"), ("c", b"c")):
                await client.deliver(topic, payload, retain=True)
            assert [await client.retained(topic) for topic in "abc"] == [None, b"newer", b"c"]
            with pytest.raises(MqttError):
                await client.deliver("a", bytes(2000))

    asyncio.run(main())


def test_a_socket_that_is_not_on_loopback_is_refused():
    async def main():
        async with embedded_broker(socket.socket()):
            pass

    with pytest.raises(ValueError, match="loopback only"):
        asyncio.run(main())


@pytest.mark.parametrize("goodbye", [b"\xe0\x00", b""])
def test_a_sender_that_leaves_at_once_loses_nothing(goodbye):
    async def main():
        async with embedded_broker() as broker, client_of(broker) as subscriber:
            messages = await inbox(subscriber, "a")
            reader, writer = await asyncio.open_connection(*MqttSettings(url=broker.url).address[:2])
            writer.write(b"\x10\x0d\x00\x04MQTT\x04\x02\x00\x00\x00\x01s")
            await reader.readexactly(4)
            writer.write(b"".join(b"\x30\x04\x00\x01a%c" % n for n in range(200)) + goodbye)
            writer.close()
            async with asyncio.timeout(30):
                return [(await messages.get())[0][0] for _ in range(200)]

    assert asyncio.run(main()) == list(range(200))


def test_clients_that_come_at_once_all_get_the_retained_message():
    async def visit(broker, number):
        for _ in range(number):
            await asyncio.sleep(0)
        async with client_of(broker) as client:
            return await (await inbox(client, "a", f"own/{number}")).get()

    async def main():
        async with embedded_broker() as broker, client_of(broker) as first:
            await first.deliver("a", b"kept", retain=True)
            return await asyncio.gather(*[visit(broker, number) for number in range(30)])

    assert asyncio.run(main()) == [(b"kept", True)] * 30
