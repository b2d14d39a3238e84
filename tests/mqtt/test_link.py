"""The whole path: folder, child process, broker, subscriber."""

import os
import signal
import socket
import subprocess
import sys

import filelock
import pytest

from hil.config.mqtt import MqttSettings
from hil.drivers.errors import SettingError
from hil.mqtt.publisher_handle import PublisherHandle, PublishReport
from support.mosquitto import Mosquitto, Subscriber, wait_until


def by_tti(steps):
    return sorted(steps, key=lambda step: step["tti"])


def test_embedded_broker_delivers_a_whole_run_in_order(run, tmp_path, monkeypatch, capfd):
    (tmp_path / "orjson.py").write_text("raise SystemExit('a file in the working folder was imported')")
    monkeypatch.chdir(tmp_path)
    link = run.link()
    with Subscriber(link.url) as subscriber:
        for progress in range(5000):
            link.set_status({"state": "running", "progress": progress})
        wait_until(lambda: any(status.get("progress") == 4999 for status in subscriber.payloads("status")))
        run.write(3)
        wait_until(lambda: len(subscriber.steps()) == 3)
        (run.folder / "events.jsonl").write_text('{"event":"mark"}\n{"event":"to')
        for trial in range(200):
            run.write(100, trial)
            link.finished(f"{trial:04}.jsonl")
        assert run.end() == PublishReport(20003, 0, None)
        status = subscriber.wait_for_state("done")
    assert by_tti(subscriber.steps()) == run.steps
    assert subscriber.payloads("events") == [[{"event": "mark"}]]
    assert [manifest["state"] for manifest in subscriber.payloads("manifest")] == ["running", "done"]
    topics = [topic for topic, _ in subscriber.messages]
    assert topics[0] == "hil/lab/runs/r1/manifest"
    assert topics[-1] == "hil/lab/status"
    assert status.keys() == {"state", "run_id", "time", "commands", "command_token"}
    assert max(len(payload) for _, payload in subscriber.messages) < 257 << 10
    assert capfd.readouterr() == ("", "")


def test_a_subscriber_that_waited_for_the_embedded_broker_misses_nothing(run):
    run.write(50)
    with Subscriber(run.link().url) as subscriber:
        run.end()
        subscriber.wait_for_state("done")
    assert subscriber.steps() == run.steps


def test_an_orderly_restart_loses_nothing_for_a_subscriber_that_returns_late(run, tmp_path):
    with Mosquitto(tmp_path) as broker:
        with Subscriber(broker.url) as subscriber:
            link = run.link(url=broker.url, rejoin_s=0)
            for count in (100, 200):
                run.write(100)
                wait_until(lambda count=count: len(subscriber.steps()) == count)
        broker.stop()
        run.write(5000)
        wait_until(lambda: "connection refused" in (link.problem or ""))
        broker.start()
        wait_until(lambda: link.problem is None)
        report = run.end()
        with subscriber:
            subscriber.wait_for_state("done")
    assert (report.published, report.unpublished) == (5200, 0)
    assert subscriber.distinct_steps() == run.steps
    assert subscriber.steps().count(run.steps[0]) == 1


def test_steps_that_a_crashed_broker_acknowledged_are_sent_again(run, tmp_path):
    with Mosquitto(tmp_path) as broker:
        with Subscriber(broker.url) as witness:
            link = run.link(url=broker.url)
            for count in (100, 200):
                run.write(100)
                wait_until(lambda count=count: len(witness.steps()) == count)
        broker.kill()
        run.write(100)
        broker.start()
        with Subscriber(broker.url) as late:
            late.wait_for_state("running")
            assert late.payloads("manifest") == [{"run_id": "r1", "state": "running"}]
            assert run.end().unpublished == 0
            late.wait_for_state("done")
    assert late.steps() == run.steps
    assert link.problem is None


def test_restarts_in_the_middle_of_a_stream_lose_nothing(run, tmp_path):
    with Mosquitto(tmp_path) as broker, Subscriber(broker.url) as subscriber:
        run.link(url=broker.url, rejoin_s=0)
        for _ in range(2):
            received = len(subscriber.messages)
            for trial in range(3):
                run.write(5000, trial, padding="x" * 200)
            wait_until(lambda received=received: len(subscriber.messages) > received + 4)
            broker.restart()
        assert run.end().published == 30000
        subscriber.wait_for_state("done")
    for trial in range(3):
        on_disk = [step for step in run.steps if step["trial"] == trial]
        assert [step for step in subscriber.distinct_steps() if step["trial"] == trial] == on_disk


def test_an_absent_broker_is_reported_and_resuming_continues(run, tmp_path):
    broker = Mosquitto(tmp_path)
    run.write(10)
    link = run.link(url=broker.url, drain_s=0.1)
    wait_until(lambda: link.problem)
    refused = f"MQTT broker {broker.url}: nothing listens there (connection refused)"
    assert link.close() == PublishReport(0, 10, refused)
    with broker, Subscriber(broker.url) as subscriber:
        assert run.link(url=broker.url).close() == PublishReport(10, 0, None)
        subscriber.wait_for_state("stopped")
        run.write(5)
        run.link(url=broker.url)
        assert run.end() == PublishReport(15, 0, None)
        subscriber.wait_for_state("done")
    assert subscriber.steps() == run.steps


def test_a_stalled_broker_is_given_up_and_then_publishes_the_will(run, tmp_path):
    with Mosquitto(tmp_path) as broker, Subscriber(broker.url) as subscriber:
        run.link(url=broker.url, drain_s=0.2)
        subscriber.wait_for_state("running")
        broker.freeze()
        run.write(10)
        assert run.end() == PublishReport(0, 10, f"MQTT broker {broker.url}: it does not answer")
        broker.thaw()
        assert subscriber.wait_for_state("lost")["run_id"] == "r1"


def test_a_killed_publisher_is_reported_and_marked_lost(run, tmp_path):
    with Mosquitto(tmp_path) as broker, Subscriber(broker.url) as subscriber:
        link = run.link(url=broker.url)
        subscriber.wait_for_state("running")
        assert os.getsid(link._child.pid) != os.getsid(0)
        link._child.kill()
        subscriber.wait_for_state("lost")
        run.write(4)
        assert run.end() == PublishReport(0, 4, "the MQTT publisher ended early: it was killed")


def test_a_publisher_that_fails_says_why(run):
    (run.folder / ".mqtt.lock").mkdir()
    run.write(4)
    report = run.link().close()
    assert (report.published, report.unpublished) == (0, 4)
    assert report.error.startswith("the MQTT publisher ended early: IsADirectoryError")


CONTROLLER = """
import os, signal, sys
from hil.mqtt.publisher_handle import PublisherHandle
from hil.config.mqtt import MqttSettings

link = PublisherHandle(MqttSettings(url=sys.argv[1], drain_s=20), "lab", "r1", sys.argv[2])
link.start()
assert not {"amqtt", "paho"} & sys.modules.keys()
sys.stdin.read()
with open(sys.argv[2] + "/steps/0000.jsonl", "a") as file:
    file.write('{"tti": "last"}\\n{"tti": "to')
os.kill(os.getpid(), signal.SIGKILL)
"""


def test_a_killed_controller_leaves_its_steps_and_a_lost_status(run, tmp_path):
    run.write(10)
    with Mosquitto(tmp_path) as broker:
        command = [sys.executable, "-P", "-c", CONTROLLER, broker.url, run.folder]
        with Subscriber(broker.url) as subscriber:
            with subprocess.Popen(command, stdin=subprocess.PIPE) as controller:
                subscriber.wait_for_state("running")
            subscriber.wait_for_state("lost")
        assert controller.returncode == -signal.SIGKILL
        assert subscriber.steps() == [*run.steps, {"tti": "last"}]
        # The publisher holds this lock for as long as it lives.
        with filelock.FileLock(run.folder / ".mqtt.lock", timeout=60), Subscriber(broker.url) as late:
            late.wait_for_state("lost")


def test_a_port_in_use_is_refused_before_the_run(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(SettingError, match="already in use"):
        PublisherHandle(MqttSettings(port=taken.getsockname()[1]), "lab", "r1", tmp_path)


@pytest.mark.parametrize("arms", [[0], [0] * 100_000])
def test_every_step_gets_through_a_broker_that_takes_only_small_messages(run, tmp_path, arms):
    run.write(10_000)
    with (
        Mosquitto(tmp_path, config=["max_packet_size 40000"]) as broker,
        Subscriber(broker.url) as subscriber,
    ):
        link = run.link(url=broker.url, rejoin_s=0)
        link.set_arms(arms)
        wait_until(lambda: subscriber.steps())
        report = run.end()
        assert (report.published, report.unpublished) == (10_000, 0)
        subscriber.wait_for_state("done")
    assert subscriber.distinct_steps() == run.steps
    assert ("arms is left out" in report.error) == (len(arms) > 1)
