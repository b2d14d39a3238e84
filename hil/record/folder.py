"""Keeps a run's folder to one run and one writer."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import filelock

from hil.errors import BadInput
from hil.record.layout import RunLayout
from hil.record.reader import reading


def refuse_to_overwrite(folder: Path) -> None:
    """Raise `BadInput` unless the folder is new or empty."""
    layout = RunLayout(folder)
    with reading(folder):
        if layout.manifest_file.exists():
            raise BadInput(f"{folder} holds a run already; choose another --out, or 'hil resume' it")
        if folder.exists() and (
            not folder.is_dir() or set(folder.iterdir()) - {layout.lock_file, layout.spare_file}
        ):
            raise BadInput(f"{folder} is not an empty folder; choose another --out")


@contextlib.contextmanager
def owning(layout: RunLayout) -> Iterator[None]:
    """Hold the run's lock, or raise `BadInput` if another process does."""
    lock = filelock.FileLock(layout.lock_file, blocking=False, thread_local=False)
    try:
        lock.acquire()
    except filelock.Timeout:
        raise BadInput(f"{layout.folder}: another process is writing this run") from None
    except OSError as error:
        raise BadInput(f"cannot write in {layout.folder}: {error.strerror}") from None
    try:
        yield
    finally:
        lock.release()
