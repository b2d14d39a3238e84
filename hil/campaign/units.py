"""Keeps a run, or a pool of runs, on the same physical units, at whatever addresses they are found."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from hil.campaign.plan import Condition, Plan, varied_bench
from hil.drivers.identity import addresses, other_unit, serial_of
from hil.engine.assembly import assemble
from hil.files.bench_file import merge
from hil.files.place import Place, key_of
from hil.record.writer import to_json

Record = Mapping[str, Any]  # A manifest, or a part of one.


def unit_changes(manifest: Record, condition: Record) -> list[str]:
    """Each of a condition's devices that is not the unit which the manifest has on record for it.

    A device is one unit in all conditions, unless `vary` gives it different addresses.
    """
    changes = {}
    for recorded in manifest["conditions"]:
        for name, identity in (condition.get("devices") or {}).items():
            before = (recorded.get("devices") or {}).get(name, {})
            alike = _varied_addresses(recorded, name) == _varied_addresses(condition, name)
            if alike and (change := other_unit(before, identity)):
                changes[name] = f"'{name}' is {change}"
    return list(changes.values())


def moved_without_serial(manifests: Sequence[Record]) -> list[str]:
    """The devices whose addresses differ between runs of one design, and which cannot be told from another."""
    return sorted(
        {
            name
            for first, *others in zip(*(manifest["conditions"] for manifest in manifests), strict=True)
            for other in others
            for name, identity in (other.get("devices") or {}).items()
            if not serial_of(identity) and _addresses(first, name) != _addresses(other, name)
        }
    )


def without_addresses(bench: Record) -> dict[str, Any]:
    """A resolved bench, less the settings that only say where its devices are."""
    devices = {
        name: {key: value for key, value in entry.items() if key not in addresses(entry)}
        for name, entry in bench["devices"].items()
    }
    return {**bench, "devices": devices}


def at_new_addresses(condition: Condition, given: Place, recorded_bench: Record) -> Condition:
    """The condition on the given bench, which may differ from its own in addresses alone."""
    before, settings = condition.bench.resolved, given.value
    for name, entry in without_addresses(before)["devices"].items():
        # A driver that has gained settings may have new defaults too: what the file leaves out stays as it was.
        is_older = before["devices"][name].keys() != recorded_bench["devices"].get(name, {}).keys()
        if is_older and (given / "devices" / name).value:
            settings = merge({"devices": {name: entry}}, settings)
    for key, value in condition.values.items():
        if key != "prompt":
            settings = varied_bench(settings, key, _as_resolved(value, _at(Place(before, ""), key).value))
    place = Place(settings, given.where, given.keys)
    bench = assemble(place)
    for keys, old, new in _differences(without_addresses(before), without_addresses(bench.resolved)):
        for step in keys:
            place /= step
        raise place.error(
            f"the run has {_shown(old)}, and this bench {_shown(new)}; only addresses may change"
        )
    return Condition(condition.values, bench)


def adopt_addresses(manifest: dict[str, Any], plan: Plan) -> list[dict[str, Any]]:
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


def _addresses(condition: Record, device: str) -> dict[str, Any]:
    return addresses(condition["bench"]["devices"].get(device, {}))


def _varied_addresses(condition: Record, device: str) -> dict[str, Any]:
    varied: dict[str, Any] = {}
    for key, value in condition["values"].items():
        varied = varied if key == "prompt" else varied_bench(varied, key, value)
    entry = (Place(varied, "") / "devices" / device).value or {}
    return {key: value for key, value in _addresses(condition, device).items() if key_of(entry, key)}


def _at(bench: Place, dotted: str) -> Place:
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
