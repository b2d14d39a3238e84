"""What an open page costs the loop, how soon it shows a step, and how it bears a flood of steps.

The controller, `hil watch` and headless Chromium are separate processes on this machine. Runs with and
without the page alternate. A step's time is its select, apply, measure and update. Its delay runs from
its end to the first painted frame that shows it or a later one.

    python benchmarks/watch_speed.py [SECONDS A RUN] [ROUNDS]
"""

import contextlib
import json
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
from playwright.sync_api import sync_playwright

import hil
from hil.analysis.trial_steps import PHASES
from hil.mqtt.link import Link
from hil.mqtt.settings import MqttSettings
from hil.twins import Twins

HIL = [sys.executable, "-m", "hil"]
WARM_UP_S = 2.0
FLOOD_STEPS_PER_S = 100_000
# A timer set in an animation frame fires once that frame is painted.
NOTE_FRAMES = """() => {
    window.shown = [];
    const caption = document.querySelector("#latest .note");
    new MutationObserver(() => {
        const tti = Number(caption.textContent.match(/^TTI ([\\d,]+)/)?.[1].replaceAll(",", ""));
        if (tti) requestAnimationFrame(() => setTimeout(() => shown.push([tti, Date.now() / 1e3])));
    }).observe(caption, { childList: true });
}"""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextlib.contextmanager
def watching(playwright, port):
    """Yields the page, and the process that serves it."""
    command = [*HIL, "watch", f"mqtt://127.0.0.1:{port}", "--port", "0", "--no-browser"]
    with (
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as server,
        playwright.chromium.launch(executable_path=shutil.which("chromium")) as browser,
    ):
        try:
            page = browser.new_page(viewport={"width": 1280, "height": 1100})
            page.goto(server.stdout.readline().split()[-1])
            page.evaluate(NOTE_FRAMES)
            yield page, psutil.Process(server.pid)
        finally:
            server.terminate()


def timed_steps(folder, port, bench, tti_ms, duration_s):
    """Each step's TTI, its duration in microseconds, and when it ended."""
    ttis = round((duration_s + WARM_UP_S) * 1e3 / tti_ms)
    experiment = {"bench": bench, "policies": [{"name": "gp-ucb", "window": 25}], "clock": "wall"}
    file = folder / "experiment.yaml"
    file.write_text(json.dumps(experiment | {"mqtt": {"port": port}, "tti_ms": tti_ms, "ttis": ttis}))
    shutil.rmtree(folder / "run", ignore_errors=True)
    subprocess.run(
        [*HIL, "run", file, "--out", folder / "run", "--no-report"], capture_output=True, check=True
    )
    steps = hil.load_run(folder / "run").steps[round(WARM_UP_S * 1e3 / tti_ms) :]
    spent_us = steps.select(PHASES).sum_horizontal().to_numpy()
    return steps["tti"].to_numpy(), spent_us, steps["time"].to_numpy() + spent_us / 1e6


def compare(playwright, folder, bench, tti_ms, duration_s, rounds):
    alone_us, watched_us, delays_ms = [], [], []
    for _ in range(rounds):
        alone_us.append(timed_steps(folder, free_port(), bench, tti_ms, duration_s)[1])
        with watching(playwright, port := free_port()) as (page, _):
            ttis, spent_us, ended_s = timed_steps(folder, port, bench, tti_ms, duration_s)
            page.wait_for_timeout(500)
            shown_ttis, shown_s = np.array(page.evaluate("shown")).T
        watched_us.append(spent_us)
        delays_ms += list(1e3 * (np.append(shown_s, np.inf)[np.searchsorted(shown_ttis, ttis)] - ended_s))
    print(f"{bench if isinstance(bench, str) else bench['control']}, TTI {tti_ms} ms")
    for average in (np.median, np.mean):
        alone, watched = (np.array([average(run) for run in runs]) for runs in (alone_us, watched_us))
        added = 100 * (watched / alone - 1)
        print(
            f"  {average.__name__} step: {np.median(alone):.0f} us alone, {np.median(watched):.0f} us watched; "
            f"{np.median(added):+.1f}% (rounds {added.min():+.1f} to {added.max():+.1f}; target under 5%)"
        )
    median, p99, longest = np.percentile(delays_ms, [50, 99, 100], method="higher")
    print(
        f"  shown after: median {median:.0f} ms, 99% {p99:.0f} ms, longest {longest:.0f} ms (target 250 ms)"
    )


def flood(playwright, folder, duration_s):
    """No one trial is this fast, so the steps are made up, and go through the real publisher and broker."""
    (folder / "steps").mkdir()
    line = b'{"trial":0,"policy":"a","tti":%d,"time":0.0,"arm":3,"reward_db":-70.%d,"status":"ok"}\n'
    with (
        watching(playwright, port := free_port()) as (page, server),
        contextlib.closing(Link(MqttSettings(port=port), "flood", "flood", folder)) as link,
        (folder / "steps/000000.jsonl").open("wb", buffering=0) as file,
    ):
        link.start()
        page.wait_for_selector("#facts:has-text('flood')")
        began_s, written, samples = time.monotonic(), 0, []
        for until_s in (WARM_UP_S, WARM_UP_S + duration_s):
            while (elapsed_s := time.monotonic() - began_s) < until_s:
                due = round(elapsed_s * FLOOD_STEPS_PER_S)
                file.write(b"".join(line % (tti, tti % 997) for tti in range(written, due)))
                written = due
                link.set_status({"state": "running"})
                time.sleep(0.01)
            seen = int(page.inner_text("#policies td:nth-child(4)").replace(",", ""))
            samples.append((time.monotonic(), seen, sum(server.cpu_times()[:2]), server.memory_info().rss))
    elapsed_s, steps, cpu_s, grown_bytes = np.subtract(*samples[::-1])
    print(f"{FLOOD_STEPS_PER_S:,} steps/s offered")
    print(f"  {steps / elapsed_s:,.0f} a second shown, at {1e6 * cpu_s / steps:.1f} us of CPU each")
    print(f"  hil watch holds {samples[-1][3] / 1e6:.0f} MB, after growing by {grown_bytes / 1e6:.1f} MB")


def main(duration_s=10, rounds=5):
    with sync_playwright() as playwright, tempfile.TemporaryDirectory() as folder:
        for kit in ("ris", "phaser"):
            with Twins(kit) as twins:
                compare(playwright, Path(folder), twins.bench, 20, duration_s, rounds)
        compare(playwright, Path(folder), "sim:phaser-walk", 1, duration_s, rounds)
        flood(playwright, Path(folder), duration_s)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
