"""Fixtures for users' own tests. Pytest loads this file in every project, so each fixture imports on use."""

import asyncio
import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from hil.analysis.run import Run
    from hil.twins import Twins


@pytest.fixture
def hil_run(tmp_path_factory: pytest.TempPathFactory) -> Callable[..., "Run"]:
    """Run an experiment given as keywords: by default on the in-process simulator, with no MQTT or report."""
    import hil

    def run(**experiment: Any) -> "Run":
        defaults = {"bench": "sim:phaser-walk", "mqtt": False}
        return hil.run(defaults | experiment, tmp_path_factory.mktemp("hil-run"), report=False)

    return run


@pytest.fixture
def hil_twins() -> Iterator[Callable[..., "Twins"]]:
    """Start twins for a bench or a template, as `hil.twins.Twins` does. They stop when the test ends."""
    from hil.twins import Twins

    with contextlib.ExitStack() as serving:
        yield lambda *bench, **options: serving.enter_context(Twins(*bench, **options))


@pytest.fixture
def hil_broker() -> Iterator[str]:
    """The URL of an MQTT broker on loopback."""
    from hil.mqtt.broker import embedded_broker

    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        serving, ended = contextlib.AsyncExitStack(), asyncio.Event()
        broker = runner.run(serving.enter_async_context(embedded_broker()))
        thread = threading.Thread(target=runner.run, args=(ended.wait(),))
        thread.start()
        yield broker.url
        runner.get_loop().call_soon_threadsafe(ended.set)
        thread.join()
        runner.run(serving.aclose())
