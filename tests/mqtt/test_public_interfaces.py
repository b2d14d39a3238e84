"""The MQTT libraries have no upper pin, which is safe only while we keep to their public names."""

import ast
import importlib
import inspect
import pkgutil
import re

import pytest

import hil.mqtt

LIBRARIES = ("amqtt", "paho")


def private(names):
    return {name for name in names if name.startswith("_") and not name.endswith("__")}


def members(tree):
    """The private names of a class's methods, and of the attributes that it sets."""
    methods = [node.name for node in tree.body if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)]
    attributes = [node for node in ast.walk(tree) if isinstance(node, ast.Attribute)]
    return private(methods + [node.attr for node in attributes if isinstance(node.ctx, ast.Store)])


def private_uses(source, namespace):
    """Private names that a module imports, reads on another object, inherits or overrides."""
    tree, found = ast.parse(source), set()
    for node in ast.walk(tree):
        match node:
            case ast.Import() | ast.ImportFrom() if any(name in ast.unparse(node) for name in LIBRARIES):
                found |= private(re.findall(r"\w+", ast.unparse(node)))
            case ast.Attribute() if ast.unparse(node.value) not in ("self", "os"):
                found |= private([node.attr])
            case ast.Call(func=ast.Name("getattr" | "setattr"), args=[_, ast.Constant(name), *_]):
                found |= private([name])
            case ast.ClassDef():
                used = private(each.attr for each in ast.walk(node) if isinstance(each, ast.Attribute))
                for base in namespace[node.name].__mro__:
                    if base.__module__.startswith(LIBRARIES):
                        found |= (used | members(node)) & members(ast.parse(inspect.getsource(base)).body[0])
    return found


@pytest.mark.parametrize("name", [module.name for module in pkgutil.iter_modules(hil.mqtt.__path__)])
def test_no_private_member_of_a_library_is_used(name):
    module = importlib.import_module(f"hil.mqtt.{name}")
    assert not private_uses(inspect.getsource(module), vars(module))


def test_each_kind_of_private_use_is_found():
    source = """
from amqtt.broker import Broker, _BROADCAST
class Patched(Broker):
    def _matches(self, client):
        return self._sessions, self._ours, client._sock, getattr(client, "_state")
"""
    exec(source, namespace := {"__name__": "patched"})
    assert private_uses(source, namespace) == {"_BROADCAST", "_matches", "_sessions", "_sock", "_state"}
