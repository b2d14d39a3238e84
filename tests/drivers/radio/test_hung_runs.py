"""Real runs on a transmitting twin, whose policies fork or hang."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import time

import pytest
import yaml

import hil
from hil.bench.safe import make_safe
from hil.stop import run_to_end
from support import require_libiio
from support.fakes import HIL
from support.radios import wait_until

LIMIT_S = 2
TTIS = 6
POLICY = """
import concurrent.futures, ctypes, multiprocessing, os, pathlib, threading, time

FORK = multiprocessing.get_context("fork")

class Awkward:
    def __init__(self, space, seed=0):
        self.elements = space.elements

    def select(self, t, context=None):
        if t == 3 and "TROUBLE" in os.environ:
            self.pool = concurrent.futures.ProcessPoolExecutor(1, FORK)
            self.pool.submit(os.getpid).result()
            getattr(self, os.environ["TROUBLE"])(pathlib.Path("stuck").touch)
        return [0] * self.elements

    def update(self, t, arm, reward_db, context=None):
        pass

    def wait(self, tell):
        tell()
        threading.Event().wait()

    def spin(self, tell):
        tell()
        while True:
            pass

    def hold_the_gil(self, tell):
        libc, mutex = ctypes.PyDLL(None), ctypes.create_string_buffer(64)
        libc.pthread_mutex_lock(mutex)
        tell()
        libc.pthread_mutex_lock(mutex)

    def wait_for_the_mute(self, tell):
        tell()
        while not os.path.exists("muted"):
            time.sleep(0.02)

    def end_the_pool(self, tell):
        with FORK.Pool(2) as pool:
            pool.apply_async(time.sleep, [600])
            time.sleep(0.1)
        time.sleep(1.5)
"""
RUN = "import asyncio, signal, sys, threading, hil\nrun = lambda: hil.run('e.yaml', 'o', report=False)\n"
STARTS = {
    "command": [*HIL, "run", "e.yaml", "--out", "o"],
    "script": [sys.executable, "-c", RUN + "run()"],
    "notebook": [
        sys.executable,
        "-c",
        RUN + "async def cell(): run()\nasyncio.new_event_loop().run_until_complete(cell())",
    ],
    "thread": [
        sys.executable,
        "-c",
        RUN + "signal.signal(signal.SIGTERM, lambda *_: sys.exit())\n"
        "signal.signal(signal.SIGINT, lambda *_: None)\n"
        "thread = threading.Thread(target=run)\nthread.start()\nthreading.Event().wait()",
    ],
}


@pytest.fixture
def twins(hil_twins, tmp_path):
    require_libiio()
    radio = {"driver": "pluto", "uri": "ip:127.0.0.1:1", "transmit": {"gain_db": -20}, "timeout_s": 10}
    surface = {"driver": "open-source-ris", "port": "twin", "group": "columns"}
    devices = {"radio": radio | {"frequency_hz": 5.5e9}, "surface": surface | {"frequency_hz": 5.5e9}}
    twins = hil_twins({"devices": devices, "control": {"surface": "cells"}, "measure": "radio"})
    (tmp_path / "awkward.py").write_text(POLICY)
    experiment = {"bench": twins.bench, "policies": ["awkward.py"], "ttis": TTIS, "mqtt": False}
    (tmp_path / "e.yaml").write_text(yaml.safe_dump(experiment))
    return twins


@contextlib.contextmanager
def running(folder, start, trouble):
    """In a process group of its own, so that the worker that it leaves behind can be ended too."""
    with (
        (folder / "stderr").open("w") as stderr,
        subprocess.Popen(
            STARTS[start], cwd=folder, env=os.environ | {"TROUBLE": trouble}, stderr=stderr, process_group=0
        ) as run,
    ):
        try:
            yield run
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(run.pid, signal.SIGKILL)


def silence(run, radio, folder, number):
    wait_until(lambda: (folder / "stuck").exists() or run.poll() is not None)
    assert radio.transmitting, (folder / "stderr").read_text()
    run.send_signal(number)
    sent_s = time.monotonic()
    while radio.transmitting:
        assert time.monotonic() - sent_s < LIMIT_S
        time.sleep(0.01)


@pytest.mark.parametrize(
    ("start", "trouble", "number", "status", "state"),
    [
        ("script", "wait", signal.SIGKILL, -9, "running"),
        ("command", "wait", signal.SIGTERM, 143, "stopped"),
        ("script", "hold_the_gil", signal.SIGTERM, -9, "running"),
        ("notebook", "spin", signal.SIGTERM, 143, "stopped"),
        ("thread", "hold_the_gil", signal.SIGTERM, -9, "running"),
    ],
)
def test_a_stuck_run_is_muted_and_can_be_resumed(twins, tmp_path, start, trouble, number, status, state):
    radio = twins.devices["radio"]
    with running(tmp_path, start, trouble) as run:
        silence(run, radio, tmp_path, number)
        assert run.wait(60) == status
        wait_until(lambda: radio.muted)
        said = (tmp_path / "stderr").read_text()
        assert "Traceback" not in said
        assert (f" in {trouble}\n" in said and "awkward.py" in said) == (number != signal.SIGKILL)
        assert json.loads((tmp_path / "o" / "manifest.json").read_text())["state"] == state
        assert run_to_end(make_safe(twins.bench))["radio"].text == "muted"
        steps = hil.resume(tmp_path / "o", report=False).steps
    assert steps["tti"].to_list() == list(range(TTIS))
    assert set(steps["status"]) == {"ok"}


def test_ctrl_c_mutes_a_notebook_that_is_stuck_in_c_and_spares_its_kernel(twins, tmp_path):
    with running(tmp_path, "notebook", "hold_the_gil") as run:
        silence(run, twins.devices["radio"], tmp_path, signal.SIGINT)
        wait_until(lambda: f"kill {run.pid}" in (tmp_path / "stderr").read_text())
        assert run.poll() is None
        run.terminate()
        assert run.wait(60) == -9


def test_a_run_that_outlives_its_mute_takes_no_reward_from_the_silence(twins, tmp_path):
    with running(tmp_path, "thread", "wait_for_the_mute") as run:
        silence(run, twins.devices["radio"], tmp_path, signal.SIGINT)
        wait_until(lambda: "is muted" in (tmp_path / "stderr").read_text())
        (tmp_path / "muted").touch()
        wait_until(lambda: (tmp_path / "o" / "summary.json").exists() or run.poll() is not None)
    rewards_db = hil.load_run(tmp_path / "o").steps["reward_db"].to_list()
    assert rewards_db.pop(3) is None
    assert rewards_db == pytest.approx([rewards_db[0]] * (TTIS - 1), abs=1)


def test_a_suspended_run_is_muted_and_carries_on_with_no_reward_from_the_silence(twins, tmp_path):
    with running(tmp_path, "script", "wait_for_the_mute") as run:
        silence(run, twins.devices["radio"], tmp_path, signal.SIGSTOP)
        wait_until(lambda: "is muted" in (tmp_path / "stderr").read_text())
        (tmp_path / "muted").touch()
        run.send_signal(signal.SIGCONT)
        assert run.wait(60) == 0
    rewards_db = hil.load_run(tmp_path / "o").steps["reward_db"].to_list()
    assert rewards_db.pop(3) is None
    assert rewards_db == pytest.approx([rewards_db[0]] * (TTIS - 1), abs=1)


def test_a_slow_policy_may_terminate_its_own_workers(twins, tmp_path):
    with running(tmp_path, "script", "end_the_pool") as run:
        assert run.wait(60) == 0
    assert hil.load_run(tmp_path / "o").steps["status"].to_list() == ["ok"] * TTIS
