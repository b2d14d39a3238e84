import concurrent.futures
import contextlib
import json
import shutil
import subprocess
import sys

import pytest

import hil
from hil.cli.starting import EXAMPLES
from support.fakes import run, scripted_bench, spy, step_bytes
from support.mosquitto import wait_until

DASK = [sys.executable, "-P", "-m", "dask"]
ON_LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


def test_workers_give_the_same_record_as_one_process(tmp_path):
    policies = ["gp-ucb", str(EXAMPLES / "my_policy.py"), spy()[0]]
    experiment = {"policies": policies, "ttis": 60, "trials": 3, "vary": {"bench.world.snr_db": [5, 15]}}
    run(tmp_path / "one", workers=1, **experiment)
    run(tmp_path / "two", workers=2, **experiment)
    assert len(step_bytes(tmp_path / "one")) == 6
    assert step_bytes(tmp_path / "two") == step_bytes(tmp_path / "one")


def test_curves_give_the_same_summary_as_steps(tmp_path):
    summaries = []
    for keep in ("steps", "curves"):
        run(tmp_path / keep, policies=["ucb1", "random"], ttis=200, trials=6, keep=keep)
        summaries.append(json.loads((tmp_path / keep / "summary.json").read_text()))
    assert not list((tmp_path / "curves").glob("*/*.jsonl"))
    for key in ("policies", "comparisons"):
        assert summaries[0][key] == summaries[1][key]


def test_real_devices_are_never_spread_over_workers(tmp_path):
    with pytest.raises(hil.BadInput, match="simulated trials"):
        run(tmp_path, workers=2, bench=scripted_bench(), trials=2)


@contextlib.contextmanager
def process(*command, cwd):
    with subprocess.Popen(command, cwd=cwd, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as started:
        try:
            yield started
        finally:
            started.kill()


def test_a_cluster_that_loses_a_worker_gives_the_same_record(tmp_path):
    # The policy holds each worker in mid-trial until the gate opens, so the kill is sure to cost a trial.
    policy = tmp_path / "gated.py"
    policy.write_text(
        (EXAMPLES / "my_policy.py").read_text()
        + f"""
import os, pathlib, time
select = EpsilonGreedy.select
def gated(self, t, context=None):
    while t == 30 and not pathlib.Path({str(tmp_path / "gate")!r}).exists():
        pathlib.Path({str(tmp_path)!r}, f"held-{{os.getpid()}}").touch()
        time.sleep(0.02)
    return select(self, t, context)
EpsilonGreedy.select = gated
"""
    )
    trace = tmp_path / "trace.csv"
    trace.write_text("-3.5,-1.5,-2.5\n-1.5,-2.5,-3.5\n" * 50)
    devices = {"t": {"driver": "replay", "file": trace, "unit": "dB", "noise_db": 1}}
    bench = {"devices": devices, "control": {"t": "codebook"}, "measure": "t"}
    experiment = {
        "bench": bench,
        "policies": [str(policy), "thompson"],
        "ttis": 100,
        "trials": 8,
        "mqtt": False,
    }
    contact = tmp_path / "scheduler.json"

    with contextlib.ExitStack() as stack:
        scheduler = [*DASK, "scheduler", *ON_LOOPBACK, "--port", "0", "--scheduler-file", contact]
        stack.enter_context(process(*scheduler, cwd=tmp_path))
        wait_until(lambda: contact.exists() and contact.read_text().endswith("}"))
        address = json.loads(contact.read_text())["address"]
        worker = [
            *DASK,
            "worker",
            address,
            *ON_LOOPBACK,
            "--nthreads",
            "1",
            "--no-nanny",
            "--local-directory",
            ".",
        ]
        workers = [stack.enter_context(process(*worker, cwd=tmp_path)) for _ in range(2)]
        thread = stack.enter_context(concurrent.futures.ThreadPoolExecutor(1))
        stack.callback((tmp_path / "gate").touch)
        running = thread.submit(hil.run, experiment, tmp_path / "cluster", scheduler=address, report=False)
        wait_until(lambda: running.done() or any(tmp_path.glob("held-*")))
        shutil.move(trace, tmp_path / "moved.csv")  # The workers must need none of our files.
        next(w for w in workers if (tmp_path / f"held-{w.pid}").exists()).kill()
        (tmp_path / "gate").touch()
        running.result()

    shutil.move(tmp_path / "moved.csv", trace)
    run(tmp_path / "local", **experiment)
    assert step_bytes(tmp_path / "cluster") == step_bytes(tmp_path / "local")
