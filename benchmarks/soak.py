"""Long runs through `hil run`. A failed check ends in an AssertionError."""

import argparse
import functools
import itertools
import json
import random
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

import hil
from hil.record.reader import LineCounter
from hil.sims.twins.faults import FAULT_KINDS
from hil.twins import Twins

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.fakes import HIL, step_bytes
from support.mosquitto import Mosquitto, Subscriber, wait_until

POLICY = {"name": "gp-ucb", "window": 50}
TWIN_MINUTES = 20
KILLS = 100


def start(folder, experiment):
    (folder / "soak.yaml").write_text(json.dumps(experiment))
    return launch(folder, "run", "soak.yaml", "--out", "run")


def launch(folder, *arguments):
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    return psutil.Popen([*HIL, *arguments, "--no-report"], cwd=folder, **quiet)


def sample(process, counter):
    """Memory and descriptors are those of the controller and its publisher together."""
    family = [process, *process.children(recursive=True)]
    return {
        "MB": sum(each.memory_info().rss for each in family) / 1e6,
        "descriptors": sum(each.num_fds() for each in family),
        "cpu_s": sum(process.cpu_times()[:2]),
        "steps": counter.count(),
    }


def quarters(name, values, form=".0f"):
    size = len(values) // 4
    medians = (statistics.median(values[index * size : (index + 1) * size]) for index in range(4))
    print(f"  {name}, median of each quarter:", *(format(median, form) for median in medians))


def watch(process, folder, running):
    steps_file, samples = folder / "run/steps/000000.jsonl", []
    wait_until(steps_file.exists)
    counter = LineCounter(steps_file)
    while running():
        samples.append(sample(process, counter))
        time.sleep(1)
    for name in ("MB", "descriptors"):
        quarters(name, [each[name] for each in samples])
    busy = [(a, b) for a, b in itertools.pairwise(samples) if b["steps"] > a["steps"]]
    quarters("CPU us a step", [1e6 * (b["cpu_s"] - a["cpu_s"]) / (b["steps"] - a["steps"]) for a, b in busy])


def in_process(folder, ttis=5_000_000):
    process = start(folder, {"bench": "sim:phaser-walk", "policies": [POLICY], "ttis": ttis})
    manifest = folder / "run/manifest.json"
    watch(process, folder, lambda: json.loads(manifest.read_text())["state"] == "running")
    assert process.wait() == 0
    assert all(step["tti"] == tti for tti, step in enumerate(hil.load_run(folder / "run").iter_steps()))
    print(f"  {ttis:,} steps, each once and in order")


def twins(folder):
    draw, restarts = random.Random(1), []
    with Twins("phaser-ris") as served, Mosquitto(folder) as broker, Subscriber(broker.url) as subscriber:
        experiment = {"bench": served.bench, "policies": [POLICY], "ttis": 10**7, "tti_ms": 50}
        process = start(folder, experiment | {"mqtt": {"url": broker.url, "drain_s": 30}})
        end_s = time.monotonic() + 60 * TWIN_MINUTES

        def make_trouble():
            if subscriber.messages[10:] and draw.random() < 0.1:
                draw.choice(served.served).faults.inject(draw.choice(list(FAULT_KINDS)), draw.randrange(16))
            if draw.random() < 1 / 60:
                restarts.append(broker.restart())
            return time.monotonic() < end_s

        watch(process, folder, make_trouble)
        process.terminate()
        assert process.wait() == 128 + signal.SIGTERM
        subscriber.wait_for_state("stopped")
        steps = list(hil.load_run(folder / "run").iter_steps())
        phases = ("select_us", "apply_us", "measure_us", "update_us")
        quarters("ms a step", [sum(step[phase] for phase in phases) / 1e3 for step in steps], ".1f")
        assert subscriber.distinct_steps() == steps
        faults = sum(twin.faults.injected.total() for twin in served.served)
        print(
            f"  {faults} faults, {len(restarts)} broker restarts; the subscriber got all {len(steps):,} steps"
        )


def kills(folder):
    """Most kills fall among the steps, and the rest during start-up and while the policies are restored."""
    experiment = {"bench": "sim:phaser-walk", "policies": [POLICY, "thompson"], "ttis": 1500, "trials": 150}
    draw, kept, run = random.Random(1), {}, folder / "run"

    def recorded_bytes():
        return sum(file.stat().st_size for file in run.glob("steps/*"))

    def has_grown(before_bytes):
        return recorded_bytes() > before_bytes

    process = start(folder, experiment)
    for kill in range(KILLS):
        if kill == 0 or draw.random() < 0.8:
            wait_until(functools.partial(has_grown, recorded_bytes()))
            time.sleep(draw.uniform(0, 0.1))
        else:
            time.sleep(draw.uniform(0, 1.5))
        assert process.poll() is None, "the run ended early"
        process.kill()
        process.wait()
        found = {name: text[: text.rfind(b"\n") + 1] for name, text in step_bytes(run).items()}
        assert all(found[name].startswith(text) for name, text in kept.items())
        kept, process = found, launch(folder, "resume", "run", "--workers", str(draw.choice([1, 1, 1, 2])))
    assert process.wait() == 0
    hil.run(experiment | {"mqtt": False}, folder / "unbroken", report=False)
    assert step_bytes(run) == step_bytes(folder / "unbroken")
    print(f"  after {KILLS} kills the steps equal an unbroken run's, byte for byte")


if __name__ == "__main__":
    soaks = {"in-process": in_process, "twins": twins, "kills": kills}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="+", choices=soaks)
    for name in parser.parse_args().names:
        print(name)
        with tempfile.TemporaryDirectory() as scratch:
            soaks[name](Path(scratch))
