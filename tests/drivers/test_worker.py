import asyncio
import contextlib
import threading

import pytest

from hil.drivers import DeviceFault, Worker


@contextlib.contextmanager
def working():
    worker = Worker("the board")
    try:
        yield worker
    finally:
        worker.stop()


def test_a_held_up_event_loop_does_not_blame_the_device():
    async def main():
        answered = threading.Event()
        calls = [asyncio.create_task(worker.call(job, 0.01)) for job in (lambda: 7, answered.set)]
        await asyncio.sleep(0)
        assert answered.wait(20)
        threading.Event().wait(0.02)  # As a slow import would, past the deadline.
        return (await asyncio.gather(*calls, return_exceptions=True))[0]

    with working() as worker:
        assert asyncio.run(main()) == 7


def test_a_call_that_was_given_up_is_never_made():
    async def main():
        for job in (release.wait, lambda: made.append("late")):
            with pytest.raises(DeviceFault, match=r"the board gave no answer within 0\.01 s"):
                await worker.call(job, 0.01)
        release.set()
        return await worker.call(lambda: list(made), 20)

    release, made = threading.Event(), []
    with working() as worker:
        assert asyncio.run(main()) == []
