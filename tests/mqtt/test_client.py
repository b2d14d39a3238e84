"""Passwords, TLS and stalls, against mosquitto."""

import asyncio
import contextlib
import gc
import socket
import struct
import subprocess
import threading

import pytest

from hil.config.mqtt import MqttSettings
from hil.mqtt import client as client_module
from hil.mqtt.client import MqttClient, MqttError, explain, keep_connected
from hil.mqtt.publisher_handle import PublishReport
from support import require_program
from support.mosquitto import Mosquitto, Subscriber, wait_until


def problem(**keys):
    settings = MqttSettings(**keys)

    async def attempt():
        try:
            async with MqttClient(settings) as client:
                return await client.deliver("hello", b"{}")
        except MqttError as error:
            return explain(error, settings)

    return asyncio.run(attempt())


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    folder = tmp_path_factory.mktemp("keys")
    (folder / "openssl.cnf").write_text("[req]\ndistinguished_name = name\n[name]\n")

    def make(name, *options):
        command = "req -x509 -config openssl.cnf -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
        files = ["-subj", f"/CN={name}", "-keyout", f"{name}.key", "-out", f"{name}.pem"]
        arguments = [require_program("openssl"), *command.split(), *files, *options]
        subprocess.run(arguments, cwd=folder, check=True, capture_output=True)

    for name in ("ca", "other-ca"):
        make(name, "-addext", "basicConstraints=critical,CA:TRUE", "-addext", "keyUsage=keyCertSign")
    for name in ("broker", "bench"):
        make(name, "-CA", "ca.pem", "-CAkey", "ca.key", "-addext", "subjectAltName=IP:127.0.0.1")
    return folder


def tls_config(keys):
    return [f"cafile {keys}/ca.pem", f"certfile {keys}/broker.pem", f"keyfile {keys}/broker.key"]


def test_refused_credentials_are_explained(tmp_path, monkeypatch):
    monkeypatch.delenv("HIL_MQTT_PASSWORD", raising=False)
    with Mosquitto(tmp_path, users={"ada": "right"}) as broker:
        assert "without a user name" in problem(url=broker.url)
        assert "HIL_MQTT_PASSWORD, which is not set" in problem(url=broker.url, username="ada")
        monkeypatch.setenv("HIL_MQTT_PASSWORD", "wrong")
        assert problem(url=broker.url, username="ada").endswith("the password in HIL_MQTT_PASSWORD")
        monkeypatch.setenv("OTHER", "right")
        assert problem(url=broker.url, username="ada", password_env="OTHER") is None


def test_tls_is_verified_both_ways(tmp_path, keys):
    with Mosquitto(tmp_path, config=[*tls_config(keys), "require_certificate true"]) as broker:
        url = f"mqtts://127.0.0.1:{broker.port}"
        ours = {"cert_file": keys / "bench.pem", "key_file": keys / "bench.key"}
        assert problem(url=url, ca_file=keys / "ca.pem", **ours) is None
        assert "not trusted" in problem(url=url, ca_file=keys / "other-ca.pem", **ours)
        assert "not trusted" in problem(url=url, **ours)
        assert "mismatch" in problem(url=f"mqtts://localhost:{broker.port}", ca_file=keys / "ca.pem", **ours)
        assert "cert_file" in problem(url=url, ca_file=keys / "ca.pem")
        assert "mqtts://" in problem(url=broker.url)


def test_a_run_is_published_with_tls_and_a_password(run, tmp_path, keys, monkeypatch):
    monkeypatch.setenv("HIL_MQTT_PASSWORD", "hunter2")
    run.write(20000)
    with Mosquitto(tmp_path, users={"ada": "hunter2"}, config=tls_config(keys)) as broker:
        url = f"mqtts://ada@127.0.0.1:{broker.port}"
        distrustful = run.link(url=url, ca_file=keys / "other-ca.pem", drain_s=0.1)
        wait_until(lambda: distrustful.problem)
        assert "certificate is not trusted" in distrustful.close().error
        tls = MqttSettings(url=url, ca_file=keys / "ca.pem").tls_context()
        with Subscriber(url, password="hunter2", tls=tls) as subscriber:
            run.link(url=url, ca_file=keys / "ca.pem")
            assert run.end() == PublishReport(20000, 0, None)
            subscriber.wait_for_state("done")
    assert subscriber.steps() == run.steps


def test_work_resumes_after_a_stall(tmp_path, monkeypatch):
    monkeypatch.setattr(client_module, "ANSWER_TIMEOUT_S", 0.3)
    problems = []
    with Mosquitto(tmp_path) as broker, Subscriber(broker.url) as subscriber:
        settings = MqttSettings(url=broker.url)

        async def work(client):
            if not problems:
                broker.freeze()
            await client.deliver("hil/lab/status", b'{"state":"%d"}' % min(len(problems), 2))

        def on_failure(error):
            problems.append(explain(error, settings))
            if len(problems) == 2:
                broker.thaw()

        asyncio.run(keep_connected(lambda: MqttClient(settings), work, on_failure))
        wait_until(lambda: {"state": "2"} in subscriber.payloads("status"))
    assert problems[0] == f"MQTT broker {broker.url}: it does not answer"


def test_a_cancellation_that_comes_with_the_answer_still_cancels(tmp_path):
    """Or a task would outlive its connection, and whoever waits for it would never make another."""

    async def attempt(url):
        async with MqttClient(MqttSettings(url=url)) as client:
            subscribing = asyncio.create_task(client.subscribe({"ping": 0}))

            def answer_and_cancel(*details):
                client._on_answer(*details)
                subscribing.cancel()

            client._paho.on_subscribe = answer_and_cancel
            await asyncio.wait([subscribing])
            return subscribing.cancelled()

    with Mosquitto(tmp_path) as broker:
        assert asyncio.run(attempt(broker.url))


@contextlib.asynccontextmanager
async def scripted_broker(script):
    """Accepts each client, runs `script` on its connection, and then resets that."""

    async def serve(reader, writer):
        writer.get_extra_info("socket").setsockopt(
            socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0)
        )
        with contextlib.suppress(asyncio.CancelledError):
            await reader.read(1000)
            writer.write(b"\x20\x02\x00\x00")
            await script(reader, writer)
        writer.transport.abort()

    async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
        yield MqttSettings(url=f"mqtt://127.0.0.1:{server.sockets[0].getsockname()[1]}")


def failure_of(work, script):
    async def main():
        async with scripted_broker(script) as settings:
            with pytest.raises(MqttError) as raised:
                async with MqttClient(settings) as client:
                    await work(client)
            return explain(raised.value, settings).rpartition(": ")[2]

    return asyncio.run(main())


def test_a_broken_link_is_explained_and_nothing_else_is_printed(caplog):
    async def chatter(client):
        while True:
            client.send("a", b"x")
            await client.idle(0)

    async def fail_with_a_message_unsent(client):
        client.send("a", b"x")
        raise MqttError("late")

    assert failure_of(chatter, lambda reader, _: reader.read(1)) == "it closed the connection"
    assert failure_of(fail_with_a_message_unsent, lambda reader, _: reader.read()) == "late"
    gc.collect()
    assert not caplog.text


def test_a_subscription_does_not_wait_for_a_broker_that_has_gone():
    cause = failure_of(lambda client: client.subscribe({"a": 0}), lambda reader, _: reader.read(1))
    assert cause == "it closed the connection"


def test_one_overdue_answer_ends_the_connection_for_all_its_tasks(monkeypatch):
    async def work(client):
        monkeypatch.setattr(client_module, "ANSWER_TIMEOUT_S", 0.01)
        with pytest.raises(MqttError):
            await client.subscribe({"a": 0})
        await client.idle(0)

    assert failure_of(work, lambda reader, _: reader.read()) == "it does not answer"


def test_an_unanswered_keepalive_is_called_silence(monkeypatch):
    monkeypatch.setattr(client_module, "KEEPALIVE_S", 1)
    assert failure_of(lambda client: client.idle(), lambda reader, _: reader.read()) == "it does not answer"


def test_a_refused_subscription_is_named(caplog):
    async def refuse_the_second(reader, writer):
        writer.write(b"\x90\x04" + (await reader.read(1000))[2:4] + b"\x01\x80")
        await reader.read(1)

    async def work(client):
        await client.subscribe({"open": 1, "shut": 0})
        await client.deliver("a", b"x")

    failure_of(work, refuse_the_second)
    assert caplog.messages == ["The MQTT broker does not let this user read shut."]


def test_a_connection_that_comes_after_its_cancellation_does_not_log_in(monkeypatch):
    connect, connecting, cancelled = socket.create_connection, threading.Event(), threading.Event()

    def slowly(*address, **options):
        connecting.set()
        cancelled.wait(60)
        return connect(*address, **options)

    async def main(port):
        client = MqttClient(MqttSettings(url=f"mqtt://127.0.0.1:{port}"))
        entering = asyncio.create_task(client.__aenter__())
        await asyncio.to_thread(connecting.wait, 60)
        entering.cancel()
        await asyncio.wait([entering])
        cancelled.set()

    monkeypatch.setattr(socket, "create_connection", slowly)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        asyncio.run(main(listener.getsockname()[1]))
        with listener.accept()[0] as connection:
            assert connection.recv(100) == b""


def test_a_loss_right_after_the_login_is_noticed():
    assert failure_of(lambda client: client.idle(), lambda *_: asyncio.sleep(0)) == "it closed the connection"


@pytest.mark.parametrize("fails", [False, True])
def test_the_will_is_published_only_after_a_failure(tmp_path, fails):
    async def main(settings):
        with contextlib.suppress(KeyError):
            async with MqttClient(settings, will=("hil/lab/status", b'"will"')) as client:
                await client.deliver("hil/lab/status", b'"alive"', retain=True)
                if fails:
                    raise KeyError
        async with MqttClient(settings) as client:
            return await client.retained("hil/lab/status")

    with Mosquitto(tmp_path) as broker:
        assert asyncio.run(main(MqttSettings(url=broker.url))) == (b'"will"' if fails else b'"alive"')
