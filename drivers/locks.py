"""One process at a time holds a device, whoever runs it. The operating system frees the lock with its owner."""

import contextlib
import hashlib
import ipaddress
import os
import socket
import tempfile
from pathlib import Path
from urllib.parse import urlsplit

from filelock import FileLock, Timeout

from hil.drivers.errors import DeviceUnusable

IIOD_PORT = 30431
# Not TMPDIR where there is a choice: it differs from user to user.
LOCK_FOLDER = Path("/tmp" if os.name == "posix" else tempfile.gettempdir(), "hil-device-locks")


def host_and_port(uri: str) -> tuple[str, int]:
    """Split `ip:HOST` or `ip:HOST:PORT`. Raises ValueError on a malformed port."""
    address = uri.removeprefix("ip:")
    if address.count(":") > 1 and not address.startswith("["):
        return address, IIOD_PORT  # A bare IPv6 address.
    parts = urlsplit(f"//{address}")
    return parts.hostname or "", IIOD_PORT if parts.port is None else parts.port


def canonical(key: str) -> str:
    """The one spelling of a network address or of a port's path."""
    if not key.startswith("ip:"):
        return os.path.realpath(key) if key.startswith("/") else key
    host, port = host_and_port(key)
    with contextlib.suppress(OSError, UnicodeError):  # Connecting reports a name that does not resolve.
        host = socket.gethostbyname(host)
    with contextlib.suppress(ValueError):
        host = "127.0.0.1" if ipaddress.ip_address(host) == ipaddress.ip_address("::1") else host
    return f"ip:{host}:{port}"


class DeviceLock:
    """`key` is a libiio URI or a port's path. Each `role` on a device has a lock of its own."""

    def __init__(self, key: str, role: str = "controller") -> None:
        self._key = key
        self._role = role
        self._held: FileLock | None = None

    def acquire(self) -> None:
        """Take the lock unless it is ours already. Looks up a host's name, so it may block on that."""
        if self._held:
            return
        name = hashlib.sha256(os.fsencode(f"{self._role} {canonical(self._key)}")).hexdigest()[:32]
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
