"""Where simulated trials run: on this machine's cores or on a Dask cluster, with identical results."""

import asyncio
import concurrent.futures
import contextlib
import itertools
import logging
import multiprocessing.resource_tracker
import os
import pickle
import signal
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Protocol

import orjson

from hil.campaign import worker
from hil.campaign.plan import Plan, Trial
from hil.campaign.trial import earlier_events, not_reproducible
from hil.engine.run_control import Progress
from hil.errors import BadInput, DeviceFailed, HilError
from hil.plugins.code_hashes import module_names
from hil.plugins.loading import user_modules
from hil.record.layout import RunLayout
from hil.record.reader import LineCounter, reading
from hil.record.writer import JsonLinesWriter, drop_torn_line, replace_file
from hil.stop import STOP_SIGNALS

_SCHEDULER_TIMEOUT_S = 10  # A wrong address is then reported soon.
_PROGRESS_POLL_S = 0.5  # As often as progress is shown.
_WORKER_ENVIRONMENT = {
    "PYTHONSAFEPATH": "1",  # loky runs `python -m`, so a `random.py` in the working folder would be imported.
    "OPENBLAS_NUM_THREADS": "1",  # Or each worker would start a thread for every core, and never use them.
}


class Executor(Protocol):
    """Workers that play whole trials."""

    @property
    def width(self) -> int:
        """How many trials can run at once."""

    def submit(self, trial: Trial) -> concurrent.futures.Future[Any]:
        """Start a trial, or queue it."""

    def collect(self, trial: Trial, result: Any) -> None:
        """Put what a finished trial sent back into the run's folder."""

    def close(self) -> None:
        """Stop at once. What is on disk stays sound."""


async def run_on_workers(
    start: Callable[[], Executor],
    trials: Iterable[Trial],
    plan: Plan,
    layout: RunLayout,
    progress: Progress,
    finished: Callable[[Trial], None],
) -> None:
    """Play the trials on the executor that `start` returns, and count their steps in `progress`."""
    waiting = iter(trials)
    running: dict[asyncio.Future[Any], Trial] = {}
    counters: dict[Trial, LineCounter] = {}
    counted: dict[Trial, int] = {}

    def count_running() -> None:
        for trial, counter in counters.items():
            before, counted[trial] = counted[trial], counter.count()
            progress.steps += counted[trial] - before

    try:
        with _as_device_failure(), contextlib.closing(start()) as executor:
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
                    if future.cancelled():
                        raise DeviceFailed("the Dask scheduler was lost or restarted, or cancelled a trial")
                    executor.collect(trial, future.result())
                    progress.steps += plan.steps_per_trial - counted.pop(trial)
                    del counters[trial]
                    finished(trial)
                if not done:
                    count_running()
    finally:
        for future in running:
            if not (future.cancel() or future.cancelled()):
                future.exception()  # One failure is reported; asyncio would log the rest.
        count_running()


@contextlib.contextmanager
def _as_device_failure() -> Iterator[None]:
    """Both libraries report a lost process from any call, and under many types."""
    try:
        yield
    except HilError:
        raise
    except Exception as error:
        raise DeviceFailed(f"the workers failed: {type(error).__name__}: {error}") from error


@contextlib.contextmanager
def _signals_held() -> Iterator[None]:
    """Processes started inside inherit the mask. Ctrl-C reaches the whole group, and the controller decides."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


class LocalPool(Executor):
    """Worker processes that write their own steps, and die with the controller."""

    width = 1

    def __init__(self, plan: Plan, layout: RunLayout, workers: int) -> None:
        import loky  # Unlike multiprocessing it needs no main guard in users' scripts, and works in notebooks.

        self.width, self._folder = workers, layout.folder.absolute()
        arguments = os.getpid(), _pack(plan)
        with _signals_held():
            self._pool: concurrent.futures.Executor = loky.ProcessPoolExecutor(
                workers, initializer=worker.start_local, initargs=arguments, env=_WORKER_ENVIRONMENT
            )
            multiprocessing.resource_tracker.ensure_running()  # Its start lifts the mask, so not in `submit`.

    def submit(self, trial: Trial) -> concurrent.futures.Future[Any]:
        with _signals_held():
            return self._pool.submit(worker.play_local, trial.index, self._folder)

    def collect(self, trial: Trial, result: Any) -> None:
        """The worker has written it all."""

    def close(self) -> None:
        self._pool.shutdown(kill_workers=True)  # type: ignore[call-arg]


class Cluster(Executor):
    """Dask workers that share no disk with us. The scheduler runs a lost worker's trial again."""

    def __init__(self, plan: Plan, layout: RunLayout, client: Any) -> None:
        self._client, self._plan, self._layout = client, plan, layout
        # A task rather than scattered data, so that it too outlives the worker that holds it.
        self._packed = client.submit(bytes, _pack(plan))
        self._release = worker.release()
        self._executor: concurrent.futures.Executor = client.get_executor(pure=False)

    @property
    def width(self) -> int:
        return max(1, sum(self._client.nthreads().values()))

    def submit(self, trial: Trial) -> concurrent.futures.Future[Any]:
        return self._executor.submit(worker.play_remote, self._packed, self._release, trial.index)

    def collect(self, trial: Trial, result: tuple[bytes, bytes]) -> None:
        """A worker plays each trial from its start, so after a resume some of this is on record already."""
        content, events = result
        layout, keep = self._layout, self._plan.design.keep
        steps_file, recorded = layout.steps_file(trial.index, keep), b""
        if keep == "steps" and steps_file.exists():
            drop_torn_line(steps_file)
            with reading(steps_file):
                recorded = steps_file.read_bytes()
        if not content.startswith(recorded):
            raise not_reproducible(steps_file, "on the cluster a policy does not repeat the recorded steps")
        known = [event | {"time": None} for event in earlier_events(self._plan, trial, layout)]
        with JsonLinesWriter(layout.events_file) as lines:
            for event in map(orjson.loads, events.splitlines()):
                if event | {"time": None} not in known:
                    lines.write(event)
        if keep == "curves":
            replace_file(layout.curves_file(trial.index), content)
            steps_file.unlink(missing_ok=True)
        else:
            with JsonLinesWriter(steps_file) as lines:
                lines.write_raw(content[len(recorded) :])

    def close(self) -> None:
        _disconnect(self._client)  # The scheduler then drops its tasks.


@contextlib.contextmanager
def dask_client(address: str) -> Iterator[Any]:
    """A client of the Dask scheduler at `address`, closed when the block ends."""
    try:
        import distributed
    except ImportError:
        raise BadInput(
            "--scheduler needs Dask. In the project's folder, run: pip install '.[cluster]'"
        ) from None
    try:
        client = distributed.Client(address, timeout=_SCHEDULER_TIMEOUT_S, set_as_default=False)
    except OSError as error:
        raise DeviceFailed(f"no Dask scheduler answers at {address}: {error}") from None
    except Exception as error:  # A bad address, TLS with no certificates, or a release that Dask refuses.
        raise BadInput(f"--scheduler {address}: {error}") from None
    try:
        with _as_device_failure():
            idle = not client.nthreads()
        if idle:
            logging.getLogger("hil").warning("the Dask cluster has no workers yet, so the run waits for one")
        yield client
    finally:
        _disconnect(client)


def _disconnect(client: Any) -> None:
    """Quietly: a client that is closed while it looks for a lost scheduler logs a traceback."""
    log = logging.getLogger("distributed.client")
    before, log.disabled = log.disabled, True
    try:
        client.close()
    finally:
        log.disabled = before


def _pack(plan: Plan) -> bytes:
    """The plan with its loaded traces and users' classes inside, so that a worker needs none of their files."""
    import cloudpickle

    for module in user_modules():
        cloudpickle.register_pickle_by_value(module)
    by_name = {
        module_names[file]: sha256 for file, sha256 in plan.code_sha256.items() if file in module_names
    }
    try:
        return pickle.dumps((by_name, cloudpickle.dumps(plan)))
    except Exception as error:
        raise BadInput(f"this experiment cannot be sent to workers ({error}); use --workers 1") from None
