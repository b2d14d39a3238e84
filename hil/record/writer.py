"""Writes a run's files so that a crash at any moment leaves them readable."""

import contextlib
import mmap
import os
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Self

import orjson

from hil.errors import BadInput, DeviceFailed
from hil.record.schema import TrialKeys

_LINE = orjson.OPT_APPEND_NEWLINE | orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_NON_STR_KEYS


@contextlib.contextmanager
def writing(file: Path) -> Iterator[None]:
    """Turn an OSError into a `DeviceFailed` that names the file."""
    try:
        yield
    except OSError as error:
        raise DeviceFailed(f"cannot write {file}: {error.strerror}") from None


def _plain(value: Any) -> Any:
    """What JSON has no form for. Users' own policies and drivers may hand over anything."""
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, Mapping):
        return dict(value)
    return float(value) if isinstance(value, float) else str(value)


def make_folder(folder: Path) -> None:
    """With its parents. Failure raises `BadInput`."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise BadInput(f"cannot create {folder}: {error.strerror}") from None


def reserve(file: Path, size: int) -> None:
    """Take up room on the disk, with bytes that no file system can compress."""
    with writing(file):
        file.write_bytes(os.urandom(size))


def replace_file(file: Path, content: bytes, draft: Path | None = None) -> None:
    """Readers see the old file or the new one, never a part. A `draft` that was reserved needs no more room."""
    draft = draft or file.with_name(f".{file.name}.{os.getpid()}.part")
    with writing(file):
        try:
            with draft.open("r+b" if draft.exists() else "wb") as stream:
                stream.write(content)
                stream.flush()
                stream.truncate()
                os.fsync(stream.fileno())
            draft.replace(file)
        finally:
            draft.unlink(missing_ok=True)


def printable(text: str) -> str:
    """XML, and so SVG, has no way to write a control character."""
    return "".join(character if character.isprintable() else " " for character in text)


def to_json(content: Any, indent: bool = False) -> bytes:
    """JSON that ends in a newline."""
    try:
        return orjson.dumps(content, _plain, _LINE | orjson.OPT_INDENT_2 if indent else _LINE)
    except orjson.JSONEncodeError as error:
        raise BadInput(f"a value cannot be recorded as JSON: {error}") from None


def write_json(file: Path, content: Any, indent: bool = True) -> None:
    """Replace the file in one step."""
    replace_file(file, to_json(content, indent))


def drop_torn_line(file: Path) -> None:
    """Cut off what follows the last newline, which is a line torn by a crash."""
    if file.exists() and (size := file.stat().st_size):
        with writing(file):
            with file.open("rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as text:
                length = text.rfind(b"\n") + 1
            if length < size:
                os.truncate(file, length)


class JsonLinesWriter:
    """An append-only JSON Lines file. Each line reaches the operating system before `write` returns."""

    def __init__(self, file: Path) -> None:
        self._file = file
        with writing(file):
            self._stream = file.open("ab", buffering=0)

    def write(self, content: Mapping[str, Any]) -> None:
        """Append one object as a line."""
        self.write_raw(to_json(content))

    def write_raw(self, lines: bytes) -> None:
        """Append whole lines. A write that fails leaves no part of a line."""
        try:
            while lines:
                lines = lines[self._stream.write(lines) :]
        except OSError:
            with writing(self._file):  # Entered only now, as it would slow every TTI.
                drop_torn_line(self._file)
                raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stream.close()


def write_event(file: Path, kind: str, **fields: Any) -> None:
    """Append an event, stamped with the Unix time."""
    with JsonLinesWriter(file) as events:
        events.write({"kind": kind, "time": time.time(), **fields})


class TrialLog:
    """Where one trial's steps and events go. `keys` says which trial that is."""

    def __init__(self, steps: JsonLinesWriter, events_file: Path, keys: TrialKeys) -> None:
        self.keys = keys
        self.step = steps.write
        self._events_file = events_file

    def event(self, kind: str, **fields: Any) -> None:
        """Append an event of this trial."""
        write_event(self._events_file, kind, **self.keys, **fields)
