"""Serial drivers on twins, and on boards that follow a script."""

import asyncio
import contextlib
import os
import select
import threading
import time
import tty

from hil.drivers import DeviceFault
from hil.sims.twins.air import Air

PATIENCE_S = 20


class EmptyWorld:
    def mount_surface(self, positions, states):
        self.positions = positions


def empty_air():
    return Air(EmptyWorld())


def build(driver, entry, mode=None, **changes):
    settings = {key: value for key, value in {**entry, **changes}.items() if key != "driver"}
    device = driver(driver.Settings.model_validate(settings))
    if mode:
        device.control(mode)
    return device


async def reconnect(device):
    give_up_s = time.monotonic() + PATIENCE_S
    while True:
        try:
            return await device.connect()
        except DeviceFault:
            if time.monotonic() > give_up_s:
                raise
            await asyncio.sleep(0.02)


def run_connected(device, scenario):
    """Run `scenario()` between `connect` and `close`."""

    async def main():
        async with contextlib.AsyncExitStack() as stack:
            stack.push_async_callback(device.close)
            await reconnect(device)
            return await scenario()

    return asyncio.run(main())


def identity_of(device):
    return run_connected(device, lambda: reconnect(device))


async def until(condition):
    give_up_s = time.monotonic() + PATIENCE_S
    while not condition():
        assert time.monotonic() < give_up_s, "the condition never came true"
        await asyncio.sleep(0.002)


async def play(device, arm, truth):
    """One TTI as the loop plays it: what `truth()` saw if the reward counts, or else None."""
    try:
        await device.apply(arm)
        seen = truth()
        await device.verify()
    except DeviceFault:
        await reconnect(device)
        return None
    return seen


@contextlib.contextmanager
def scripted_board(transcript):
    """A port that expects exactly these (heard, answer) pairs, in order. Yields its path."""
    master, slave = os.openpty()
    tty.setraw(slave)
    heard, done = bytearray(), threading.Event()

    def serve():
        steps, expected = list(transcript), b""
        while True:
            if select.select([master], [], [], 0.005)[0]:
                heard.extend(os.read(master, 4096))
            elif done.is_set():
                return
            while steps and heard.startswith(expected + steps[0][0]):
                command, answer = steps.pop(0)
                expected += command
                os.write(master, answer)

    thread = threading.Thread(target=serve, daemon=True)
    thread.start()
    try:
        yield os.ttyname(slave)
    finally:
        done.set()
        thread.join()
        os.close(master)
        os.close(slave)
    assert bytes(heard) == b"".join(command for command, _ in transcript)
