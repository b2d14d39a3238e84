"""Reads a run's folder, finished or not."""

import contextlib
import functools
import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import orjson

from hil.errors import BadInput
from hil.record.layout import RunLayout
from hil.record.schema import (
    FORMAT_VERSION,
    ArmSets,
    Event,
    Manifest,
    RecordedArms,
    ReferenceEvent,
    validated,
)

if TYPE_CHECKING:
    import polars

FORMAT_VERSION = FORMAT_VERSION
_CHUNK_BYTES = 1 << 20


@contextlib.contextmanager
def reading(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise BadInput(f"{error.filename or path}: {error.strerror}") from None


def read_json(file: Path) -> Any:
    try:
        with reading(file):
            return orjson.loads(file.read_bytes())
    except orjson.JSONDecodeError as error:
        raise BadInput(f"{file}:{error.lineno}: damaged: {error.msg}") from None


def read_lines(file: Path) -> Iterator[dict[str, Any]]:
    """Each whole line of a JSON Lines file. A torn last line is left out; damage elsewhere is an error."""
    if not file.exists():
        return
    with reading(file), file.open("rb") as stream:
        for number, line in enumerate(stream, 1):
            if not line.endswith(b"\n"):
                return
            try:
                content = orjson.loads(line)
            except orjson.JSONDecodeError as error:
                raise BadInput(f"{file}:{number}: damaged: {error.msg}") from None
            if not isinstance(content, dict):
                raise BadInput(f"{file}:{number}: damaged: not a JSON object")
            yield content


def read_events(file: Path) -> Iterator[dict[str, Any]]:
    for number, event in enumerate(read_lines(file), 1):
        validated(Event, event, f"{file}:{number}")
        if event["kind"] == "reference":
            validated(ReferenceEvent, event, f"{file}:{number}")
        yield event


class LineCounter:
    """Counts the whole lines of a growing file, reading each byte once."""

    def __init__(self, file: Path) -> None:
        self._file = file
        self._offset = self._lines = 0

    def count(self) -> int:
        with reading(self._file), contextlib.suppress(FileNotFoundError), self._file.open("rb") as stream:
            stream.seek(self._offset)
            while chunk := stream.read(_CHUNK_BYTES):
                self._offset += len(chunk)
                self._lines += chunk.count(b"\n")
        return self._lines


class RunReader(RunLayout):
    """The files of a recorded run, as plain JSON values. Damage raises `BadInput`."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        super().__init__(Path(os.path.expanduser(folder)))
        self._require_manifest()
        self.manifest: Manifest = read_json(self.manifest_file)
        version = self.manifest.get("format_version") if isinstance(self.manifest, dict) else None
        if not isinstance(version, int):
            raise BadInput(f"{self.manifest_file}: damaged, or not written by hil")
        if version > FORMAT_VERSION:
            raise BadInput(f"{self.manifest_file}: format {version} needs a newer release of hil")
        validated(Manifest, self.manifest, self.manifest_file)

    def _require_manifest(self) -> None:
        with reading(self.folder):
            if not self.manifest_file.is_file():
                raise BadInput(f"{self.folder}: this is not a run's folder: it has no manifest.json")

    def files(self, subfolder: str, suffix: str) -> list[Path]:
        """A run that has moved since it was opened, or may not be read, must not pass for an empty one."""
        self._require_manifest()
        with reading(self.folder), contextlib.suppress(FileNotFoundError):
            files = (self.folder / subfolder).iterdir()
            return sorted(file for file in files if file.suffix == suffix and file.stem.isdecimal())
        return []

    @property
    def labels(self) -> list[str]:
        return [policy["label"] for policy in self.manifest["experiment"]["policies"]]

    @property
    def events(self) -> list[dict[str, Any]]:
        return list(read_events(self.events_file))

    def step_files(self) -> list[Path]:
        return self.files("steps", ".jsonl")

    def iter_steps(self) -> Iterator[dict[str, Any]]:
        """Every step as written, in order, in constant memory."""
        for file in self.step_files():
            yield from read_lines(file)

    def arms(self, condition: int = 0) -> list[RecordedArms]:
        """What the arms of each controlled device mean."""
        files = (self.space_file(index) for index in range(condition, -1, -1))
        file = next((file for file in files if file.exists()), self.space_file(0))
        arms: list[RecordedArms] = read_json(file)
        validated(ArmSets, arms, file)
        return arms


class Run(RunReader):
    @functools.cached_property
    def steps(self) -> "polars.DataFrame":
        from hil.analysis.table import read_steps

        return read_steps(self)

    @functools.cached_property
    def summary(self) -> dict[str, Any]:
        from hil.analysis.study import study_of
        from hil.analysis.summary import summarise

        return summarise(study_of(self))
