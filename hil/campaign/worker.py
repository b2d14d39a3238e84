"""What a worker process does, on this machine or on a cluster.

Imports wait until the first trial: loky starts the next worker only once this module has loaded in the last.
"""

import gc
import os
import pickle
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import TYPE_CHECKING

from hil.errors import BadInput, describe
from hil.plugins.imports import pinned
from hil.record.layout import RunLayout

if TYPE_CHECKING:
    from hil.campaign.plan import Plan

_ORPHAN_POLL_S = 0.05  # A worker must stop writing before anyone can resume the run.
# Each thread keeps its own copy of the plan: devices hold state, and spaces cache their kernels.
_per_thread = threading.local()


def release() -> str:
    """What must be alike for a pickled plan to mean the same on two machines."""
    from importlib.metadata import version

    return f"hil {version('hil-testbed')} on Python {sys.version_info.major}.{sys.version_info.minor}"


def start_local(controller_pid: int, packed: bytes) -> None:
    """Set up a worker on this machine, with the pickled plan."""

    def die_with_controller() -> None:
        while os.getppid() == controller_pid:
            time.sleep(_ORPHAN_POLL_S)
        os._exit(1)

    threading.Thread(target=die_with_controller, daemon=True).start()
    _per_thread.packed, _per_thread.plan = packed, None


def play_local(index: int, folder: Path) -> None:
    """Play one trial straight into the run's folder."""
    if _per_thread.plan is None:
        _per_thread.plan = _unpack(_per_thread.packed)
        gc.freeze()  # Without psutil, loky makes a full collection every second.
    _play(_per_thread.plan, index, folder)


def play_remote(packed: bytes, controller_release: str, index: int) -> tuple[bytes, bytes]:
    """Returns the trial's steps or curves, and its events."""
    if getattr(_per_thread, "packed", None) != packed:
        if release() != controller_release:
            raise BadInput(f"a Dask worker has {release()}, and this machine has {controller_release}")
        _per_thread.packed, _per_thread.plan = packed, _unpack(packed)
    keep = _per_thread.plan.design.keep
    with tempfile.TemporaryDirectory() as folder:
        layout = RunLayout(Path(folder))
        (layout.folder / keep).mkdir()
        layout.events_file.touch()
        _play(_per_thread.plan, index, layout.folder)
        kept = layout.curves_file(index) if keep == "curves" else layout.steps_file(index)
        return kept.read_bytes(), layout.events_file.read_bytes()


def _unpack(packed: bytes) -> "Plan":
    from hil.campaign.trial import one_blas_thread
    from hil.engine.policy_runner import PolicyRunner

    by_name, pickled_plan = pickle.loads(packed)
    _per_thread.code_sha256 = _checked_code(by_name)
    with pinned(_per_thread.code_sha256):
        plan: Plan = pickle.loads(pickled_plan)
        for spec in plan.policies:  # Loads their libraries: the limit reaches only those that are loaded.
            PolicyRunner(spec, plan.conditions[0].bench.arms, seed=0, trial=0)
    one_blas_thread()  # For good: a trial that lifted it would do so for its neighbours' threads too.
    return plan


def _checked_code(by_name: dict[str, str]) -> dict[str, str]:
    """This machine's files for the user's modules, with their hashes, which must be the controller's."""
    from hil.drivers.errors import SettingError
    from hil.plugins.code_hashes import hash_local_code, module_names

    try:
        found = hash_local_code(by_name)
    except SettingError as error:
        raise BadInput(f"on a worker, which needs a restart: {error}") from None
    for file, sha256 in found.items():
        if by_name.get(module_names[file], sha256) != sha256:
            raise BadInput(f"on a worker, {file} is not as the run began; put it back, or start a new run")
    return found


def _play(plan: "Plan", index: int, folder: Path) -> None:
    from hil.campaign.trial import run_unattended

    try:
        with pinned(plan.code_sha256 | _per_thread.code_sha256):
            run_unattended(plan, plan.trial(index), RunLayout(folder))
    except SystemExit as error:  # Dask would shut the worker down, and then try the trial on the next.
        raise BadInput(f"a policy or driver ended the program: {describe(error)}") from None
