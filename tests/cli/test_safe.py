import asyncio

import pytest
import yaml

import hil
from hil.bench.safe import make_safe
from hil.twins import Twins
from support import require_libiio
from support.fakes import cli
from support.radios import pluto_twin

DRIVERS = """
import pathlib
from hil.drivers import Settings
from hil.drivers.serial.open_source_ris import OpenSourceRis

class Generator:
    Settings = Settings
    def __init__(self, settings): pass
    async def connect(self): pass
    async def close(self): pass

class Switch(Generator):
    can_transmit = False

class Muting(Generator):
    async def make_safe(self): pathlib.Path("off").touch()

class Failing(Generator):
    async def make_safe(self): raise OSError("no answer")

class Denying(Generator):
    async def make_safe(self): return False

class Hanging(Generator):
    async def make_safe(self): await __import__("asyncio").Event().wait()

class Amplified(OpenSourceRis):
    pass
"""
SURFACE = {"driver": "open-source-ris", "port": "/dev/null", "frequency_hz": 5.5e9}


def safe(folder, devices):
    (folder / "own.py").write_text(DRIVERS)
    bench = {"devices": devices, "control": {"surface": "cells"}, "measure": "surface"}
    (folder / "bench.yaml").write_text(yaml.safe_dump(bench))
    done = cli("safe", "bench.yaml", cwd=folder)
    return done.returncode, dict(line.split(": ", 1) for line in done.stdout.splitlines())


def test_each_device_is_named_with_what_is_known_of_it(tmp_path):
    devices = {"surface": SURFACE, "a": {"driver": "own.py:Switch"}, "b": {"driver": "own.py:Muting"}}
    assert safe(tmp_path, devices) == (
        0,
        {"surface": "cannot transmit", "a": "cannot transmit", "b": "muted"},
    )
    assert (tmp_path / "off").exists()


def test_a_driver_that_cannot_be_muted_fails_the_command_and_stops_no_other(tmp_path):
    require_libiio()
    doubtful = {name: {"driver": f"own.py:{name}"} for name in ("Generator", "Failing", "Denying", "Missing")}
    doubtful["surface"] = SURFACE | {"driver": "own.py:Amplified"}
    with pluto_twin() as twin:
        assert not twin.muted
        status, said = safe(tmp_path, doubtful | {"radio": twin.bench_entry() | {"timeout_s": 10}})
        assert twin.muted
    assert (status, said["radio"]) == (3, "muted")
    assert all(said[name].startswith("not known to be safe: ") for name in doubtful)
    assert "can_transmit = False" in said["Generator"]
    assert "no answer" in said["Failing"]


def test_a_driver_that_hangs_is_given_up(tmp_path, monkeypatch):
    monkeypatch.setattr("hil.bench.safe.MUTING_S", 0.05)
    (tmp_path / "own.py").write_text(DRIVERS)
    devices = {"box": {"driver": f"{tmp_path}/own.py:Hanging"}}
    found = asyncio.run(make_safe({"devices": devices, "control": {"box": "codebook"}, "measure": "box"}))
    assert found == {"box": (False, "not known to be safe: its 'make_safe' timed out")}


def test_one_radio_under_two_addresses_is_refused(tmp_path):
    require_libiio()
    with Twins("ris") as twins, Twins("ris") as again:
        bench = {"extends": twins.bench, "devices": {"other": again.bench["devices"]["receiver"]}}
        with pytest.raises(hil.DeviceFailed, match="are the same unit"):
            hil.run({"bench": bench, "policies": ["random"], "ttis": 1, "mqtt": False}, tmp_path / "o")
