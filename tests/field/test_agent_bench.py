"""A bench with UEs: its twins, the commands that `hil twin` prints, and a run through both."""

import contextlib
import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from hil.errors import BadInput
from hil.twins import Twins
from support.fakes import HIL
from support.mosquitto import Mosquitto, Subscriber, wait_until

SURFACE = {"driver": "open-source-ris", "port": "/dev/null", "frequency_hz": 5.5e9, "group": "columns"}
YARD = {
    "name": "back yard",
    "devices": {"surface": SURFACE, "phones": {"driver": "ue", "id": ["ue1", "ue2"]}},
    "control": {"surface": "cells"},
    "measure": "phones",
}


@contextlib.contextmanager
def running(command, **options):
    with subprocess.Popen(command, stderr=subprocess.DEVNULL, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def test_hil_twin_prints_commands_that_run_as_written(tmp_path):
    (tmp_path / "yard.yaml").write_text(yaml.safe_dump(YARD))
    serve = [*HIL, "twin", "yard.yaml", "--out", "twin.yaml", "--set", "phones.mode=nr-sa"]
    with (
        running(serve, cwd=tmp_path, stdout=subprocess.DEVNULL, env=os.environ | {"TMPDIR": str(tmp_path)}),
        Mosquitto(tmp_path) as broker,
        Subscriber(broker.url) as subscriber,
    ):
        wait_until((tmp_path / "twin.yaml").exists)
        text = (tmp_path / "twin.yaml").read_text()
        _, second = [line[2:] for line in text.splitlines() if line.startswith("# hil ue")]
        environment = {"BROKER": broker.url, "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
        with running(f"exec {second}", shell=True, cwd=tmp_path, env=os.environ | environment):
            report = wait_until(lambda: [r for r in subscriber.payloads("report") if "lat" in r])[0]
    assert yaml.safe_load(text)["devices"]["phones"] == YARD["devices"]["phones"]
    assert subscriber.messages[0][0] == "hil/back yard/ue/ue2/report"
    assert report["cell"].startswith("NR")


def test_each_reward_is_what_the_modem_measured_under_that_arm_alone(hil_twins, hil_run, tmp_path):
    bench = YARD | {"devices": {"surface": SURFACE, "phones": {"driver": "ue", "id": "ue1"}}}
    twins = hil_twins(bench, world={"direct_path_db": None}, quirks={"phones": {"window_s": 0.03}})
    with Mosquitto(tmp_path) as broker, Subscriber(broker.url, "hil/+/ue/#") as subscriber:
        agent = [*HIL, *twins.agent_arguments("ue1"), "--mqtt", broker.url, "--spool", tmp_path]
        with running(agent):
            wait_until(lambda: subscriber.messages)
            run = hil_run(bench=twins.bench, policies=["random"], ttis=12, mqtt=broker.url)
    rewarded = [step for step in run.iter_steps() if step["status"] == "ok"]
    assert len({step["reward_db"] for step in rewarded}) > 2
    for step in rewarded:
        alone = [{"surface": tuple(step["arm"]) * 16}]
        assert step["reward_db"] in {
            a.rsrp_dbm for a in list(twins.ues["ue1"].modem.answers) if a.states == alone
        }


def test_a_ue_that_does_not_measure_reports_its_position_alone(hil_twins):
    pluto = {"driver": "pluto", "uri": "ip:127.0.0.1:1", "frequency_hz": 5.5e9}
    twins = hil_twins(YARD | {"devices": YARD["devices"] | {"pluto": pluto}, "measure": "pluto"})
    assert twins.agent_arguments("ue1")[-3:] == ["ue1", "--nmea", str(twins.ues["ue1"].gps.port)]
    with pytest.raises(BadInput, match="did you mean 'window_s'"):
        Twins(YARD, quirks={"phones": {"window": 1}})
