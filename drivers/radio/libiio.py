"""Loads libiio and pyadi-iio, and keeps libiio's own error lines off the terminal."""

import ctypes
import functools
import operator
import os
import platform
import threading
from collections.abc import Callable
from typing import Any

from hil.drivers.errors import DeviceUnusable

INSTALL_HINT = (
    "install libiio 0.24 to 0.26 and its bindings: sudo apt-get install libiio0 "
    "(or conda install -c conda-forge 'libiio-c<1'), then pip install pyadi-iio 'pylibiio>=0.25,<1'"
)


def load_libiio() -> Any:
    """The module `iio`, if its C library is a 0.x."""
    try:
        import iio
    except (ImportError, OSError, AttributeError, TypeError) as error:  # Each is how some pairing fails.
        raise DeviceUnusable(
            f"libiio is missing or does not match its binding ({error})", INSTALL_HINT
        ) from None
    if iio.version[0] != 0:
        raise DeviceUnusable("libiio 1.x reads ahead, so its samples would predate the beam", INSTALL_HINT)
    return iio


def load_pyadi() -> Any:
    """Slow the first time, so that call must be under no device's deadline."""
    load_libiio()
    try:
        import adi
    except ImportError as error:
        raise DeviceUnusable(f"pyadi-iio does not load ({error})", INSTALL_HINT) from None
    return adi


class _CStderr:
    """libiio 0.x prints each failure that it also returns to C's `stderr`, and has no switch for that."""

    def __init__(self) -> None:
        self._libc = ctypes.CDLL(None)
        self._stream = ctypes.c_void_p.in_dll(self._libc, "stderr")
        self._usual = self._stream.value
        self._lock = threading.Lock()
        self._inside = 0

    @functools.cached_property
    def _sink(self) -> int | None:
        """Never closed, since another thread may be about to write to it."""
        self._libc.fopen.restype = ctypes.c_void_p
        return self._libc.fopen(os.fsencode(os.devnull), b"we") or self._usual

    def silence_during(self, job: Callable[[], Any]) -> Any:
        """Point the stream at nothing while any thread runs a job. Python's own output is unaffected."""
        with self._lock:
            self._inside += 1
            self._stream.value = self._sink
        try:
            return job()
        finally:
            with self._lock:
                self._inside -= 1
                if not self._inside:
                    self._stream.value = self._usual


# Runs a job with libiio's error lines hidden. Only glibc lets `stderr` be assigned.
quietly = _CStderr().silence_during if platform.libc_ver()[0] == "glibc" else operator.call
