"""What an open page costs the loop, how soon it shows a step, and how it bears a flood of steps.

The controller, `hil watch` and headless Chromium are separate processes on this machine. Within one run,
`hil watch` is frozen and thawed in shuffled pairs of quarter seconds, so that the machine's drift cancels.
While it is frozen the page gets no frames and idles. The broker still sends to it, and it works those
messages off when thawed: the broker's share is left out, and that of `hil watch` is counted twice.

A step's time is its select, apply, measure and update. The loop thread's processor time, from Linux's
scheduler, also covers recording and pacing. A step's delay runs from its end to the first painted frame
that shows it or a later one.

    python benchmarks/watch_speed.py [PAIRS A BENCH]
"""

import contextlib
import json
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
from playwright.sync_api import sync_playwright
from scipy import stats

import hil
from hil.config.mqtt import MqttSettings
from hil.mqtt.publisher_handle import PublisherHandle
from hil.record.schema import TIMING_FIELDS
from hil.twins import Twins

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.fakes import HIL
from support.mosquitto import free_port

TARGET_PERCENT = 5
BLOCK_S = 0.25
LAST_FRAME_S = 0.04  # For the browser to finish painting.
STEADY_S = 2.0
WARM_UP_S = 1.0
FLOOD_S = 3.0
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


@contextlib.contextmanager
def controller(folder, port, bench, tti_ms):
    """Yields the process of a run that lasts until the block ends."""
    experiment = {"bench": bench, "policies": [{"name": "gp-ucb", "window": 25}], "clock": "wall"}
    file = folder / "experiment.yaml"
    file.write_text(json.dumps(experiment | {"mqtt": {"port": port}, "tti_ms": tti_ms, "ttis": 10**6}))
    shutil.rmtree(folder / "run", ignore_errors=True)
    command = [*HIL, "run", file, "--out", folder / "run", "--no-report"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            yield process
        finally:
            process.terminate()


def main_thread_cpu_us(process):
    return int(Path(f"/proc/{process.pid}/schedstat").read_text().split()[0]) / 1e3


def take_turns(server, loop, pairs):
    """By pair, frozen and then thawed: when the block began and ended, and the loop's processor time in it."""
    blocks, shuffle = np.empty((pairs, 2, 3)), np.random.default_rng().permutation
    try:
        for pair in blocks:
            for thawed in shuffle(2):
                if thawed:
                    server.resume()
                else:
                    server.suspend()
                    time.sleep(LAST_FRAME_S)
                began_s, cpu_us = time.time(), main_thread_cpu_us(loop)
                time.sleep(BLOCK_S)
                pair[thawed] = began_s, time.time(), main_thread_cpu_us(loop) - cpu_us
    finally:
        server.resume()
    return blocks


def tell_added(name, values_us):
    """From each pair's value alone and watched, with the 95% interval of the paired differences."""
    alone, watched = values_us.T
    added = 100 * (watched - alone) / alone.mean()
    low, high = stats.ttest_1samp(added, 0).confidence_interval()
    verdict = "met" if high < TARGET_PERCENT else "missed" if low > TARGET_PERCENT else "undecided"
    print(
        f"  {name + ':':<22}{alone.mean():.0f} us alone, {watched.mean():.0f} us watched; "
        f"{added.mean():+.1f}% ({low:+.1f} to {high:+.1f}); under {TARGET_PERCENT}%: {verdict}"
    )


def compare(playwright, folder, bench, tti_ms, pairs):
    with (
        controller(folder, port := free_port(), bench, tti_ms) as loop,
        watching(playwright, port) as (page, server),
    ):
        page.wait_for_function("() => shown.length > 10")
        steady_s = time.time()
        time.sleep(STEADY_S + 0.5)  # The last of these steps have yet to be shown.
        shown_ttis, shown_s = np.array(page.evaluate("shown")).T
        blocks = take_turns(server, loop, pairs)
    steps = hil.load_run(folder / "run").steps
    began_s, spent_us = steps["time"].to_numpy(), steps.select(TIMING_FIELDS).sum_horizontal().to_numpy()
    bounds = np.searchsorted(began_s, blocks[..., :2])

    print(f"{bench if isinstance(bench, str) else bench['control']}, TTI {tti_ms} ms, {pairs} pairs")
    for average in (np.mean, np.median):
        by_block = [[average(spent_us[first:end]) for first, end in pair] for pair in bounds]
        tell_added(f"{average.__name__} step", np.array(by_block))
    tell_added("loop thread's CPU", blocks[..., 2] / np.diff(bounds)[..., 0])

    steady = slice(*np.searchsorted(began_s, [steady_s, steady_s + STEADY_S]))
    painted_s = np.append(shown_s, np.inf)[np.searchsorted(shown_ttis, steps["tti"].to_numpy()[steady])]
    delays_ms = 1e3 * (painted_s - began_s[steady]) - spent_us[steady] / 1e3
    median, longest = np.percentile(delays_ms, [50, 100], method="higher")
    print(f"  shown after: median {median:.0f} ms, longest {longest:.0f} ms (target 250 ms)", flush=True)


def flood(playwright, folder):
    """No one trial is this fast, so the steps are made up, and go through the real publisher and broker."""
    (folder / "steps").mkdir()
    line = b'{"trial":0,"policy":"a","tti":%d,"time":0.0,"arm":3,"reward_db":-70.%d,"status":"ok"}\n'
    with (
        watching(playwright, port := free_port()) as (page, server),
        contextlib.closing(PublisherHandle(MqttSettings(port=port), "flood", "flood", folder)) as link,
        (folder / "steps/000000.jsonl").open("wb", buffering=0) as file,
    ):
        link.start()
        page.wait_for_selector("#facts:has-text('flood')")
        began_s, written, samples = time.monotonic(), 0, []
        for until_s in (WARM_UP_S, WARM_UP_S + FLOOD_S):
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


def main(pairs=40):
    with sync_playwright() as playwright, tempfile.TemporaryDirectory() as folder:
        for kit in ("ris", "phaser"):
            with Twins(kit) as twins:
                compare(playwright, Path(folder), twins.bench, 20, pairs)
        compare(playwright, Path(folder), "sim:phaser-walk", 1, pairs)
        flood(playwright, Path(folder))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
