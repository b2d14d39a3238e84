"""A run stays on its physical units, wherever they are plugged in."""

import contextlib
import json
import signal
import subprocess

import pytest
import yaml

import hil
from hil.campaign.recording import record_sweeps
from hil.report.pooling import pool
from support import require_libiio
from support.fakes import cli, run, scripted_bench, started, step_bytes
from support.mosquitto import wait_until

BOX = """
from support.fakes import Scripted
from hil.drivers import DeviceFault, UserPath

class Box(Scripted):
    '''Its port is a file that holds the serials of the units which answer there, one for each connection.'''

    class Settings(Scripted.Settings):
        port: UserPath
        rf_port: int = 1
        table: UserPath | None = None

    async def connect(self):
        if not self.settings.port.exists():
            raise DeviceFault("link-lost", "nothing is there")
        serial, *later = self.settings.port.read_text().split(" ")
        self.settings.port.write_text(" ".join(later or [serial]))
        return {"serial": serial or None, "temperature_c": len(later)}
"""


@pytest.fixture
def plug(tmp_path):
    (tmp_path / "box.py").write_text(BOX)

    def bench(port, serials, **settings):
        (tmp_path / port).write_text(serials)
        return scripted_bench(driver=str(tmp_path / "box.py"), port=str(tmp_path / port), **settings)

    return bench


def interrupt(folder, edit=lambda manifest: None):
    """Leave a finished run as it was before its last trial."""
    max((folder / "steps").iterdir()).unlink()
    manifest = json.loads((folder / "manifest.json").read_text()) | {"state": "stopped"}
    edit(manifest)
    (folder / "manifest.json").write_text(json.dumps(manifest))


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*.json*") if file.name != "summary.json"}


@pytest.mark.parametrize(("serial", "named"), [("B2", "serial B2"), ("", "no serial")])
@pytest.mark.parametrize("port", ["usb0", "usb1"])
def test_another_unit_cannot_carry_a_run_on(tmp_path, plug, serial, named, port):
    out = run(tmp_path / "out", bench=plug("usb0", "A1"), trials=2).folder
    interrupt(out)
    before, bench = contents(out), plug(port, serial)
    with pytest.raises(hil.BadInput, match=f"'box' is another unit, with {named} in place of A1"):
        hil.resume(out, **({"bench": bench} if port == "usb1" else {}))
    assert contents(out) == before


def test_a_condition_that_had_not_connected_is_held_to_the_same_unit(tmp_path, plug):
    vary = {"bench.devices.box.rf_port": [1, 2]}
    out = run(tmp_path / "out", bench=plug("usb0", "A1"), vary=vary).folder
    interrupt(out, lambda manifest: manifest["conditions"][1].update(devices=None))
    plug("usb0", "B2")
    with pytest.raises(hil.BadInput, match="B2 in place of A1"):
        hil.resume(out)


def test_varied_addresses_may_lead_to_different_units(tmp_path, plug):
    ports = [
        plug(port, serial)["devices"]["box"]["port"] for port, serial in (("usb0", "A1"), ("usb1", "B2"))
    ]
    done = run(tmp_path / "out", bench=plug("usb0", "A1"), vary={"bench.devices.box.PORT": ports})
    assert [each["devices"]["box"]["serial"] for each in done.manifest["conditions"]] == ["A1", "B2"]


def test_a_unit_swapped_during_a_reconnect_gives_no_step(tmp_path, plug):
    with pytest.raises(hil.DeviceFailed, match=r"box: .*B2 in place of A1"):
        run(tmp_path / "out", bench=plug("usb0", "A1 B2", script={5: "fault"}))
    assert len(hil.load_run(tmp_path / "out").steps) == 6


@pytest.mark.parametrize(("identity", "refused"), [({"serial_number": "A1"}, True), ({}, False)])
def test_an_older_record_is_held_to_the_serial_that_it_has(tmp_path, plug, identity, refused):
    out = run(tmp_path / "out", bench=plug("usb0", "A1"), trials=2).folder
    interrupt(out, lambda manifest: manifest["conditions"][0].update(devices={"box": identity}))
    plug("usb0", "B2")
    with pytest.raises(hil.BadInput, match="B2 in place of A1") if refused else contextlib.nullcontext():
        assert hil.resume(out, report=False).manifest["conditions"][0]["devices"]["box"]["serial"] == "B2"


def test_an_older_record_keeps_the_defaults_that_it_ran_with(tmp_path, plug):
    out = run(tmp_path / "out", bench=plug("usb0", "A1", rf_port=2), trials=2).folder
    interrupt(out)
    with pytest.raises(hil.BadInput, match="rf_port: the run has 2, and this bench 1"):
        hil.resume(out, bench=plug("usb1", "A1"))
    manifest = hil.load_run(out).manifest
    del manifest["conditions"][0]["bench"]["devices"]["box"]["table"]  # As if 2 had then been the default.
    (out / "manifest.json").write_text(json.dumps(manifest))
    done = hil.resume(out, bench=plug("usb1", "A1"), report=False)
    assert (done.manifest["state"], done.manifest["bench"]["devices"]["box"]["rf_port"]) == ("done", 2)


def test_new_addresses_are_kept_for_every_condition(tmp_path, plug):
    experiment = {"bench": plug("usb0", "A1"), "vary": {"bench.devices.box.table": ["a.csv", "b.csv"]}}
    (tmp_path / "e.yaml").write_text(
        yaml.safe_dump(experiment | {"policies": "random", "ttis": 5, "mqtt": False})
    )
    out = hil.run(tmp_path / "e.yaml", tmp_path / "out", report=False).folder
    interrupt(out)
    (tmp_path / "usb0").unlink()
    with pytest.raises(hil.DeviceFailed, match="resume with --bench FILE"):
        hil.resume(out)
    hil.resume(out, bench=plug("usb1", "A1"), report=False)
    interrupt(out)
    done = hil.resume(out, report=False)
    old, new = str(tmp_path / "usb0"), str(tmp_path / "usb1")
    assert [event.get("addresses") for event in done.events if event["kind"] == "resume"] == [
        [{"device": "box", "setting": "port", "before": old, "now": new}],
        None,
    ]
    benches = [done.manifest["bench"], *(each["bench"] for each in done.manifest["conditions"])]
    assert [bench["devices"]["box"]["port"] for bench in benches] == [new] * 3


@pytest.mark.parametrize(
    ("settings", "change", "message"),
    [
        ({"rf_port": 2}, {}, r"new.yaml:\d+: devices.box.rf_port: the run has 1, and this bench 2"),
        ({}, {"twin": True}, "twin: the run has false, and this bench true"),
        ({}, {"tti_ms": 5}, "tti_ms: the run has none, and this bench 5"),
    ],
)
def test_nothing_but_addresses_may_change(tmp_path, plug, settings, change, message):
    out = run(tmp_path / "out", bench=plug("usb0", "A1"), trials=2).folder
    interrupt(out)
    (tmp_path / "new.yaml").write_text(yaml.safe_dump(plug("usb1", "A1", **settings) | change))
    with pytest.raises(hil.BadInput, match=message):
        hil.resume(out, bench=tmp_path / "new.yaml")


@pytest.mark.parametrize(
    ("port", "serials", "studies", "note"),
    [
        ("usb1", ("A1", "A1"), 1, "Pooled"),
        ("usb0", ("A1", "B2"), 2, "'box' is another unit, with serial B2 in place of A1"),
        ("usb0", ("", "B2"), 2, "'box' is another unit, with no serial in place of B2"),
        ("usb1", ("", ""), 1, "'box' has different addresses and no serial"),
    ],
)
def test_runs_pool_by_unit_and_not_by_address(tmp_path, plug, port, serials, studies, note):
    first = run(tmp_path / "first", bench=plug("usb0", serials[0]))
    all_results, notes = pool([first, run(tmp_path / "second", bench=plug(port, serials[1]), seed=2)])
    assert len(all_results) == studies
    assert note in notes[-1]


@contextlib.contextmanager
def served(template, file):
    with started("twin", template, "--out", file, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as twin:
        wait_until(lambda: file.exists() or twin.poll() is not None)
        yield
        twin.send_signal(signal.SIGINT)


@pytest.mark.parametrize("template", ["phaser", "ris"])
def test_a_run_whose_twin_has_restarted_finishes(tmp_path, template):
    require_libiio()
    out, new = tmp_path / "out", tmp_path / "new.yaml"
    with served(template, tmp_path / "old.yaml"):
        run(out, bench=tmp_path / "old.yaml", ttis=5, trials=2)
    interrupt(out)
    kept = step_bytes(out)
    with served(template, new):
        done = cli("resume", out, "--bench", new, "--no-report")
    assert done.returncode == 0, done.stderr
    assert hil.load_run(out).steps["status"].to_list() == ["ok"] * 10
    assert kept.items() < step_bytes(out).items()


def test_a_clipped_sweep_is_not_recorded_as_a_gap(tmp_path):
    with pytest.raises(hil.DeviceFailed, match="arm 2 overdrives the receiver in sweep 2"):
        record_sweeps(scripted_bench(script={10: "clipped"}), tmp_path, sweeps=3, seed=1)
    assert len((tmp_path / "trace.csv").read_text().splitlines()) == 2
