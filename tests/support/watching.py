"""The live page, served in this process, and a real browser to open it."""

import contextlib
import json
import socket
import threading

from playwright.sync_api import sync_playwright

from hil.stop import Stop, run_to_end
from hil.watch.access import AccessControl
from hil.watch.server import PageServer
from support import require_program
from support.mosquitto import Subscriber
from support.records import write_run

DESKTOP = {"viewport": {"width": 1280, "height": 900}}
PHONE = {"viewport": {"width": 360, "height": 740}, "is_mobile": True, "has_touch": True}


@contextlib.contextmanager
def serving(source, secret=None, port=0):
    """Yields the page's address."""
    stop = Stop()
    with socket.create_server(("127.0.0.1", port)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/"
        work = stop.guard(PageServer(source, AccessControl("127.0.0.1", secret)).run(listener))
        thread = threading.Thread(target=run_to_end, args=[work])
        thread.start()
        try:
            yield url
        finally:
            stop.request()
            thread.join()


@contextlib.contextmanager
def chromium():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=require_program("chromium"), args=["--disable-gpu", "--disable-quic"]
        )
        try:
            yield browser
        finally:
            browser.close()


@contextlib.contextmanager
def opened(browser, url, **context):
    """A page that must raise no error, and ask no other address for anything."""
    errors, requests = [], []
    with browser.new_context(**DESKTOP | context) as window:
        page = window.new_page()
        page.set_default_timeout(60_000)
        page.on("pageerror", lambda error: errors.append(error.stack))
        page.on("request", lambda request: requests.append(request.url))
        page.goto(url)
        try:
            yield page
        finally:
            assert not errors
    assert all(request.startswith(url) for request in requests)


class Controller:
    """Stands in for a run on a broker. It is plain paho, and keeps sending its status as a real one does."""

    def __init__(self, url, folder, run_id="r1", bench="lab", labels=("a", "b"), arms=None, **status):
        self.run_id, self.beating = run_id, True
        self.status = {"state": "running", "run_id": run_id, "devices": {"radio": "ok"}} | status
        run = write_run(folder / bench / run_id, [], labels=labels, arms=arms, manifest={"state": "running"})
        self._retained = {"manifest": run.manifest, "arms": run.arms()}
        self._root, self._peer = f"hil/{bench}", Subscriber(url, f"hil/{bench}/command", persistent=False)
        self._ended, self._heart = threading.Event(), threading.Thread(target=self._beat)

    def send(self, leaf, content, retain=False):
        topic = f"{self._root}/status" if leaf == "status" else f"{self._root}/runs/{self.run_id}/{leaf}"
        self._peer.client.publish(
            topic, content if type(content) is bytes else json.dumps(content), 0, retain
        )

    def commands(self):
        return self._peer.payloads("command")

    def _beat(self):
        while not self._ended.wait(0.1):
            if self.beating:
                self.send("status", self.status, retain=True)

    def __enter__(self):
        self._peer.__enter__()
        for leaf, content in self._retained.items():
            self.send(leaf, content, retain=True)
        self._peer.client.publish(f"{self._root}/status", json.dumps(self.status), 1, True).wait_for_publish(
            60
        )
        self._heart.start()
        return self

    def __exit__(self, *_):
        self._ended.set()
        self._heart.join()
        self._peer.__exit__()
