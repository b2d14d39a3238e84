"""The agent against mosquitto: delivery, outages, restarts, pings and the command line."""

import asyncio
import contextlib
import json
import os
import signal
import subprocess
import time

import pytest

from hil.drivers.ue_readers.base import Measurement, SignalLevel
from hil.drivers.ue_readers.position import PositionHistory
from hil.errors import BadInput
from hil.ue_agent.agent import run_agent
from hil.ue_agent.reports import ReportBuilder
from hil.ue_agent.spool import Spool
from support.agent import NAMES, TOPIC, running_agent
from support.fakes import HIL
from support.mosquitto import Mosquitto, Subscriber, wait_until


@pytest.fixture
def broker(tmp_path):
    with Mosquitto(tmp_path, persistence=False) as broker:
        yield broker


@pytest.fixture
def metrics(tmp_path):
    """An srsUE file. Each call of `add` writes rows whose RSRP counts on from 1."""

    class Metrics:
        path, rows = tmp_path / "metrics.csv", 0

        def add(self, agent, count):
            wanted = agent.stored + count
            with self.path.open("a") as file:
                file.writelines(f"{n};{n / 1000}\n" for n in range(self.rows + 1, self.rows + count + 1))
            self.rows += count
            wait_until(lambda: agent.stored >= wanted)

        @contextlib.contextmanager
        def agent(self, url, clock=time.time, **options):
            looks = []

            def counting_clock():
                looks.append(None)
                return clock()

            with running_agent(url, tmp_path, counting_clock, srsue=self.path, **options) as agent:
                wait_until(lambda: len(looks) > 10)  # By now it has passed over the rows that were there.
                yield agent

    Metrics.path.write_text("time;rsrp\n")
    return Metrics()


def rows(subscriber):
    return [round(report["rsrp_dbm"] * 1000) for report in subscriber.payloads("report")]


def ping(subscriber, nonce="n"):
    subscriber.client.publish(f"{TOPIC}/ping", json.dumps({"nonce": nonce}))
    time.sleep(0.02)
    return subscriber.payloads("pong")


@contextlib.contextmanager
def command(url, folder, **environment):
    arguments = ["ue", "--mqtt", url, "--bench", "yard", "--id", "ue1", "--stdin"]
    pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, "bufsize": 1}
    environment = os.environ | {"XDG_STATE_HOME": str(folder)} | environment
    with subprocess.Popen([*HIL, *arguments], env=environment, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


@pytest.mark.parametrize("ending", ["", "\r\n"])
def test_standard_input_is_delivered_in_order_with_a_password_and_bad_lines_are_named(tmp_path, ending):
    lines = [json.dumps({"rsrp_dbm": n / 1000, "time": 1e9 + n, "window_s": 0.5}) for n in range(300)]
    text = "\ufeff" + "\r\n".join([lines[0], "", '{"rsrp": -80}', "x" * 200_000, *lines[1:]]) + ending
    with Mosquitto(tmp_path, users={"ue": "sesame"}) as broker:
        url = broker.url.replace("//", "//ue@")
        with Subscriber(url, password="sesame") as subscriber:
            with command(url, tmp_path, HIL_MQTT_PASSWORD="sesame") as process:
                said = process.communicate(text)[1]
            wait_until(lambda: len(rows(subscriber)) >= 300)
    assert process.returncode == 0
    assert rows(subscriber) == [report["seq"] for report in subscriber.payloads("report")] == list(range(300))
    assert subscriber.payloads("report")[7].items() >= {"time": 1e9 + 7, "window_s": 0.5}.items()
    assert {topic for topic, _ in subscriber.messages} == {f"{TOPIC}/report"}
    for expected in (
        "line 3 is skipped: rsrp_dbm: Field required",
        "line 4 is",
        "skipped 2 of 303 lines",
        "300 reports; all are delivered",
    ):
        assert expected in said
    assert "sesame" not in said


def test_what_a_killed_agent_stored_is_sent_by_the_next_which_ends_on_a_signal(broker, tmp_path):
    broker.stop()
    with command(broker.url, tmp_path) as first:
        first.stdin.write("".join(f'{{"rsrp_dbm": {n / 1000}}}\n' for n in range(20)))
        log = tmp_path / "hil" / "yard" / "ue1.sqlite-wal"
        wait_until(lambda: log.exists() and b"0.019" in log.read_bytes())
        first.stdin.write("read once the lines before it are stored\n")
        assert any("line 21" in line for line in first.stderr)
    with Subscriber(broker.start().url) as subscriber, command(broker.url, tmp_path) as second:
        pong = wait_until(lambda: ping(subscriber))[0]
        wait_until(lambda: rows(subscriber) == list(range(20)))
        with (
            pytest.raises(BadInput, match="another 'hil ue' holds"),
            Spool(log.with_suffix(".sqlite"), 10**6),
        ):
            pass
        second.send_signal(signal.SIGTERM)
        assert "all are delivered" in second.stderr.read()
        assert second.wait() == 128 + signal.SIGTERM
    assert pong["agent"] not in {report["agent"] for report in subscriber.payloads("report")}


def test_after_an_outage_nothing_is_lost_to_a_late_controller_and_fresh_reports_go_first(broker, metrics):
    with metrics.agent(broker.url, rejoin_s=60) as agent:
        with Subscriber(broker.url) as subscriber:
            metrics.add(agent, 5)
            wait_until(lambda: len(rows(subscriber)) == 5)
        broker.kill()
        metrics.add(agent, 200)
        with Subscriber(broker.start().url) as bystander:
            wait_until(lambda: metrics.add(agent, 1) or rows(bystander))
        with Subscriber(broker.url) as controller:
            wait_until(lambda: ping(controller))
            wait_until(lambda: 1 in rows(controller))
            metrics.add(agent, 1)
            wait_until(lambda: set(rows(controller)) == set(range(1, metrics.rows + 1)))
    assert min(rows(bystander)) > 205
    assert rows(controller).index(metrics.rows) < rows(controller).index(205)
    assert agent.left == 0


def test_a_frozen_broker_does_not_hold_up_the_end_and_the_next_start_sends_the_rest(broker, metrics):
    with Subscriber(broker.url) as subscriber:
        with metrics.agent(broker.url) as agent:
            wait_until(lambda: ping(subscriber))
            broker.freeze()
            metrics.add(agent, 40)
        assert agent.left == 40
        broker.thaw()
        with metrics.agent(broker.url) as agent:
            wait_until(lambda: set(rows(subscriber)) == set(range(1, 41)))
        assert agent.stored == 0


def test_pongs_and_reports_are_on_the_ues_clock_and_bad_pings_are_ignored(broker, metrics):
    with Subscriber(broker.url) as subscriber:
        subscriber.client.publish(f"{TOPIC}/ping", '{"nonce": "retained"}', 1, retain=True).wait_for_publish()
        before = time.time()
        with metrics.agent(broker.url, lambda: time.time() + 300) as agent:
            wait_until(lambda: ping(subscriber))
            for bad in ("", "[", "[1]", '{"nonce": 1}', json.dumps({"nonce": "n" * 2000})):
                subscriber.client.publish(f"{TOPIC}/ping", bad)
            wait_until(lambda: ping(subscriber, "last")[-1]["nonce"] == "last")
            metrics.add(agent, 1)
            (report,) = wait_until(lambda: subscriber.payloads("report"))
    pongs = subscriber.payloads("pong")
    assert {(pong["nonce"], pong["agent"]) for pong in pongs} == {
        ("n", report["agent"]),
        ("last", report["agent"]),
    }
    assert before + 300 < pongs[0]["received"] <= pongs[0]["sent"] < report["time"] < time.time() + 300


@pytest.mark.parametrize("step_s", [3, -3])
def test_a_clock_that_is_set_starts_a_new_agent_and_voids_the_reading_across_it(step_s):
    offset_s = 0
    stamps = ReportBuilder(lambda: time.time() + offset_s, PositionHistory())

    def report(start):
        return json.loads(stamps.reports([Measurement.between(SignalLevel(-80), start, stamps.clock())])[0])

    first, start = report(stamps.clock()), stamps.clock()
    offset_s = step_s
    across, after = report(start), report(stamps.clock())
    assert [(r["seq"], r["rsrp_dbm"]) for r in (first, across, after)] == [(0, -80), (0, None), (1, -80)]
    assert first["agent"] != across["agent"] == after["agent"]


def test_a_full_spool_drops_the_oldest(tmp_path, caplog):
    async def fill(spool):
        for start in range(0, 5000, 250):
            await spool.store([b"%300d" % n for n in range(start, start + 250)])
        return await spool.count(), await spool.read(0, spool.newest)

    with Spool(tmp_path / "spool", 200_000) as spool:
        count, oldest = asyncio.run(fill(spool))
    assert count + spool.dropped == 5000
    assert int(oldest[0][1]) == spool.dropped
    assert 150_000 < 300 * count < (tmp_path / "spool").stat().st_size < 320_000
    assert caplog.text.count("is full") == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "give one of --cesq"),
        ({"stdin": True, "cesq": "port"}, "give one of --cesq"),
        ({"stdin": True, "id": "a/#"}, "--id: it names an MQTT topic"),
        ({"stdin": True, "window_s": -1.0}, "--window-s: should be greater"),
        ({"srsue": "file", "window_s": 1.0}, "--window-s: this goes with --cesq"),
        ({"qeng": "port", "rat": "5g"}, "--rat: unknown rat '5g'"),
        ({"oai": "file", "rnti": "phone"}, "--rnti: write the hex digits"),
        ({"gpsd": ":2947"}, "--gpsd: write HOST or"),
        ({"pluto": "ip:127.0.0.1:1"}, "--frequency-hz: --pluto needs it"),
        ({"pluto": "ip:127.0.0.1:1", "frequency_hz": 28e9}, "--frequency-hz: this radio works from"),
        ({"stdin": True, "mqtt": "mqtt://ue:sesame@127.0.0.1:1"}, "--mqtt: a password must not"),
        ({"stdin": True, "ca_file": "ca.pem"}, "--ca-file: '--ca-file' is for TLS, so '--mqtt'"),
        ({"stdin": True, "mqtt": "mqtts://127.0.0.1:1", "ca_file": "none.pem"}, "--ca-file: cannot read"),
        ({"stdin": True}, "ue1.sqlite: file is not a database; move it away"),
    ],
)
def test_bad_options_are_named(tmp_path, options, message):
    (tmp_path / "yard").mkdir()
    (tmp_path / "yard" / "ue1.sqlite").write_text("something else, which must not be overwritten")
    with pytest.raises(BadInput, match=message) as error:
        run_agent({"mqtt": "mqtt://127.0.0.1:1", "spool": tmp_path} | NAMES | options)
    assert "sesame" not in str(error.value)
