import asyncio
import json
import socket

import pytest

import hil
from hil.campaign.runner import ProgressReporter
from hil.config.mqtt import MqttSettings
from hil.errors import BadInput
from hil.mqtt.client import MqttClient, MqttError
from support import reporting
from support.fakes import run
from support.manual import SECRET, USERS, login
from support.mosquitto import Subscriber, wait_until
from support.reporting import Reporter, surface_class


def assert_no_secret(folder, *texts):
    for content in [*(file.read_bytes() for file in folder.rglob("*") if file.is_file()), *texts]:
        assert SECRET.encode() not in content


@pytest.mark.parametrize("address", ["0.0.0.0", "127.0.0.1"])
def test_listen_is_refused_with_mosquitto_as_the_way_on(tmp_path, monkeypatch, address):
    monkeypatch.setattr(socket, "create_server", lambda *_, **__: pytest.fail("it began to listen"))
    with pytest.raises(BadInput, match=r"remove 'listen'.*run mosquitto"):
        run(tmp_path / "run", mqtt={"listen": address})


@pytest.mark.parametrize("address", [None, "127.0.0.1", "::1"])
def test_an_older_run_that_listened_on_loopback_resumes(tmp_path, address):
    done = run(tmp_path / "run", mqtt={})
    done.manifest["experiment"]["mqtt"]["listen"] = address
    done.manifest_file.write_text(json.dumps(done.manifest | {"state": "stopped"}))
    resumed = hil.resume(done.folder, report=False)
    assert resumed.manifest["state"] == "done"
    assert resumed.manifest["broker"].startswith("mqtt://127.0.0.1:")


def test_the_field_broker_needs_tls_and_a_password(field, monkeypatch):
    folder, port = field
    monkeypatch.setenv("HIL_MQTT_PASSWORD", SECRET + "viewer")

    async def connect(**settings):
        async with MqttClient(MqttSettings(**settings)):
            pass

    trusting = {"ca_file": folder / "broker.pem"}
    asyncio.run(connect(url=f"mqtts://viewer@127.0.0.1:{port}", **trusting))
    for start, more in (("mqtt://viewer@", {}), ("mqtts://", trusting), ("mqtts://operator@", trusting)):
        with pytest.raises(MqttError):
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
