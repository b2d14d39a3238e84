"""Passwords, TLS and stalls, against mosquitto."""

import asyncio
import subprocess

import aiomqtt
import pytest

from hil.mqtt import client as client_module
from hil.mqtt.client import explain, keep_connected, make_client
from hil.mqtt.link import LinkReport
from hil.mqtt.settings import MqttSettings
from support import require_program
from support.mosquitto import Mosquitto, Subscriber, wait_until


def problem(**keys):
    settings = MqttSettings(**keys)

    async def attempt():
        try:
            async with make_client(settings) as client:
                return await client.deliver("hello", b"{}")
        except aiomqtt.MqttError as error:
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
            assert run.end() == LinkReport(20000, 0, None)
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

        asyncio.run(keep_connected(lambda: make_client(settings), work, on_failure))
        wait_until(lambda: {"state": "2"} in subscriber.payloads("status"))
    assert problems[0] == f"MQTT broker {broker.url}: it does not answer"


def test_a_cancellation_that_comes_with_the_answer_still_cancels(tmp_path):
    """Or a task would outlive its connection, and whoever waits for it would never make another."""

    async def attempt(url):
        async with make_client(MqttSettings(url=url)) as client:
            subscribing = asyncio.create_task(client.subscribe("ping"))

            def answer_and_cancel(*details):
                client._on_subscribe(*details)
                subscribing.cancel()

            client._client.on_subscribe = answer_and_cancel
            await asyncio.wait([subscribing])
            return subscribing.cancelled()

    with Mosquitto(tmp_path) as broker:
        assert asyncio.run(attempt(broker.url))
