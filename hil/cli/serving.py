"""`hil twin`."""

import asyncio
import shlex
import sys
from pathlib import Path
from typing import Annotated, Any

import yaml
from pydantic import Field, TypeAdapter

from hil.engine.stop import Stop, run_to_end
from hil.errors import BadInput
from hil.files.place import Place
from hil.record.writer import replace_file
from hil.twins import Twins

_HEADER = "# Twins on this machine. It holds while 'hil twin' runs.\n"
_Rates = TypeAdapter(dict[str, Annotated[float, Field(ge=0, le=1)]])


def serve_twins(
    bench: str, out: Path | None, seed: int, settings: list[str], latency_ms: float, faults: list[str]
) -> None:
    if out and out.exists() and not (out.is_file() and out.read_bytes().startswith(_HEADER.encode())):
        raise BadInput(f"{out} exists, and 'hil twin' did not write it; choose another --out")
    by_owner: dict[str, dict[str, Any]] = {}
    for key, value in _pairs("--set", settings).items():
        owner, _, setting = key.rpartition(".")
        by_owner.setdefault(owner or "world", {})[setting] = value
    twins = Twins(bench, world=by_owner.pop("world", None), quirks=by_owner, seed=seed)
    rates = _pairs("--fault", faults)
    for twin in twins.served:
        twin.faults.latency_s = latency_ms / 1e3
        with Place(rates, "--fault").blamed():
            twin.faults.inject_at_random(_Rates.validate_python(rates))

    stop = Stop()
    with stop.on_signals(), twins:
        text = _HEADER + yaml.safe_dump(
            twins.bench, sort_keys=False, default_flow_style=None, allow_unicode=True
        )
        text += _agent_commands(twins)
        if out:
            replace_file(out, text.encode())
        print(text, flush=True)
        print("Serving until Ctrl-C.", file=sys.stderr)
        run_to_end(stop.guard(asyncio.Event().wait()))
    stop.raise_if_signalled()


def _agent_commands(twins: Twins) -> str:
    """With a spool of their own, so that no simulated report is ever sent to a real bench of the same name."""
    commands = [
        f'# hil {shlex.join(twins.agent_arguments(ue_id))} --spool twin-spool --mqtt "$BROKER"\n'
        for ue_id in twins.ues
    ]
    return (
        "".join(["# With BROKER set to the experiment's 'mqtt' address, run:\n", *commands])
        if commands
        else ""
    )


def _pairs(option: str, given: list[str]) -> dict[str, Any]:
    pairs = {}
    for item in given:
        key, equals, value = item.partition("=")
        try:
            pairs[key] = yaml.safe_load(value)
        except yaml.YAMLError:
            equals = ""
        if not equals:
            raise BadInput(f"{option} {item}: write KEY=VALUE, with the value as in a YAML file")
    return pairs
