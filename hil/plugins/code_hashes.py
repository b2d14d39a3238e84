"""Finds the user's own source files behind a class, so that a run can tell when one has changed."""

import ast
import hashlib
import importlib.util
import sys
from collections.abc import Iterable, Iterator
from importlib.machinery import PathFinder
from pathlib import Path
from types import FunctionType
from typing import Any

from hil.drivers.errors import SettingError
from hil.plugins.imports import NOT_THE_USERS, HashingLoader, is_installed, loader_of, runs_as_saved
from hil.plugins.script_code import ScriptCode

module_names: dict[str, str] = {}  # By path, what another process would import each hashed file as.


def sha256_of(file: Path) -> str | None:
    """None if it cannot be read."""
    try:
        return hashlib.sha256(file.read_bytes()).hexdigest()
    except OSError:
        return None


def hash_class(cls: type[Any]) -> dict[str, str]:
    """The hashes of the user's code behind a class, by path or, for one in a script or notebook, by name."""
    hashes = {}
    modules: set[str] = set()
    definitions: list[type[Any] | FunctionType] = [cls]
    if cls.__module__ == "__main__":
        script = ScriptCode(cls)
        hashes[f"__main__:{cls.__qualname__}"] = script.sha256
        modules, definitions = script.modules, script.imported
    hashes |= hash_local_code([*modules, *(str(each.__module__) for each in definitions)])
    for definition in definitions:
        _refuse_replaced(definition)
    return hashes


def hash_local_code(modules: Iterable[str]) -> dict[str, str]:
    """The hash, by path, of these modules and all that they may import, but for installed ones.

    Refuses if the code that Python holds for any of them may not be that of its file.
    """
    hashes: dict[str, str] = {}
    waiting = list(modules)
    while waiting:
        name = waiting.pop()
        if name.partition(".")[0] in NOT_THE_USERS:
            continue
        origin, folders = _locate(name)
        file = Path(origin or "").absolute()
        if is_installed(file) or str(file) in hashes:
            continue
        if sha256 := sha256_of(file):
            hashes[str(file)], module_names[str(file)] = sha256, name
            package = name if folders else name.rpartition(".")[0]
            imported = list(_imports(file, package)) if file.suffix.lower() == ".py" else []
            if name in sys.modules:
                _refuse_stale(name, file, sha256, imported)
            waiting += imported
    return dict(sorted(hashes.items()))


def _refuse_stale(name: str, file: Path, sha256: str, imported: list[str]) -> None:
    way_out = f"restart Python, or call importlib.reload({name})"
    if not runs_as_saved(name, file, sha256):
        raise SettingError(f"{file} was edited, and Python may hold the code from before its edit; {way_out}")
    finished_at = getattr(loader_of(name), "finished_at", 0)
    for other in imported:
        if isinstance(loader := loader_of(other), HashingLoader) and loader.rerun_at > finished_at:
            raise SettingError(f"{file} may hold what '{other}' was before it was reloaded; {way_out} too")


def _refuse_replaced(definition: type[Any] | FunctionType) -> None:
    """A reload makes new classes and functions, and leaves the old ones wherever they were kept."""
    module, name = str(definition.__module__), definition.__qualname__
    current: object = sys.modules.get(module)
    for key in name.split("."):
        current = getattr(current, key, None)
    rerun = getattr(loader_of(module), "rerun_at", 0) if module in sys.modules else hash_local_code([module])
    if rerun and current is not definition:
        raise SettingError(
            f"this '{name}' is from an earlier import of '{module}'; import it again, or restart Python"
        )


def _locate(name: str) -> tuple[str | None, list[str]]:
    """A module's file, and a package's folders. Nothing is run, as `find_spec` would run a parent package."""
    if name in sys.modules:
        known = getattr(sys.modules[name], "__dict__", {})
        return known.get("__file__"), list(known.get("__path__", ()))
    parent, _, last = name.rpartition(".")
    if not last:
        return None, []
    spec = PathFinder.find_spec(last, _locate(parent)[1]) if parent else importlib.util.find_spec(name)
    return (spec.origin, list(spec.submodule_search_locations or ())) if spec else (None, [])


def _imports(file: Path, package: str) -> Iterator[str]:
    """From the source, since a method may import later. An import that can only fail leads nowhere."""
    try:
        tree = ast.parse(file.read_bytes(), file)
    except (SyntaxError, ValueError):
        return
    depth = len(package.split(".")) if package else 0
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and node.level <= depth:
            source = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            names = [f"{source}.{alias.name}" for alias in node.names]
        else:
            continue
        for name in names:
            while name:
                yield name
                name = name.rpartition(".")[0]
