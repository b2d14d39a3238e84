"""Runs `hil ue`: checks its options, runs the agent, and prints how many reports were delivered."""

import contextlib
import re
import sys
import time
from collections.abc import Mapping
from typing import Any

from hil.config.mqtt import MqttSettings
from hil.config.node import ConfigNode
from hil.drivers.ue_readers.base import Clock
from hil.errors import BadInput
from hil.stop import Stop, run_to_end
from hil.ue_agent.agent import UeAgent
from hil.ue_agent.options import UeAgentOptions

_BROKER_OPTIONS = ("ca_file", "cert_file", "key_file", "password_env")


def run_agent(given: Mapping[str, Any], clock: Clock = time.time) -> None:
    """`given` holds the command's options, named as in `window_s`. Those that are None are left out."""
    given = {name: value for name, value in given.items() if value is not None}
    broker = {name: given.pop(name) for name in _BROKER_OPTIONS if name in given} | {"url": given.get("mqtt")}
    try:
        node = ConfigNode(given | {"mqtt": ConfigNode(broker, "").read(MqttSettings)}, "")
        options = node.read(UeAgentOptions)
        with node.locate_errors():
            agent = UeAgent(options, clock)
    except BadInput as error:
        raise BadInput(re.sub(r"(?m)^\w+(?=: )|(?<=')(?:url|\w+_file)(?=')", _flag, str(error))) from None
    stop = Stop()
    with stop.on_signals():
        _print(f"Reporting as {options.id} of {options.bench} to {options.mqtt.url}.")
        left = run_to_end(agent.run(stop))
    kept = f"{left:,} are not delivered, and wait in {options.spool_file} for the next start"
    _print(f"Made {agent.stored:,} reports; {kept if left else 'all are delivered'}.")
    stop.raise_if_signalled()


def _flag(key: re.Match[str]) -> str:
    return "--mqtt" if key[0] == "url" else f"--{key[0].replace('_', '-')}"


def _print(text: str) -> None:
    with contextlib.suppress(OSError):  # The terminal may have gone.
        print(text, file=sys.stderr)
