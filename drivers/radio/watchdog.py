"""A small process that mutes the transmitter when its controller dies without doing so.

It waits on a pipe that the operating system closes with the controller, and holds the radio's
watchdog lock until it has muted, so that no new controller starts meanwhile.
"""

import asyncio
import contextlib
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Sequence

from hil.drivers.errors import DeviceFault, DeviceUnusable
from hil.drivers.locks import DeviceLock
from hil.drivers.radio.libiio import load_libiio
from hil.drivers.radio.link import Link
from hil.drivers.radio.muting import make_safe
from hil.drivers.worker import Worker

ROLE = "controller's watchdog"
START_TIMEOUT_S = 30.0
HANDOVER_S = 5.0  # How long a new controller waits for the last one's watchdog.
PATIENCE_S = 30.0  # How long a watchdog keeps trying a radio that does not answer.
RETRY_S = 0.1


async def wait_for_other_watchdog(address: str) -> None:
    lock = DeviceLock(address, ROLE)
    for _ in range(round(HANDOVER_S / RETRY_S)):
        with contextlib.suppress(DeviceUnusable):
            lock.acquire()
            break
        await asyncio.sleep(RETRY_S)
    lock.acquire()
    lock.release()


class Watchdog:
    """The controller's end. `addresses` are the Pluto's and, on a Phaser, then the Pi's."""

    def __init__(self, addresses: Sequence[str], timeout_s: float) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, str(timeout_s), *addresses],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            start_new_session=True,  # Out of reach of the terminal's signals, and of a kill of our group.
        )
        self._ready = False

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    async def wait_until_ready(self) -> None:
        if self._ready:
            return
        assert self._process.stdout
        worker = Worker("the watchdog")
        try:
            self._ready = bool(await worker.call(self._process.stdout.readline, START_TIMEOUT_S))
        finally:
            worker.stop()
        if not self._ready:
            raise DeviceUnusable(
                f"the watchdog ({sys.executable} -m {__name__}) did not start, so nothing is sent"
            )

    def dismiss(self, muted: bool) -> None:
        """Unless the radio is known to be muted, the watchdog sets about it."""
        assert self._process.stdin
        assert self._process.stdout
        if muted:
            self._process.kill()
        self._process.stdin.close()
        self._process.stdout.close()
        threading.Thread(target=self._process.wait, daemon=True).start()


async def _mute(links: Sequence[Link]) -> None:
    give_up_s = time.monotonic() + PATIENCE_S
    while time.monotonic() < give_up_s:
        with contextlib.suppress(DeviceFault, DeviceUnusable):
            return await make_safe(links, attempts=1)
        await asyncio.sleep(RETRY_S)
    return None


def _watch(timeout_s: str, *addresses: str) -> None:
    for name in ("SIGINT", "SIGTERM", "SIGHUP"):  # A service manager sends these to the whole family.
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), signal.SIG_IGN)
    load_libiio()
    lock = DeviceLock(addresses[0], ROLE)
    lock.acquire()
    print("ready", flush=True)
    sys.stdin.buffer.read()
    asyncio.run(_mute([Link(address, float(timeout_s)) for address in addresses]))


if __name__ == "__main__":
    _watch(*sys.argv[1:])
