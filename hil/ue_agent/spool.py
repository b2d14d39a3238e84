"""Reports on disk, from before they are sent until the broker surely has them."""

import contextlib
import logging
import sqlite3
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Self, TypeVar

from hil.drivers import DeviceFault, Worker
from hil.errors import BadInput, DeviceFailed
from hil.record.writer import make_folder

Result = TypeVar("Result")
_DISK_TIMEOUT_S = 60.0  # An SD card can stall for seconds.
_READ_ROWS, _DROPPED_ROWS = 256, 64  # At a time, so that no call holds the thread for long.
_SET_UP = """
    PRAGMA locking_mode = EXCLUSIVE;
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = FULL;
    PRAGMA journal_size_limit = 4194304;
    CREATE TABLE IF NOT EXISTS reports (number INTEGER PRIMARY KEY AUTOINCREMENT, payload BLOB NOT NULL);
"""
_USED_BYTES = """
    SELECT (page_count - freelist_count) * page_size
    FROM pragma_page_count, pragma_freelist_count, pragma_page_size
"""

logger = logging.getLogger(__name__)


class Spool:
    """An SQLite file that one agent holds. Reports are numbered upwards, and `newest` is the last number.

    The disk is used from a thread, so that a slow card never delays the answer to a ping.
    """

    def __init__(self, file: Path, limit_bytes: int) -> None:
        self.file = file
        self.dropped = 0
        self._limit_bytes = limit_bytes

    def __enter__(self) -> Self:
        make_folder(self.file.parent)
        with contextlib.ExitStack() as on_failure:
            try:
                self._database = sqlite3.connect(self.file, timeout=0, check_same_thread=False)
                on_failure.callback(self._database.close)
                self._database.executescript(_SET_UP)
                self.newest = self._value("SELECT coalesce(max(number), 0) FROM reports")
            except sqlite3.Error as error:
                held = f"another 'hil ue' holds {self.file}; stop it, or give this UE its own --id"
                unusable = f"cannot use {self.file}: {error}; move it away, or choose another --spool"
                raise BadInput(held if error.sqlite_errorcode == sqlite3.SQLITE_BUSY else unusable) from None
            on_failure.pop_all()
        self._worker = Worker(str(self.file))
        return self

    def __exit__(self, *_: object) -> None:
        self._worker.stop()
        self._database.close()

    async def store(self, payloads: Sequence[bytes]) -> None:
        """Returns once they would survive a power cut. Past the limit, the oldest reports make room."""

        def job() -> int:
            self._database.executemany("INSERT INTO reports (payload) VALUES (?)", zip(payloads))
            newest = self._value("SELECT max(number) FROM reports")
            while self._value(_USED_BYTES) > self._limit_bytes and self._drop_oldest():
                pass
            return newest

        self.newest = await self._call(job)

    async def read(self, after: int, last: int) -> list[tuple[int, bytes]]:
        """The number and payload of the first few reports with `after` < number <= `last`."""
        query = "SELECT number, payload FROM reports WHERE number > ? AND number <= ? ORDER BY number LIMIT ?"
        return await self._call(lambda: self._database.execute(query, (after, last, _READ_ROWS)).fetchall())

    async def remove(self, numbers: Sequence[int]) -> None:
        """Delete the reports with these numbers."""
        query = "DELETE FROM reports WHERE number = ?"
        await self._call(lambda: self._database.executemany(query, zip(numbers)).rowcount)

    async def count(self) -> int:
        """How many reports are stored."""
        return await self._call(lambda: self._value("SELECT count(*) FROM reports"))

    def _drop_oldest(self) -> int:
        if not self.dropped:
            logger.warning("%s is full, so the oldest reports are being dropped; see --spool-mb", self.file)
        query = "DELETE FROM reports WHERE number IN (SELECT number FROM reports ORDER BY number LIMIT ?)"
        count = self._database.execute(query, [_DROPPED_ROWS]).rowcount
        self.dropped += count
        return count

    def _value(self, query: str) -> int:
        return int(self._database.execute(query).fetchone()[0])

    async def _call(self, job: Callable[[], Result]) -> Result:
        def transaction() -> Result:
            with self._database:
                return job()

        try:
            return await self._worker.call(transaction, _DISK_TIMEOUT_S)
        except (sqlite3.Error, DeviceFault) as error:
            raise DeviceFailed(f"cannot keep reports in {self.file}: {error}") from None
