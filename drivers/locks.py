"""One process at a time holds a device, whoever runs it. The operating system frees the lock with its owner."""

import contextlib
import hashlib
import os
from pathlib import Path

from filelock import FileLock, Timeout

from hil.drivers.errors import DeviceUnusable

LOCK_FOLDER = Path("/tmp/hil-device-locks")  # Not TMPDIR, which differs from user to user.


class DeviceLock:
    """`key` is a numeric libiio URI or a port's real path. Each `role` on a device has a lock of its own."""

    def __init__(self, key: str, role: str = "controller") -> None:
        self._key = key
        self._role = role
        self._held: FileLock | None = None

    def acquire(self) -> None:
        """Take the lock unless it is ours already."""
        if self._held:
            return
        name = hashlib.sha256(os.fsencode(f"{self._role} {self._key}")).hexdigest()[:32]
        owner = LOCK_FOLDER / f"{name}.pid"
        lock = FileLock(owner.with_suffix(".lock"), mode=0o666, thread_local=False)
        try:
            with contextlib.suppress(FileExistsError):
                LOCK_FOLDER.mkdir()
                LOCK_FOLDER.chmod(0o777)
            lock.acquire(blocking=False)
            owner.unlink(missing_ok=True)
            with owner.open("x") as file:
                file.write(str(os.getpid()))
        except Timeout:
            raise DeviceUnusable(
                f"{self._key} is held by another {self._role}{_pid_in(owner)}; stop it or wait for it to end"
            ) from None
        except OSError as error:
            lock.release()
            raise DeviceUnusable(f"cannot lock {self._key} in {LOCK_FOLDER}: {error.strerror}") from None
        self._held = lock

    def release(self) -> None:
        if self._held:
            self._held.release()
            self._held = None


def _pid_in(owner: Path) -> str:
    try:
        return f" (pid {int(owner.read_text())})"
    except (OSError, ValueError):
        return ""
