"""Moves a recorded run to new addresses of the same units."""

from collections.abc import Iterator, Mapping
from typing import Any

from hil.bench.building import build_bench
from hil.bench.units import Record, without_addresses
from hil.campaign.plan import Condition, Plan
from hil.config.bench_file import merge, varied_bench
from hil.config.node import ConfigNode, key_of
from hil.drivers.identity import addresses
from hil.record.schema import Manifest
from hil.record.writer import to_json


def at_new_addresses(condition: Condition, given: ConfigNode, recorded_bench: Record) -> Condition:
    """The condition on the given bench, which may differ from its own in addresses alone."""
    before, settings = condition.bench.resolved, given.value
    for name, entry in without_addresses(before)["devices"].items():
        # A driver that has gained settings may have new defaults too: what the file leaves out stays as it was.
        is_older = before["devices"][name].keys() != recorded_bench["devices"].get(name, {}).keys()
        if is_older and (given / "devices" / name).value:
            settings = merge({"devices": {name: entry}}, settings)
    for key, value in condition.values.items():
        if key != "prompt":
            settings = varied_bench(
                settings, key, _as_resolved(value, _at(ConfigNode(before, ""), key).value)
            )
    node = ConfigNode(settings, given.where, given.keys)
    bench = build_bench(node)
    for keys, old, new in _differences(without_addresses(before), without_addresses(bench.resolved)):
        for step in keys:
            node /= step
        raise node.error(
            f"the run has {_shown(old)}, and this bench {_shown(new)}; only addresses may change"
        )
    return Condition(condition.values, bench)


def adopt_addresses(manifest: Manifest, plan: Plan) -> list[dict[str, Any]]:
    """Puts the plan's addresses in the manifest, and returns each change."""
    moves = []
    for stored, condition in zip(manifest["conditions"], plan.conditions, strict=True):
        for name, entry in stored["bench"]["devices"].items():
            now = condition.bench.resolved["devices"][name]
            for setting in sorted((addresses(entry) | addresses(now)).keys() & entry.keys() & now.keys()):
                move = {"device": name, "setting": setting, "before": entry[setting], "now": now[setting]}
                if entry[setting] != now[setting] and move not in moves:
                    moves.append(move)
                entry[setting] = now[setting]
    manifest["bench"] = manifest["conditions"][0]["bench"]
    return moves


def _at(bench: ConfigNode, dotted: str) -> ConfigNode:
    for key in dotted.split(".")[1:]:
        bench /= key
    return bench


def _as_resolved(varied: Any, resolved: Any) -> Any:
    """A value under `vary` as the run read it, since a relative path started at the experiment's file."""
    if isinstance(varied, Mapping) and isinstance(resolved, Mapping):
        return {key: _as_resolved(item, resolved.get(key_of(resolved, key))) for key, item in varied.items()}
    return resolved


def _differences(
    old: Any, new: Any, keys: tuple[str, ...] = ()
) -> Iterator[tuple[tuple[str, ...], Any, Any]]:
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            yield from _differences(old.get(key), new.get(key), (*keys, key))
        if keys == ("control",) and list(old) != list(new):  # The order is that of an arm's two parts.
            yield keys, list(old), list(new)
    elif old != new:
        yield keys, old, new


def _shown(value: Any) -> str:
    return "none" if value is None else "one" if isinstance(value, dict) else to_json(value).decode().strip()
