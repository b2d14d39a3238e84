"""Reads an experiment's `policies`, and multiplies them out over `vary`."""

import contextlib
import inspect
import itertools
import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from hil.drivers.settings import nearest, refuse_thousands_point
from hil.engine.arms import Arms
from hil.engine.player import Player, PolicySpec
from hil.errors import describe
from hil.files.bench_file import merge
from hil.files.experiment import MAX_POLICIES, SWITCH_WORDS
from hil.files.local_code import hash_class, hash_local_code
from hil.files.place import Place, key_of
from hil.files.plugins import is_user_code, load_class
from hil.files.yaml_file import plain
from hil.policies import PolicyError
from hil.policies.registry import checked_settings, find_policy

_LONGEST_LABEL = 200
_TEXT = (str, str | None, "str", "str | None")
_CALLS = {"select": ("t",), "update": ("t", "arm", "reward_db")}


def read_policies(listed: Place, axes: Mapping[str, Place]) -> list[tuple[PolicySpec, Place]]:
    """Each policy with its place in the file. `axes` maps `label.setting` to a list of values."""
    several = isinstance(listed.value, list | tuple)
    places = [listed / index for index in range(len(listed.value))] if several else [listed]
    specs = [(_read_one(place), place) for place in places]
    labels = {spec.label.lower(): spec.label for spec, _ in specs}
    for key, axis in axes.items():
        if (label := key.rpartition(".")[0]).lower() not in labels:
            raise axis.error(f"no policy is labelled '{label}'; {nearest(label, labels.values())}")

    varied = [each for spec, place in specs for each in _vary(spec, place, axes)]
    if len(varied) > MAX_POLICIES:
        raise listed.error(f"with vary there are {len(varied)} policies, and the limit is {MAX_POLICIES}")
    seen = set()
    for spec, place in varied:
        if spec.label in seen:
            raise place.error(f"two policies are labelled '{spec.label}'; give each its own label")
        seen.add(spec.label)
    return varied


def check_policy(spec: PolicySpec, place: Place, arms: Arms) -> None:
    """Build the policy once, which also compiles it."""
    try:
        Player(spec, arms, seed=0, trial=0)
    except PolicyError as error:
        raise (place / error.setting if error.setting else place).error(str(error)) from None
    except Exception as error:
        raise place.error(f"cannot build '{spec.label}': {describe(error)}") from error
    for method, arguments in _CALLS.items() if spec.cls else ():
        if not inspect.isfunction(inspect.getattr_static(spec.cls, method, None)):
            continue
        try:
            inspect.signature(getattr(spec.cls, method), follow_wrapped=False).bind(
                "self", *arguments, context=None
            )
        except TypeError:
            raise place.error(
                f"'{spec.label}' needs {method}(self, {', '.join(arguments)}, context=None)"
            ) from None


def _read_one(place: Place) -> PolicySpec:
    given = place.value if isinstance(place.value, Mapping) else {}
    named = place / "name" if given else place
    name, cls, sha256, code_sha256 = named.value, None, None, {}
    if isinstance(name, type):
        with named.blamed():
            cls, code_sha256 = name, hash_class(name)
        name = f"{cls.__module__}:{cls.__qualname__}"
    elif not isinstance(name, str):
        raise named.error("a policy is a name, or a mapping such as {name: gp-ucb, window: 25}")
    elif is_user_code(name):
        with named.blamed():
            loaded = load_class(name, "select")
        cls, name, sha256, code_sha256 = loaded.cls, loaded.name, loaded.sha256, loaded.code_sha256
    else:
        name = name.lower()
        with named.blamed(), contextlib.suppress(PolicyError):  # `check_policy` explains that.
            code_sha256 = hash_local_code([find_policy(name).__module__])  # A plug-in may be the user's own.

    label = (place / "label").value
    label = (cls.__name__ if cls else name) if label is None else label
    if isinstance(label, bool):
        raise (place / "label").error("true and false are switches; put the word in quotes")
    if not isinstance(label, str | int | float) or not 0 < len(str(label)) <= _LONGEST_LABEL:
        raise (place / "label").error(f"a label is text of up to {_LONGEST_LABEL} characters")
    if not str(label).isprintable():
        raise (place / "label").error("a label is one line of printable text")
    if (place / "seed").value is not None:
        raise (place / "seed").error("a policy's seed comes from the experiment's seed and the trial")
    settings = {
        str(key): _setting(cls, key, value)
        for key, value in given.items()
        if str(key).lower() not in ("name", "label")
    }
    spec = PolicySpec(
        name=name, label=str(label), settings=settings, sha256=sha256, code_sha256=code_sha256, cls=cls
    )
    _check_integers(spec, {key: place / key for key in settings})
    return spec


def _vary(spec: PolicySpec, place: Place, axes: Mapping[str, Place]) -> list[tuple[PolicySpec, Place]]:
    own = {
        key.rpartition(".")[2]: axis
        for key, axis in axes.items()
        if key.rpartition(".")[0].lower() == spec.label.lower()
    }
    if not own:
        return [(spec, place)]
    first = next(iter(own.values()))
    if math.prod(len(axis.value) for axis in own.values()) > MAX_POLICIES:
        raise first.error(f"this makes more than the limit of {MAX_POLICIES} policies")
    varied = []
    for values in itertools.product(*(axis.value for axis in own.values())):
        changes = {
            setting: _setting(spec.cls, setting, value) for setting, value in zip(own, values, strict=True)
        }
        label = " ".join([spec.label, *(f"{setting}={value}" for setting, value in changes.items())])
        copy = spec.model_copy(update={"label": label, "settings": merge(spec.settings, changes)})
        typed = zip(own.items(), values, strict=True)
        _check_integers(copy, {key: replace(axis, value=value) for (key, axis), value in typed})
        varied.append((copy, Place({}, first.where, f"policy '{label}'")))
    return varied


def _check_integers(spec: PolicySpec, typed: Mapping[str, Place]) -> None:
    """The spec's settings no longer tell `2.000` from `2.0`, and only the policy knows which are integers."""
    try:
        read = checked_settings(spec.name, spec.cls or find_policy(spec.name), spec.settings) if typed else {}
    except Exception:
        return  # `check_policy` explains it.
    for key, place in typed.items():
        with place.blamed():
            refuse_thousands_point(place.value, read.get(key_of(read, key)))


def _setting(cls: type[Any] | None, key: object, value: Any) -> Any:
    """As typed where a user's class asks for text. Elsewhere `no` is a switch and `1.10` a number."""
    hints = getattr(cls and cls.__init__, "__annotations__", {})
    if hints.get(key_of(hints, key)) in _TEXT and isinstance(value, str | int | float):
        return value if isinstance(value, bool) else str(value)
    return SWITCH_WORDS.get(value.lower(), str(value)) if isinstance(value, str) else plain(value)
