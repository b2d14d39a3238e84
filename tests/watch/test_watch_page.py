"""The page, in Chromium."""

import contextlib
import itertools
import math
import subprocess
import sys
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

import hil
from hil.watch.command import open_source
from support.mosquitto import Mosquitto, wait_until
from support.records import step, write_run
from support.watching import PHONE, Controller, opened, serving

expect.set_options(timeout=60_000)
MARKUP = '<img src=x onerror="document.title=1">&amp;'
CENTRE_OF = """([canvas, rgb]) => {
    const { data, width, height } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
    const hits = [...Array(width * height).keys()].filter(
        (at) => data[4 * at + 3] === 255 && rgb.every((part, channel) => data[4 * at + channel] === part));
    const mean = (of) => hits.reduce((sum, at) => sum + of(at), 0) / hits.length;
    return [mean((at) => at % width) / width, mean((at) => at / width) / height];
}"""
FIRST_POLICY, HIGHEST = [0, 114, 178], [253, 231, 37]


def caption(page, panel):
    return expect(page.locator(f"#{panel} .note"))


def centre_of(page, panel, rgb):
    """Where a colour lies on a panel, as shares of its width from the left and of its height from the top."""
    return page.evaluate(CENTRE_OF, [page.locator(f"#{panel} canvas").element_handle(), rgb])


def direction(azimuth_deg, elevation_deg=0):
    azimuth, elevation = math.radians(azimuth_deg), math.radians(elevation_deg)
    return [
        math.cos(azimuth) * math.cos(elevation),
        math.sin(azimuth) * math.cos(elevation),
        math.sin(elevation),
    ]


@contextlib.contextmanager
def hil_command(*arguments):
    """Yields the process, and the address that it prints."""
    with subprocess.Popen(
        [sys.executable, "-m", "hil", *arguments], stdout=subprocess.PIPE, text=True
    ) as process:
        try:
            yield process, process.stdout.readline().split()[-1]
        finally:
            process.terminate()


def test_the_demo_is_watched_paused_marked_and_stopped(browser, tmp_path):
    with (
        hil_command("demo", "--watch", "--out", tmp_path / "run") as (demo, url),
        opened(browser, url) as page,
    ):
        assert urlsplit(url).hostname == "127.0.0.1"
        caption(page, "belief").to_contain_text("gp-ucb: mean")
        caption(page, "timing").to_contain_text("of a 20 ms TTI")
        expect(page.locator("#devices")).to_have_text("arrayok")
        page.click("#pause")
        expect(page.locator("#level")).to_have_text("paused")
        page.fill("#note", MARKUP)
        page.click("#mark")
        expect(page.locator("#outcome")).to_have_text("Marked.")
        expect(page.locator("#events")).to_contain_text(MARKUP)
        page.click("#stop")
        page.click("#keep-running")
        page.click("#resume")
        expect(page.locator("#level")).to_have_text("live")
        page.click("#stop")
        page.click("#really-stop")
        expect(page.locator("#level")).to_have_text("stopped")
        run = hil.load_run(tmp_path / "run")
        rewards_db = [each["reward_db"] for each in run.iter_steps() if each["policy"] == "gp-ucb"]
        cells = page.locator("#policies tr", has_text="gp-ucb").locator("td")
        expect(cells.nth(3)).to_have_text(f"{len(rewards_db):,}")
        assert float(cells.nth(2).inner_text()) == pytest.approx(sum(rewards_db) / len(rewards_db), abs=0.051)
        assert [event["kind"] for event in run.events] == ["paused", "mark", "resumed", "stopped"]
        assert run.events[1]["note"] == MARKUP
        demo.terminate()
        demo.stdout.read()  # It ends only when the page's process has ended too.


def test_each_kind_of_arm_is_drawn_where_it_lies(browser, tmp_path):
    grid = [direction(*angles) for angles in itertools.product((-40, 0, 40), (-20, 0, 20))]
    torus = [list(phases) for phases in itertools.product((0, 2, 4), repeat=3)]
    poses = [[0, 0, math.sin(half), math.cos(half)] for half in (-0.3, 0, 0.3)] + [[0, 0.2, 0, 0.98]]
    cases = [  # The arms, the one played and believed best, its caption, and whether it is right and above.
        ({"kind": "directions", "points": [direction(a) for a in (-40, 0, 40)]}, 0, "-40.0°", True, None),
        ({"kind": "directions", "points": grid}, 2, "-40.0°, 20.0°", False, True),
        ({"kind": "phases", "points": torus}, 19, "arm 19", True, False),
        ({"kind": "orientations", "points": poses}, 2, "arm 2", True, True),
    ]
    with Mosquitto(tmp_path) as broker, serving(open_source(broker.url)) as url, opened(browser, url) as page:
        for number, (arms, arm, words, right, above) in enumerate(cases):
            size, label = len(arms["points"]), f"{MARKUP}{number}"
            with Controller(
                broker.url, tmp_path, f"r{number}", labels=[label], arms=[arms | {"size": size}]
            ) as run:
                expect(page.locator("#policies")).to_contain_text(label)
                run.send("steps", [step(label, 0, -70, arm=arm)])
                belief = {
                    "mean_db": [-60 if each == arm else -80 for each in range(size)],
                    "sd_db": [1] * size,
                }
                run.send("belief", {"trial": 0, "tti": 0, "policies": {label: belief}}, retain=True)
                caption(page, "arm-0").to_have_text(f"{label} {words}")
                caption(page, "belief").to_contain_text(f"{label}: mean")
                x, y = centre_of(page, "arm-0", FIRST_POLICY)
                assert (x > 0.5) == right
                if above is not None:
                    best_x, best_y = centre_of(page, "belief", HIGHEST)
                    assert ((y < 0.5), (best_x > 0.3), (best_y < 0.5)) == (above, right, above)
        assert page.locator("img").count() == 0


def test_silence_shows_and_disables_the_commands(browser, tmp_path, monkeypatch):
    with (
        Mosquitto(tmp_path) as broker,
        Controller(broker.url, tmp_path) as run,
        contextlib.ExitStack() as server,
        opened(browser, url := server.enter_context(serving(open_source(broker.url)))) as page,
    ):
        expect(page.locator("#refusal")).to_contain_text("commands: true")
        expect(page.locator("#commands :enabled")).to_have_count(0)
        run.status |= {"commands": True, "command_token": "t1", "devices": {MARKUP: "timeout"}}
        run.send("steps", [step("a", 7, None)])
        caption(page, "latest").to_contain_text("TTI 7: a, no-report.")
        expect(page.locator("#devices")).to_have_text(f"{MARKUP}timeout")
        page.click("#pause")
        (command,) = wait_until(run.commands)
        assert command == {"command": "pause", "run_id": "r1", "token": "t1", "id": command["id"]}

        run.send("steps", [step("a", 8, None, status="clipped", at_least_db=-10)])
        expect(page.locator("#policies")).to_contain_text("-10.0 or more")
        expect(page.locator("#origin")).to_be_hidden()

        run.beating = False
        monkeypatch.setattr("hil.watch.run_state.SILENCE_S", 0.2)
        expect(page.locator("#banner")).to_contain_text("staleNo word from the controller for")
        expect(page.locator("#devices")).to_contain_text("was timeout")
        expect(page.locator("#commands :enabled")).to_have_count(0)
        expect(page.locator("#latest canvas")).to_have_css("filter", "grayscale(1)")

        run.beating = True
        monkeypatch.undo()
        server.close()
        expect(page.locator("#banner")).to_contain_text("staleNo word from hil watch")
        with serving(open_source(broker.url), port=urlsplit(url).port):
            expect(page.locator("#stop")).to_be_enabled()


def test_a_recording_plays_on_a_phone_behind_a_secret(browser, tmp_path, monkeypatch):
    label, pattern = "long" * 30, [1, 0, 0, 0]
    steps = [
        step(label, t, -90 + t / 10, arm=[1, pattern], lat=50 + t * 1e-5, lon=8 + t * 2e-5)
        for t in range(200)
    ]
    arms = [{"kind": "indexed", "size": 2}, {"kind": "cells", "elements": 4, "levels": 2, "positions": None}]
    events = [{"kind": "fault", "time": 1, "trial": 0, "tti": 150, "device": "radio", "status": "timeout"}]
    on_twins = {"devices": {"radio": {"serial": "twin-array"}}}
    run = write_run(tmp_path / "run", [steps], arms=arms, events=events, manifest=on_twins)
    monkeypatch.setenv("HIL_WATCH_SECRET", secret := "a long enough secret")
    with (
        hil_command("watch", run.folder, "--speed", "0", "--port", "0") as (process, url),
        opened(browser, url, http_credentials={"username": "me", "password": secret}, **PHONE) as page,
    ):
        expect(page.locator("#facts")).to_contain_text("0 of 200 steps")
        expect(page.locator("#commands")).to_be_hidden()
        expect(page.locator("#origin")).to_have_text("simulated on twins")
        page.select_option("#speed", "64")
        caption(page, "track").to_have_text("Last at 50.00199, 8.00398.")
        expect(page.locator("#devices")).to_have_text("radiotimeout")
        x, y = centre_of(page, "arm-1", [31, 41, 51])
        assert x < 0.5 and y < 0.5
        assert page.evaluate("document.documentElement.scrollWidth") == PHONE["viewport"]["width"]

        page.select_option("#speed", "0.25")
        page.click("#play")
        expect(page.locator("#play")).to_have_text("Pause")
        page.click("#play")
        expect(page.locator("#play")).to_have_text("Play")
        page.fill("#seek", "101")
        caption(page, "latest").to_have_text(f"TTI 100: {label}, -80.0 dBm.")
        expect(page.locator("#devices")).to_have_text("radiook")
        process.terminate()
        assert process.wait() == 143
