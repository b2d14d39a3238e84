"""Hashes a class that is defined in the running script or notebook, and so has no file of its own."""

import contextlib
import dis
import hashlib
import sys
from types import CodeType, FunctionType, ModuleType
from typing import Any

_PLAIN = (bool, int, float, complex, str, bytes, type(None))


class ScriptCode:
    """The bytecode of a class and of what it uses from the script, and the constants that they read."""

    def __init__(self, cls: type[Any]) -> None:
        self.modules: set[str] = set()  # Those that it uses, by name.
        self.imported: list[type[Any] | FunctionType] = []  # What it took from modules.
        self._parts: list[tuple[str, object]] = []
        self._assigned: set[str] = set()  # State, such as a counter, which is no part of the code.
        self._seen: set[object] = set()
        self._visit("", cls)

    @property
    def sha256(self) -> str:
        """Alike in every session of one Python version."""
        parts = [part for part in self._parts if part[0] not in self._assigned]
        return hashlib.sha256(repr(parts).encode()).hexdigest()

    def _visit(self, name: str, value: object) -> None:
        if isinstance(value, _PLAIN):
            self._parts.append((name, value))
        elif isinstance(value, tuple | frozenset):
            for item in value if isinstance(value, tuple) else sorted(value, key=repr):
                self._visit(name, item)
        elif isinstance(value, ModuleType):
            self.modules.add(value.__name__)
        elif isinstance(value, CodeType):
            self._visit_code(value)
        elif isinstance(value, type | FunctionType) and value not in self._seen:
            self._seen.add(value)
            self._visit_definition(value)
        elif isinstance(value, property):
            self._visit("", (value.fget, value.fset))
        if isinstance(wrapped := getattr(value, "__wrapped__", None), FunctionType):
            self._visit("", wrapped)  # A static method's, or what a decorator was given.

    def _visit_definition(self, value: type[Any] | FunctionType) -> None:
        if value.__module__ != "__main__":
            self.imported.append(value)
        elif isinstance(value, FunctionType):
            self._visit("", (value.__code__, value.__defaults__, *(value.__kwdefaults__ or {}).items()))
            for name, cell in zip(value.__code__.co_freevars, value.__closure__ or (), strict=True):
                with contextlib.suppress(ValueError):  # It has no value yet.
                    self._visit(name, cell.cell_contents)
        else:
            self._visit("", value.__bases__)
            for name, member in vars(value).items():
                if isinstance(member, FunctionType) or not name.startswith("__"):
                    self._visit(f".{name}", member)

    def _visit_code(self, code: CodeType) -> None:
        self._visit("", (code.co_code, code.co_names, code.co_consts))
        for step in dis.get_instructions(code):
            if step.opname == "LOAD_GLOBAL":
                self._visit(step.argval, getattr(sys.modules["__main__"], step.argval, None))
            elif step.opname == "IMPORT_NAME":
                self.modules.add(step.argval)
            elif step.opname in ("STORE_GLOBAL", "STORE_DEREF"):
                self._assigned.add(step.argval)
            elif step.opname == "STORE_ATTR":
                self._assigned.add(f".{step.argval}")
