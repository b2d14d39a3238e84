"""Where simulated trials run: on this machine's cores or on a Dask cluster, with identical results."""

import asyncio
import concurrent.futures
import contextlib
import itertools
import logging
import os
import pickle
import signal
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, Protocol

import threadpoolctl

from hil.campaign.plan import Plan, Trial
from hil.campaign.trial import run_trial
from hil.engine.ledger import Progress
from hil.engine.stop import Stop
from hil.errors import BadInput, DeviceFailed, HilError, describe
from hil.files.plugins import user_modules
from hil.record.layout import Layout
from hil.record.run import LineCounter
from hil.record.writer import Lines, drop_torn_line, replace_file

_ORPHAN_POLL_S = 0.05
_SCHEDULER_TIMEOUT_S = 10
_PROGRESS_POLL_S = 0.5
# Each worker thread keeps its own copy of the plan: devices hold state, and spaces cache their kernels.
_worker = threading.local()


def one_blas_thread() -> contextlib.AbstractContextManager[object]:
    """Threads would fight the other workers for cores, and round sums differently from one machine to the next."""
    limit: contextlib.AbstractContextManager[object] = threadpoolctl.threadpool_limits(1, user_api="blas")
    return limit


class Executor(Protocol):
    @property
    def width(self) -> int:
        """How many trials can run at once."""

    def submit(self, trial: Trial) -> concurrent.futures.Future[Any]: ...

    def collect(self, trial: Trial, result: Any) -> None:
        """Put what a finished trial sent back into the run's folder."""

    def close(self) -> None:
        """Stop at once. What is on disk stays sound."""


async def spread(
    start: Callable[[], Executor],
    trials: Iterable[Trial],
    plan: Plan,
    layout: Layout,
    progress: Progress,
    finished: Callable[[Trial], None],
) -> None:
    waiting = iter(trials)
    running: dict[asyncio.Future[Any], Trial] = {}
    counters: dict[Trial, LineCounter] = {}
    counted: dict[Trial, int] = {}

    def count(trial: Trial, steps: int) -> None:
        progress.steps += steps - counted[trial]
        counted[trial] = steps

    with contextlib.closing(start()) as executor:
        try:
            while True:
                # A trial in hand for each worker, so that none idles, and no more, so that memory is bounded.
                for trial in itertools.islice(waiting, max(0, 2 * executor.width - len(running))):
                    counters[trial] = LineCounter(layout.steps_file(trial.index, plan.design.keep))
                    counted[trial] = counters[trial].count()
                    running[asyncio.wrap_future(executor.submit(trial))] = trial
                if not running:
                    return
                done, _ = await asyncio.wait(running, timeout=_PROGRESS_POLL_S, return_when="FIRST_COMPLETED")
                for future in done:
                    trial = running.pop(future)
                    executor.collect(trial, _result(future, trial))
                    count(trial, plan.steps_per_trial)
                    del counters[trial], counted[trial]
                    finished(trial)
                for trial in () if done else counters:
                    count(trial, counters[trial].count())
        finally:
            for future in running:
                if not future.cancel():
                    future.exception()  # One failure is reported; asyncio would log the rest.


def _result(future: asyncio.Future[Any], trial: Trial) -> Any:
    try:
        return future.result()
    except HilError:
        raise
    except (Exception, asyncio.CancelledError) as error:
        raise DeviceFailed(f"the worker of trial {trial.number} was lost: {describe(error)}") from None


class LocalPool:
    """Worker processes that write their own steps, and die with the controller."""

    def __init__(self, plan: Plan, layout: Layout, workers: int) -> None:
        import loky  # Unlike multiprocessing it needs no main guard in users' scripts, and works in notebooks.

        self.width = workers
        self._folder = layout.folder.absolute()
        self._pool = loky.ProcessPoolExecutor(
            workers, initializer=_start_local, initargs=(os.getpid(), _pack(plan))
        )

    def submit(self, trial: Trial) -> concurrent.futures.Future[Any]:
        future: concurrent.futures.Future[Any] = self._pool.submit(_play, trial, self._folder)
        return future

    def collect(self, trial: Trial, result: Any) -> None:
        """The worker has written it all."""

    def close(self) -> None:
        self._pool.shutdown(kill_workers=True)


class Cluster:
    """Dask workers that share no disk with us. The scheduler runs a lost worker's trial again."""

    def __init__(self, plan: Plan, layout: Layout, client: Any) -> None:
        self._client, self._plan, self._layout = client, plan, layout
        # A task rather than scattered data, so that it too outlives the worker that holds it.
        self._packed = client.submit(bytes, _pack(plan))
        self._executor = client.get_executor(pure=False)

    @property
    def width(self) -> int:
        return max(1, sum(self._client.nthreads().values()))

    def submit(self, trial: Trial) -> concurrent.futures.Future[Any]:
        future: concurrent.futures.Future[Any] = self._executor.submit(_play_remotely, self._packed, trial)
        return future

    def collect(self, trial: Trial, result: tuple[bytes, bytes]) -> None:
        content, events = result
        with Lines(self._layout.events_file) as lines:
            lines.write_raw(events)
        steps_file = self._layout.steps_file(trial.index, self._plan.design.keep)
        if self._plan.design.keep == "curves":
            replace_file(self._layout.curves_file(trial.index), content)
            steps_file.unlink(missing_ok=True)
            return
        drop_torn_line(steps_file)
        with Lines(
            steps_file
        ) as lines:  # Steps from before a resume are the same ones, and are never rewritten.
            lines.write_raw(content.split(b"\n", LineCounter(steps_file).count())[-1])

    def close(self) -> None:
        self._executor.shutdown(wait=False)


@contextlib.contextmanager
def dask_client(address: str) -> Iterator[Any]:
    try:
        import distributed
    except ImportError:
        raise BadInput(
            "--scheduler needs Dask. In the project's folder, run: pip install '.[cluster]'"
        ) from None
    try:
        client = distributed.Client(address, timeout=_SCHEDULER_TIMEOUT_S, set_as_default=False)
    except ValueError as error:
        raise BadInput(f"--scheduler {address}: {error}") from None
    except OSError as error:
        raise DeviceFailed(f"no Dask scheduler answers at {address}: {error}") from None
    with contextlib.closing(client):
        if not client.nthreads():
            logging.getLogger("hil").warning("the Dask cluster has no workers yet, so the run waits for one")
        yield client


def _pack(plan: Plan) -> bytes:
    """The plan with its loaded traces and users' classes inside, so that a worker needs none of their files."""
    import cloudpickle

    for module in user_modules():
        cloudpickle.register_pickle_by_value(module)
    try:
        return bytes(cloudpickle.dumps(plan))
    except Exception as error:
        raise BadInput(f"this experiment cannot be sent to workers ({error}); use --workers 1") from None


def _start_local(controller_pid: int, packed: bytes) -> None:
    def die_with_controller() -> None:
        while os.getppid() == controller_pid:
            time.sleep(_ORPHAN_POLL_S)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the whole group; the controller decides.
    threading.Thread(target=die_with_controller, daemon=True).start()
    _worker.plan = pickle.loads(packed)


def _play(trial: Trial, folder: Path) -> None:
    async def play(plan: Plan) -> None:
        async with plan.conditions[trial.condition].bench.connected():
            await run_trial(plan, trial, Layout(folder), Stop(), Progress())

    with one_blas_thread():
        asyncio.run(play(_worker.plan))


def _play_remotely(packed: bytes, trial: Trial) -> tuple[bytes, bytes]:
    if getattr(_worker, "packed", None) != packed:
        _worker.packed, _worker.plan = packed, pickle.loads(packed)
    keep = _worker.plan.design.keep
    with tempfile.TemporaryDirectory() as folder:
        layout = Layout(Path(folder))
        (layout.folder / keep).mkdir()
        layout.events_file.touch()
        _play(trial, layout.folder)
        kept = layout.curves_file(trial.index) if keep == "curves" else layout.steps_file(trial.index)
        return kept.read_bytes(), layout.events_file.read_bytes()
