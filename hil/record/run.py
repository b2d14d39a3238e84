"""Reads a run's folder, finished or not."""

import functools
import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import orjson

from hil.errors import BadInput
from hil.record.layout import Layout

if TYPE_CHECKING:
    import polars

FORMAT_VERSION = 1
_MANIFEST_KEYS = ("run_id", "state", "experiment", "bench", "metric", "conditions")
_CHUNK_BYTES = 1 << 20


def read_json(file: Path) -> Any:
    try:
        return orjson.loads(file.read_bytes())
    except OSError as error:
        raise BadInput(f"{file}: {error.strerror}") from None
    except orjson.JSONDecodeError as error:
        raise BadInput(f"{file}:{error.lineno}: damaged: {error.msg}") from None


def read_lines(file: Path) -> Iterator[dict[str, Any]]:
    """Each whole line of a JSON Lines file. A torn last line is left out; damage elsewhere is an error."""
    if not file.exists():
        return
    with file.open("rb") as stream:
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


class LineCounter:
    """Counts the whole lines of a growing file, reading each byte once."""

    def __init__(self, file: Path) -> None:
        self._file = file
        self._offset = self._lines = 0

    def count(self) -> int:
        try:
            with self._file.open("rb") as stream:
                stream.seek(self._offset)
                while chunk := stream.read(_CHUNK_BYTES):
                    self._offset += len(chunk)
                    self._lines += chunk.count(b"\n")
        except FileNotFoundError:
            pass
        return self._lines


class Run(Layout):
    """A recorded run."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        super().__init__(Path(folder))
        if not self.manifest_file.is_file():
            raise BadInput(f"{folder}: this is not a run's folder: it has no manifest.json")
        self.manifest: dict[str, Any] = read_json(self.manifest_file)
        version = self.manifest.get("format_version") if isinstance(self.manifest, dict) else None
        if not isinstance(version, int) or any(key not in self.manifest for key in _MANIFEST_KEYS):
            raise BadInput(f"{self.manifest_file}: damaged, or not written by hil")
        if version > FORMAT_VERSION:
            raise BadInput(f"{self.manifest_file}: format {version} needs a newer release of hil")

    @property
    def labels(self) -> list[str]:
        return [policy["label"] for policy in self.manifest["experiment"]["policies"]]

    @property
    def events(self) -> list[dict[str, Any]]:
        return list(read_lines(self.events_file))

    @functools.cached_property
    def steps(self) -> "polars.DataFrame":
        """Every step, as a table."""
        from hil.analysis.table import read_steps

        return read_steps(self)

    @functools.cached_property
    def summary(self) -> dict[str, Any]:
        """What summary.json holds, worked out from the steps as they stand."""
        from hil.analysis.study import study_of
        from hil.analysis.summary import summarise

        return summarise(study_of(self))

    def step_files(self) -> list[Path]:
        return sorted((self.folder / "steps").glob("*.jsonl"))

    def iter_steps(self) -> Iterator[dict[str, Any]]:
        """Every step as written, in order, in constant memory."""
        for file in self.step_files():
            yield from read_lines(file)

    def arms(self, condition: int = 0) -> list[dict[str, Any]]:
        """What the arms of each controlled device mean."""
        files = (self.space_file(index) for index in range(condition, -1, -1))
        return list(read_json(next((file for file in files if file.exists()), self.space_file(0))))
