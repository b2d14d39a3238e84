"""Carries out a plan's unfinished trials, and ends in a known state whatever happens."""

import asyncio
import contextlib
import functools
import gc
import itertools
import logging
import shlex
import signal
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from hil.analysis.run import Run
from hil.bench.preparation import check_pace, prepare
from hil.campaign.executors import Cluster, Executor, LocalPool, dask_client, run_on_workers
from hil.campaign.plan import Plan, Trial
from hil.campaign.session import RunSession
from hil.campaign.trial import one_blas_thread, run_trial
from hil.errors import BadInput, HilError, describe
from hil.plugins.imports import pinned
from hil.record.schema import State
from hil.stop import run_to_end

_log = logging.getLogger("hil")
_REPORT_EVERY_S = 0.5  # Lively enough for a progress bar, and too seldom to slow the loop.
# Below this many steps, starting workers takes longer than the trials do.
_STEPS_WORTH_WORKERS = 20_000


class ProgressReporter:
    """Shows a run's progress. The command line draws a bar; Python callers get this quiet one."""

    def show(self, session: RunSession) -> None:
        """Called twice a second from another thread, and once at the end."""

    def ask(self, prompt: str) -> None:
        """Show a condition's prompt, and wait until the operator has acted on it."""
        input(f"{prompt} (then press Enter) ")

    def conclude(self, run: Run, summary: Mapping[str, Any], files: Sequence[Path]) -> None:
        """Called once the results are written."""


def run_campaign(
    session: RunSession,
    reporter: ProgressReporter,
    workers: int | None,
    scheduler: str | None,
    meanwhile: Callable[[], object],
) -> None:
    """Play the unfinished trials. If workers play them, `meanwhile` is called in a thread of this process."""
    state: State = "failed"
    stop, reason = session.stop, None
    with stop.on_signals(), pinned(session.plan.code_sha256):
        try:
            trials = session.unfinished_trials()
            with _executor(session, trials, workers, scheduler) as start, _reporting(session, reporter):
                run_to_end(stop.guard(_identify_simulated(session, trials)))
                if start:
                    run_to_end(stop.guard(_run_parallel(session, trials, start, meanwhile)))
                else:
                    with one_blas_thread():
                        _run_in_process(session, trials, reporter)
            state = "done" if session.is_open and session.all_finished else "stopped"
        except (KeyboardInterrupt, SystemExit) as error:
            if not stop.signal and isinstance(error, SystemExit):  # Or status 0 would pass an unfinished run.
                reason = f"a policy or driver ended the program: {describe(error)}"
                raise BadInput(reason) from error
            if not stop.signal:
                raise
            state = "stopped"
        except Exception as error:
            reason = str(error) if isinstance(error, HilError) else describe(error)
            raise
        finally:
            if state == "stopped":
                reason = signal.Signals(stop.signal).name if stop.signal else "command"
            report = session.close(state, reason)
            if session.is_open and state != "done":
                _log.warning(
                    "%s of %s steps are recorded. To carry on: hil resume %s",
                    f"{session.progress.steps:,}",
                    f"{session.plan.steps:,}",
                    shlex.quote(str(session.layout.folder)),
                )
            if report and report.unpublished:
                _log.warning(
                    "%s steps did not reach the MQTT broker (%s). All steps are on disk.",
                    f"{report.unpublished:,}",
                    report.error or "it was too slow",
                )


def _run_in_process(session: RunSession, trials: list[Trial], reporter: ProgressReporter) -> None:
    stop, events_file = session.stop, session.layout.events_file
    asked, warned = None, False

    async def play(condition: int, trials: list[Trial]) -> None:
        nonlocal warned
        bench = session.plan.conditions[condition].bench
        async with bench.connected():
            session.connected(condition)
            reported = bench.remote and bench.remote.measures  # Its pace is learned as the run goes.
            async with session.receiving_reports(bench):
                await prepare(bench, events_file, condition)
                if not (bench.simulated or reported) and (tti_ms := session.plan.tti_ms(bench)):
                    warned |= await check_pace(bench, tti_ms, events_file, condition, quiet=warned)
                with _start_up_objects_frozen():
                    for trial in trials:
                        await run_trial(session.plan, trial, session.layout, session.control)
                        session.finished(trial)

    if not trials:  # Killed after its last step: only the closing is left.
        session.open()
    for condition, group in itertools.groupby(trials, lambda trial: trial.condition):
        prompt = session.plan.conditions[condition].prompt
        if stop.requested:
            return
        if prompt and prompt != asked:
            try:
                stop.wait_for(functools.partial(reporter.ask, asked := prompt))
            except EOFError:
                raise BadInput(f"nobody answered the prompt '{prompt}': standard input is closed") from None
        run_to_end(stop.guard(play(condition, list(group))))


async def _identify_simulated(session: RunSession, trials: list[Trial]) -> None:
    """All at once, so that a changed trace is refused before any step and the manifest is written once."""
    for condition in dict.fromkeys(trial.condition for trial in trials):
        if (bench := session.plan.conditions[condition].bench).simulated:
            async with bench.connected():
                session.identify(condition)


async def _run_parallel(
    session: RunSession, trials: list[Trial], start: Callable[[], Executor], meanwhile: Callable[[], object]
) -> None:
    session.connected(trials[0].condition)
    asyncio.get_running_loop().run_in_executor(None, meanwhile)
    await run_on_workers(start, trials, session.plan, session.layout, session.progress, session.finished)


@contextlib.contextmanager
def _start_up_objects_frozen() -> Iterator[None]:
    """A full garbage collection would walk every imported library, and stall a TTI for tens of milliseconds.

    Not for each trial: what the last one left would then never be collected.
    """
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()


@contextlib.contextmanager
def _executor(
    session: RunSession, trials: list[Trial], workers: int | None, scheduler: str | None
) -> Iterator[Callable[[], Executor] | None]:
    """How to start workers, or None if the trials run in this process."""
    plan = session.plan
    if not _can_use_workers(plan) and (scheduler or (workers or 1) > 1):
        raise BadInput(
            "--workers and --scheduler are for simulated trials on the virtual clock, "
            "with no prompts and no 'commands'"
        )
    if scheduler and trials:
        with dask_client(scheduler) as client:
            yield functools.partial(Cluster, plan, session.layout, client)
        return
    if (
        workers is None
        and _can_use_workers(plan)
        and len(trials) * plan.steps_per_trial >= _STEPS_WORTH_WORKERS
    ):
        import loky

        workers = loky.cpu_count()
    workers = min(workers or 1, len(trials))
    yield functools.partial(LocalPool, plan, session.layout, workers) if workers > 1 else None


def _can_use_workers(plan: Plan) -> bool:
    attended = plan.design.commands or any(condition.prompt for condition in plan.conditions)
    return plan.design.clock == "virtual" and not attended


@contextlib.contextmanager
def _reporting(session: RunSession, reporter: ProgressReporter) -> Iterator[None]:
    ended = threading.Event()

    def report() -> None:
        while not ended.wait(_REPORT_EVERY_S):
            session.publish_status()
            reporter.show(session)

    thread = threading.Thread(target=report, name="progress", daemon=True)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()
        reporter.show(session)
