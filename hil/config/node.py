"""A value in a user's file, which gives errors that name its file, line and key."""

import contextlib
import re
import reprlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from hil.config.yaml_file import LocatedText
from hil.drivers import SettingError
from hil.errors import BadInput

Model = TypeVar("Model", bound=BaseModel)
_MAX_PROBLEMS = 5
# By the end of pydantic's name for the problem, and what was typed.
_HINTS = (
    ("float_parsing", r"[-+]?\d+,\d+(e\d+)?", "with a decimal point and no comma"),
    ("int_parsing", r"[-+]?\d+([, ]\d+)+", "with no comma or space"),
    ("_parsing", r"[-+]?[\d.]+ ?[A-Za-z°%/]+", "in the unit of the key's name, with none written"),
    ("_parsing", "[\N{MINUS SIGN}\N{EN DASH}].+", "with a plain '-' as its sign"),
    ("string_type", "True|False", "(put the word in quotes)"),
)


def key_of(mapping: Mapping[Any, Any], name: object) -> Any:
    """The mapping's own spelling of a key, or None."""
    return next((key for key in mapping if str(key).lower() == str(name).lower()), None)


@dataclass(frozen=True)
class ConfigNode:
    """A value in a user's file. `node / "key"` goes one level down, whether or not the key is there."""

    value: Any
    where: str  # The file, with the nearest known line.
    keys: str = ""

    def __truediv__(self, step: object) -> Self:
        if isinstance(self.value, list | tuple) and isinstance(step, int):
            value = marker = self.value[step] if step < len(self.value) else None
            if isinstance(value, Mapping):
                marker = next(iter(value), None)
            keys = f"{self.keys}[{step}]"
        else:
            given = self.value if isinstance(self.value, Mapping) else {}
            marker = next((key for key in given if key == step), None) or key_of(given, step)
            value = given.get(marker)
            keys = f"{self.keys}.{step}".lstrip(".")
        where = f"{marker.file}:{marker.line}" if isinstance(marker, LocatedText) else self.where
        return replace(self, value=value, where=where, keys=keys)

    def error(self, message: str) -> BadInput:
        """The error to raise: the message, after this value's file, line and keys."""
        return BadInput(": ".join(part for part in (self.where, self.keys, message) if part))

    def read(self, model: type[Model], without: str | None = None) -> Model:
        """The value as a model, less the key `without`."""
        given = self.value
        if without:
            given = {key: value for key, value in given.items() if str(key).lower() != without}
        with self.locate_errors():
            return model.model_validate(given)

    @contextlib.contextmanager
    def locate_errors(self) -> Iterator[None]:
        """Turn a bad setting raised inside into `BadInput` that points at this value, or at a key below it."""
        try:
            yield
        except SettingError as error:
            raise (self / error.key if error.key else self).error(str(error)) from None
        except ValidationError as error:
            messages = dict.fromkeys(str(self._explain(problem)) for problem in error.errors())
            raise BadInput("\n".join(list(messages)[:_MAX_PROBLEMS])) from None

    def _explain(self, problem: ErrorDetails) -> BadInput:
        node = self
        for step in problem["loc"]:
            # A union puts its member's name in the path, and that is no key of the user's.
            is_last_key = step == problem["loc"][-1] and isinstance(node.value, Mapping | list)
            if (node / step).value is not None or is_last_key:
                node /= step
        cause = problem.get("ctx", {}).get("error")
        if isinstance(cause, Exception):
            key = getattr(cause, "key", None)
            return (node / key if key else node).error(str(cause))
        if problem["type"] == "missing":
            return node.error("this is required")
        if problem["type"] in ("model_type", "dict_type"):
            return node.error("expected settings of the form 'key: value' here")
        given = problem["input"]
        message = problem["msg"].replace("Input should", "should").split(", unable to")[0]
        for kind, pattern, hint in _HINTS if isinstance(given, str | bool) else ():
            if problem["type"].endswith(kind) and re.fullmatch(pattern, str(given)):
                message += f" {hint}"
        shown = "empty" if given is None else reprlib.repr(str(given) if isinstance(given, str) else given)
        return node.error(f"{message}, but is {shown}")
