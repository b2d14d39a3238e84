"""The bench file: which devices there are, which are controlled, and which one measures."""

import os
from collections.abc import Mapping
from importlib import resources
from pathlib import Path
from typing import Any

from pydantic import Field, TypeAdapter

from hil.drivers import Settings, UserPath
from hil.drivers.settings import TopicName, choose
from hil.files.place import Place, key_of
from hil.files.yaml_file import read_yaml
from hil.record.run import reading

_MOST_EXTENDS = 8
BenchSource = str | os.PathLike[str] | Mapping[str, Any]


class BenchFile(Settings):
    name: TopicName = "bench"
    devices: dict[str, dict[str, Any]] = Field(min_length=1, max_length=32)
    control: dict[str, str] = Field(min_length=1, max_length=2)
    measure: str
    tti_ms: float | None = Field(None, gt=0)
    calibration: UserPath | None = None
    reconnect_s: float = Field(30.0, ge=0)
    world: dict[str, Any] | None = None
    twin: bool = False  # Results then say that they are simulated, which the drivers cannot know.


def scenes() -> dict[str, Path]:
    folder = Path(str(resources.files("hil.sims") / "scenes"))
    return {f"sim:{file.stem}": file for file in sorted(folder.glob("*.yaml"))}


def templates() -> dict[str, Path]:
    """Benches to copy and fill in. Unlike scenes they cannot be run by name, since they hold addresses."""
    return {
        file.stem: file for file in sorted((Path(__file__).parents[1] / "examples/benches").glob("*.yaml"))
    }


def open_bench(source: BenchSource) -> Place:
    """A bench named on the command line or in a call."""
    return find_bench(Place(source, "bench" if isinstance(source, Mapping) else ""))


def find_bench(place: Place, depth: int = 0) -> Place:
    """The whole bench that a path, a shipped scene or an inline mapping stands for."""
    if isinstance(place.value, str | os.PathLike):
        place = _read_named(place)
    if not isinstance(place.value, Mapping):
        raise place.error("a bench is a file's path, a scene such as sim:phaser-walk, or a mapping")
    extends = key_of(place.value, "extends")
    if extends is None:
        return place
    if depth == _MOST_EXTENDS:
        raise (place / "extends").error(
            f"benches extend each other in a circle, or over {_MOST_EXTENDS} deep"
        )
    base = find_bench(place / "extends", depth + 1)
    changes = {key: value for key, value in place.value.items() if key != extends}
    return Place(merge(base.value, changes), place.where, place.keys)


def merge(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """`base` with `changes` laid over it, mapping by mapping. `control` is replaced whole."""
    merged = dict(base)
    for key, value in changes.items():
        old = merged.pop(key_of(base, key), None)
        deeper = isinstance(old, Mapping) and isinstance(value, Mapping) and str(key).lower() != "control"
        merged[key] = merge(old, value) if deeper else value
    return merged


def _read_named(place: Place) -> Place:
    if str(place.value).lower().startswith("sim:"):
        with place.blamed():
            file = scenes()[choose(place.value, scenes(), "scene")]
    else:
        file = TypeAdapter(UserPath).validate_python(place.value)
        with reading(file):
            found = file.exists()
        if not found:
            scene = f"sim:{place.value}".lower()
            hint = f"; did you mean '{scene}'?" if scene in scenes() else ""
            raise place.error(f"there is no file {file}{hint}")
    return Place(read_yaml(file), str(file))
