"""Finds the user's own source files behind a class, so that a run can tell when one has changed."""

import ast
import hashlib
import importlib.util
import sys
from collections.abc import Iterable, Iterator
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
    """The hash, by path, of these loaded modules and all that they import, but for installed ones."""
    hashes: dict[str, str] = {}
    waiting = list(modules)
    while waiting:
        name = waiting.pop()
        module = sys.modules.get(name)
        file = Path(getattr(module, "__file__", None) or "").absolute()
        if name.partition(".")[0] in _NOT_THE_USERS or _INSTALLED & set(file.parts) or str(file) in hashes:
            continue
        if sha256 := sha256_of(file):
            hashes[str(file)] = sha256
            if file.suffix.lower() == ".py":
                waiting += _imports(file, getattr(module, "__package__", None))
    return dict(sorted(hashes.items()))


def _imports(file: Path, package: str | None) -> Iterator[str]:
    """From the source, since a module that was loaded earlier leaves no trace when it is imported again."""
    for node in ast.walk(ast.parse(file.read_bytes(), file)):
        if isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            source = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            names = [f"{source}.{alias.name}" for alias in node.names]
        else:
            continue
        for name in names:
            while name:
                yield name
                name = name.rpartition(".")[0]
