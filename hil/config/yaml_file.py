"""Reads a YAML file into plain data whose text remembers where it was typed."""

import json
import re
from pathlib import Path
from typing import Any, Self

import yaml

from hil.errors import BadInput

MAX_BYTES = 256 * 1024
MAX_DEPTH = 20
MAX_VALUES = 100_000  # With every alias written out.

# YAML 1.2's reading: 10.25e9 is a number, while off, 010 and 1:30 stay text until a setting says otherwise.
_INTEGER = re.compile(r"[-+]?(0|[1-9][0-9_]{0,30})")
_FLOAT = re.compile(r"[-+]?((\d+\.\d*|\.\d+)([eE][-+]?\d+)?|\d+[eE][-+]?\d+)")
_WORDS = {"": None, "~": None, "null": None, "true": True, "false": False, ".inf": "inf"}


class LocatedText(str):
    """A key or a value, with the file and line that hold it."""

    file: Path
    line: int

    @classmethod
    def at(cls, text: str, file: Path, line: int) -> Self:
        """The text, marked as typed on this line of the file, counted from 1."""
        located = cls(text)
        located.file, located.line = file, line
        return located

    @property
    def folder(self) -> Path:
        """Where a relative path in this text starts."""
        return self.file.parent


class _AsTyped:
    """A number that prints as it was typed, so that `1.10` stays `1.10` where text is meant."""

    text: str

    def __str__(self) -> str:
        return self.text


class _AsTypedInt(_AsTyped, int): ...


class _AsTypedFloat(_AsTyped, float): ...


def _number(value: float, text: str) -> float:
    if str(value) == text:
        return value
    typed = _AsTypedInt(value) if isinstance(value, int) else _AsTypedFloat(value)
    typed.text = text
    return typed


def plain(value: Any) -> Any:
    """The value with nothing left of where and how it was typed."""
    if type(value) is dict:
        return {plain(key): plain(item) for key, item in value.items()}
    if type(value) is list:
        return [plain(item) for item in value]
    kinds: dict[type, type] = {LocatedText: str, _AsTypedInt: int, _AsTypedFloat: float}
    return kinds[type(value)](value) if type(value) in kinds else value


def read_yaml(file: Path) -> dict[str, Any]:
    """The file's top-level mapping. Raises `BadInput`, which names the file and the line."""
    try:
        with file.open("rb") as stream:
            raw = stream.read(MAX_BYTES + 1)
        if len(raw) > MAX_BYTES:
            raise BadInput(f"{file}: larger than the limit of {MAX_BYTES // 1024} KiB")
        content = parse_yaml(raw.decode(json.detect_encoding(raw)), file)
    except OSError as error:
        raise BadInput(f"{file}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        raise BadInput(f"{file}:{line}: this is not UTF-8 text; save the file as UTF-8") from None
    if not isinstance(content, dict):
        raise BadInput(f"{file}: expected lines of the form 'key: value'")
    return content


def parse_yaml(text: str, file: Path) -> Any:
    """The value of YAML text, with each string a `LocatedText` in `file`."""
    try:
        root = yaml.compose(_spaced(text, file), yaml.BaseLoader)
    except RecursionError:
        raise BadInput(f"{file}: nested deeper than the limit of {MAX_DEPTH}") from None
    except yaml.MarkedYAMLError as error:
        place = f":{error.problem_mark.line + 1}" if error.problem_mark else ""
        since = f" ({error.context} from line {error.context_mark.line + 1})" if error.context_mark else ""
        raise BadInput(f"{file}{place}: not valid YAML: {error.problem}{since}") from None
    except yaml.YAMLError as error:
        raise BadInput(f"{file}: not valid YAML: {str(error).splitlines()[0]}") from None
    return _Builder(file).value(root, 0) if root else None


def _spaced(text: str, file: Path) -> str:
    """With plain spaces for tabs, and for the no-break spaces of text pasted from a page."""
    text = text.replace("\N{NO-BREAK SPACE}", " ")
    tabbed, spaced = (re.search(rf"^{indent}[ \t]*[^\s#]", text, re.MULTILINE) for indent in "\t ")
    if tabbed and spaced:
        line = text.count("\n", 0, tabbed.start()) + 1
        raise BadInput(f"{file}:{line}: this line is indented with a tab and others with spaces; use spaces")
    return text.expandtabs(4)


class _Builder:
    """Turns PyYAML's nodes into plain values, within the limits on depth and size."""

    def __init__(self, file: Path) -> None:
        self._file = file
        self._values = 0

    def value(self, node: yaml.Node, depth: int) -> Any:
        self._values += 1
        if depth > MAX_DEPTH:
            raise self._error(node, f"nested deeper than the limit of {MAX_DEPTH}")
        if self._values > MAX_VALUES:
            raise self._error(
                node, f"with its aliases written out it passes the limit of {MAX_VALUES:,} values"
            )
        if isinstance(node, yaml.MappingNode):
            return self.mapping(node, depth)
        if isinstance(node, yaml.SequenceNode):
            return [self.value(item, depth + 1) for item in node.value]
        if isinstance(node, yaml.ScalarNode) and not node.style and node.tag.endswith(":str"):
            if node.value.lower() in _WORDS:
                return _WORDS[node.value.lower()]
            if _INTEGER.fullmatch(node.value):
                return _number(int(node.value.replace("_", "")), node.value)
            if _FLOAT.fullmatch(node.value):
                return _number(float(node.value), node.value)
        return self._text(node)

    def mapping(self, node: yaml.MappingNode, depth: int) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        own: dict[str, Any] = {}
        for key_node, value_node in node.value:
            key, value = self._text(key_node), self.value(value_node, depth + 1)
            if node.flow_style and own and value is None and (key.isdigit() or _FLOAT.fullmatch(key)):
                raise self._error(
                    key_node, f"the comma before '{key}' ends a value; write numbers as 1000 or 10.25"
                )
            if key == "<<":
                for source in reversed(value if isinstance(value, list) else [value]):
                    if not isinstance(source, dict):
                        raise self._error(key_node, "'<<' merges mappings only")
                    merged |= source
            elif own.setdefault(key, value) != value:
                raise self._error(key_node, f"'{key}' is given twice, with different values")
        return merged | own

    def _text(self, node: yaml.Node) -> LocatedText:
        if not isinstance(node, yaml.ScalarNode):
            raise self._error(node, "a key must be a single word")
        # JSON escapes an emoji as two halves, which PyYAML leaves apart.
        text = node.value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
        return LocatedText.at(text, self._file, node.start_mark.line + 1)

    def _error(self, node: yaml.Node, message: str) -> BadInput:
        return BadInput(f"{self._file}:{node.start_mark.line + 1}: {message}")
