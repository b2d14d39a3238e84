"""Finds the user's own source files behind a class, so that a run can tell when one has changed."""

import ast
import hashlib
import importlib.util
import sys
from collections.abc import Iterable, Iterator
from importlib.machinery import PathFinder
from pathlib import Path

_NOT_THE_USERS = {"hil", "__main__", *sys.stdlib_module_names}
_INSTALLED = {"site-packages", "dist-packages"}


def sha256_of(file: Path) -> str | None:
    """None if it cannot be read."""
    try:
        return hashlib.sha256(file.read_bytes()).hexdigest()
    except OSError:
        return None


def hash_local_code(modules: Iterable[str]) -> dict[str, str]:
    """The hash, by path, of these modules and all that they may import, but for installed ones."""
    hashes: dict[str, str] = {}
    waiting = list(modules)
    while waiting:
        name = waiting.pop()
        if name.partition(".")[0] in _NOT_THE_USERS:
            continue
        origin, folders = _locate(name)
        file = Path(origin or "").absolute()
        if _INSTALLED & set(file.parts) or str(file) in hashes:
            continue
        if sha256 := sha256_of(file):
            hashes[str(file)] = sha256
            if file.suffix.lower() == ".py":
                waiting += _imports(file, name if folders else name.rpartition(".")[0])
    return dict(sorted(hashes.items()))


def _locate(name: str) -> tuple[str | None, list[str]]:
    """A module's file, and a package's folders. Nothing is run, as `find_spec` would run a parent package."""
    if name in sys.modules:
        known = getattr(sys.modules[name], "__dict__", {})
        return known.get("__file__"), list(known.get("__path__", ()))
    parent, _, last = name.rpartition(".")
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
