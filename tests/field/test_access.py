import asyncio
import json
import socket

import aiomqtt
import pytest

import hil
from hil.campaign.runner import ProgressReporter
from hil.config.mqtt import MqttSettings
from hil.errors import BadInput
from hil.mqtt.broker import embedded_broker
from hil.mqtt.client import explain, make_client
from support import reporting
from support.fakes import run, scripted_bench
from support.manual import SECRET, USERS, login
from support.mosquitto import Subscriber, free_port, wait_until
from support.reporting import Reporter, surface_class


def assert_no_secret(folder, *texts):
    for content in [*(file.read_bytes() for file in folder.rglob("*") if file.is_file()), *texts]:
        assert SECRET.encode() not in content


@pytest.mark.parametrize("secret", ["", "short"])
def test_the_embedded_broker_refuses_to_leave_loopback_without_a_secret(tmp_path, monkeypatch, secret):
    monkeypatch.setenv("HIL_MQTT_PASSWORD", secret)
    monkeypatch.setattr(socket, "create_server", lambda *_, **__: pytest.fail("it began to listen"))
    with pytest.raises(BadInput, match="needs a secret of 12 characters or more in HIL_MQTT_PASSWORD"):
        run(tmp_path / "run", mqtt={"listen": "0.0.0.0"})


def test_a_client_without_the_secret_is_refused_and_displaces_nobody(monkeypatch):
    monkeypatch.setenv("HIL_MQTT_PASSWORD", SECRET)
    monkeypatch.setenv("WRONG", SECRET + "!")

    async def main():
        async with embedded_broker(secret=SECRET) as broker:
            right = MqttSettings(url=broker.url)
            async with make_client(right, "same") as client:
                await client.subscribe("a")
                for wrong in (
                    {"url": broker.url, "password_env": "WRONG"},
                    {"url": broker.url.replace("hil@", "")},
                ):
                    with pytest.raises(aiomqtt.MqttError) as refusal:
                        async with make_client(MqttSettings(**wrong), "same"):
                            pass
                    assert "it refused" in explain(refusal.value, MqttSettings(**wrong))
                for junk in (
                    b"GET / HTTP/1.1\r\n\r\n",
                    b"\x10\xff\xff\xff\x7f",
                    b"\x10\x02\x00\x09",
                    b"\x10\x00",
                ):
                    reader, writer = await asyncio.open_connection(*right.address[:2])
                    writer.write(junk)
                    writer.write_eof()
                    assert await reader.read() == b"\x20\x02\x00\x05"
                    writer.close()
                await client.deliver("a", b"still here")
                assert (await anext(client.messages)).payload == b"still here"

    asyncio.run(main())


def test_a_run_behind_a_secret_publishes_and_leaks_it_nowhere(tmp_path, monkeypatch, capfd):
    monkeypatch.setenv("HIL_MQTT_PASSWORD", SECRET)
    port, heard = free_port(), []

    class Watching:
        def __init__(self, space, seed=0):
            pass

        def select(self, t, context=None):
            if t == 5:
                with socket.create_connection(("127.0.0.1", port)) as anonymous:
                    anonymous.sendall(b"\x10\x0d\x00\x04MQTT\x04\x02\x00\x00\x00\x01s")
                    assert anonymous.recv(4) == b"\x20\x02\x00\x05"
                with Subscriber(f"mqtt://anyone@127.0.0.1:{port}", password=SECRET) as subscriber:
                    wait_until(lambda: subscriber.payloads("manifest") and subscriber.payloads("status"))
                heard.extend(payload for _, payload in subscriber.messages)
            return 0

        def update(self, t, arm, reward_db, context=None):
            pass

    mqtt = {"listen": "127.0.0.1", "port": port}
    done = run(tmp_path / "run", bench=scripted_bench(), policies=[Watching], mqtt=mqtt)
    assert heard
    assert_no_secret(done.folder, *heard, "".join(capfd.readouterr()).encode())


def test_the_field_broker_needs_tls_and_a_password(field, monkeypatch):
    folder, port = field
    monkeypatch.setenv("HIL_MQTT_PASSWORD", SECRET + "viewer")

    async def connect(**settings):
        async with make_client(MqttSettings(**settings)):
            pass

    trusting = {"ca_file": folder / "broker.pem"}
    asyncio.run(connect(url=f"mqtts://viewer@127.0.0.1:{port}", **trusting))
    for start, more in (("mqtt://viewer@", {}), ("mqtts://", trusting), ("mqtts://operator@", trusting)):
        with pytest.raises(aiomqtt.MqttError):
            asyncio.run(connect(url=f"{start}127.0.0.1:{port}", **more))


def test_each_role_keeps_to_its_topics(field):
    topics = [
        "status",
        "runs/r/steps",
        "command",
        "ue/ue1/report",
        "ue/ue1/ping",
        "ue/ue1/pong",
        "ue/ue2/report",
    ]
    clients = {user: Subscriber(**login(field, user), topic="hil/acl/#", persistent=False) for user in USERS}
    with clients["controller"], clients["ue1"], clients["viewer"], clients["operator"]:
        for user, subscriber in clients.items():
            for topic in topics:
                subscriber.client.publish(f"hil/acl/{topic}", user, qos=1).wait_for_publish(60)
        for topic in ("status", "ue/ue1/ping"):
            clients["controller"].client.publish(f"hil/acl/{topic}", "end", qos=1)
        wait_until(lambda: all(b"end" in dict(client.messages).values() for client in clients.values()))
    heard = {
        user: {(topic.removeprefix("hil/acl/"), by.decode()) for topic, by in client.messages if by != b"end"}
        for user, client in clients.items()
    }
    public = {("status", "controller"), ("ue/ue1/report", "ue1")}
    assert heard == {
        "controller": public | {("command", "operator"), ("ue/ue1/pong", "ue1")},
        "ue1": {("ue/ue1/ping", "controller")},
        "viewer": public | {("runs/r/steps", "controller")},
        "operator": public | {("runs/r/steps", "controller")},
    }


def test_the_field_experiment_runs_through_it_and_only_the_operator_commands(field, monkeypatch, capfd):
    folder, _ = field
    monkeypatch.setenv("HIL_MQTT_PASSWORD", SECRET + "controller")
    monkeypatch.setattr(reporting, "Surface", surface_class(), raising=False)
    devices = {"surface": {"driver": "support.reporting:Surface"}}
    devices["phone"] = {"driver": "ue", "id": "ue1", "clock": "shared"}
    bench = {"name": "yard", "devices": devices, "control": {"surface": "codebook"}, "measure": "phone"}
    (folder / "bench.yaml").write_text(json.dumps(bench))
    viewer, reporter = (
        Subscriber(**login(field, user), topic="hil/yard/#") for user in ("viewer", "operator")
    )

    class Commanding(ProgressReporter):
        def show(self, session):
            if sum(step["status"] == "ok" for step in viewer.steps()) >= 5:
                status = viewer.payloads("status")[-1]
                command = {"run_id": status["run_id"], "token": status["command_token"]}
                for sender, word in ((viewer, "mark"), (reporter, "stop")):
                    payload = json.dumps(command | {"command": word, "id": word})
                    sender.client.publish("hil/yard/command", payload, qos=1).wait_for_publish(60)

    with viewer, reporter, Reporter(login(field, "ue1"), reporting.Surface.switches):
        done = hil.run(folder / "experiment.yaml", folder / "run", report=False, reporter=Commanding())
    assert (done.manifest["state"], done.manifest["reason"]) == ("stopped", "command")
    assert "mark" not in {event["kind"] for event in done.events}
    assert all(step["reward_db"] in (None, -60 - step["arm"]) for step in done.iter_steps())
    assert_no_secret(
        done.folder, *(payload for _, payload in viewer.messages), "".join(capfd.readouterr()).encode()
    )
