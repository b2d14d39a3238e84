import importlib.metadata
import json
import os
import pty
import subprocess
from xml.etree import ElementTree

import pytest

import hil
from support import shared_file
from support.fakes import HIL, cli, started
from support.mosquitto import Mosquitto, Subscriber, wait_until


def test_the_demo_runs_beside_a_users_own_modules(tmp_path):
    for name in ("policies.py", "drivers.py"):
        (tmp_path / name).write_text("raise SystemExit('shadowed')")
    done = cli("demo", "--out", "demo", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    losses_db = {
        k: row["mean_loss_db"] for k, row in hil.load_run(tmp_path / "demo").summary["policies"].items()
    }
    assert losses_db["gp-ucb"] < min(losses_db["sweep"], losses_db["ucb1"])
    assert f"{losses_db['gp-ucb']:.2f}" in done.stdout
    assert (tmp_path / "demo" / "overview.png").read_bytes().startswith(b"\x89PNG")
    assert "did not reach" not in done.stderr


def test_init_gives_files_that_run_and_never_overwrites(tmp_path):
    assert cli("init", cwd=tmp_path).returncode == 0
    (tmp_path / "bench.yaml").write_text("extends: sim:ris")
    assert cli("init", cwd=tmp_path).returncode == 2
    assert "Disk:" in cli("run", "experiment.yaml", "--dry-run", cwd=tmp_path).stdout
    assert (tmp_path / "bench.yaml").read_text() == "extends: sim:ris"
    assert not (tmp_path / "runs").exists()


def test_version_names_the_release():
    assert cli("--version").stdout == f"hil {importlib.metadata.version('hil-testbed')}\n"


def test_list_names_what_a_file_may_name():
    assert {"gp-ucb", "phaser", "replay", "sim:phaser-walk", "stage"} <= set(cli("list").stdout.split())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (
            ["run", "e.yaml", "--out", "o"],
            "hil: e.yaml:2: polices: unknown key 'polices'; did you mean 'policies'?",
        ),
        (["run", "missing.yaml"], "hil: missing.yaml: No such file"),
        (["resume", "."], "not a run's folder"),
        (["report", "nowhere"], "not a run's folder"),
        (["twin", "sim:ris"], "has no twin"),
        (["twin", "--fault", "cutt=0.1"], "did you mean 'cut'?"),
        (["init", "--bench", "fazer"], "unknown bench 'fazer'"),
    ],
)
def test_bad_input_gives_status_2_and_leaves_nothing_behind(tmp_path, arguments, message):
    (tmp_path / "e.yaml").write_text("bench: sim:ris\npolices: [random]\n")
    done = cli(*arguments, cwd=tmp_path)
    assert done.returncode == 2
    assert message in done.stderr
    assert [file.name for file in tmp_path.iterdir()] == ["e.yaml"]


def test_a_failed_expectation_gives_status_1_and_junit(tmp_path):
    (tmp_path / "e.yaml").write_text(
        "{bench: 'sim:sphere', policies: [random], ttis: 50, mqtt: off, expect: {max_loss_db: 1, max_faults: 0}}"
    )
    done = cli("run", "e.yaml", "--out", "o", "--no-report", "--junit", "j.xml", cwd=tmp_path)
    assert done.returncode == 1
    cases = ElementTree.parse(tmp_path / "j.xml").iter("testcase")
    assert sorted(case.find("failure") is not None for case in cases) == [False, True]
    assert cli("export", "o", "--format", "csv", cwd=tmp_path).stdout.strip().endswith(".csv")


def test_a_terminal_gets_a_progress_bar_and_labels_stay_text(tmp_path):
    (tmp_path / "e.yaml").write_text(
        "{bench: 'sim:sphere', policies: [{name: random, label: '[/b]:x:'}], ttis: 50, mqtt: off}"
    )
    ours, theirs = pty.openpty()
    environment = os.environ | {"TERM": "xterm"}
    done = subprocess.run(
        [*HIL, "run", "e.yaml", "--no-report"],
        cwd=tmp_path,
        stdout=subprocess.PIPE,
        stderr=theirs,
        env=environment,
    )
    shown = os.read(ours, 65_536).decode()
    os.close(ours)
    os.close(theirs)
    assert "50/50" in shown
    assert b"[/b]:x:" in done.stdout


def test_a_subscriber_gets_the_steps_on_disk_across_a_broker_restart(tmp_path):
    with Mosquitto(tmp_path) as broker, Subscriber(broker.url) as subscriber:
        experiment = {
            "bench": "sim:phaser-walk",
            "policies": ["ucb1"],
            "ttis": 3000,
            "tti_ms": 1,
            "clock": "wall",
        }
        (tmp_path / "e.yaml").write_text(
            json.dumps(experiment | {"mqtt": {"url": broker.url, "drain_s": 30}})
        )
        with started("run", "e.yaml", "--out", "o", "--no-report", cwd=tmp_path) as run:
            wait_until(subscriber.steps)
            broker.restart()
        assert run.returncode == 0
        subscriber.wait_for_state("done")
        recorded = hil.load_run(tmp_path / "o")
        assert subscriber.distinct_steps() == list(recorded.iter_steps())
        assert subscriber.payloads("manifest")[-1] == recorded.manifest


def test_the_broker_fixture_serves_a_run(hil_broker, hil_run):
    with Subscriber(hil_broker, persistent=False) as subscriber:
        recorded = hil_run(policies=["random"], ttis=200, mqtt=hil_broker)
        subscriber.wait_for_state("done")
        assert subscriber.steps() == list(recorded.iter_steps())


def test_windowed_gp_ucb_follows_a_measured_vehicle(hil_run):
    file = shared_file("data/deepsense6g/scenario2_unit1_pwr_60ghz_1-2974.npy")
    trace = {"driver": "replay", "file": file, "unit": "linear", "azimuth_deg": [-45, 45], "ttis_per_row": 10}
    bench = {"devices": {"trace": trace}, "control": {"trace": "steering"}, "measure": "trace"}
    policies = [{"name": "gp-ucb", "window": 25}, "sweep", "ucb1"]
    rows = hil_run(bench=bench, policies=policies, ttis=29_740).summary["policies"]
    best_fixed_beam_db = 4.58
    others_db = [rows["sweep"]["mean_loss_db"], rows["ucb1"]["mean_loss_db"], best_fixed_beam_db]
    assert rows["gp-ucb"]["mean_loss_db"] < min(others_db)
