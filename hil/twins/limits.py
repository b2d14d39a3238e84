"""Refuses a bench that the twins would serve without modelling it.

Their world holds one source, one receiver, one surface between the two and one stage under the receiver.
"""

from collections.abc import Mapping

from hil.config.node import ConfigNode
from hil.sims.twins.base import Role


def refuse_unmodelled(bench: ConfigNode, roles: Mapping[str, Role], controls: list[str], meter: str) -> None:
    """Raise `BadInput` at the first device whose role is taken, or that could not change the meter's reading."""
    holders: dict[str, str] = {}
    for name, role in roles.items():
        at, on_the_path = bench / "devices" / name, role.kind in ("surface", "stage")
        places = {
            role.kind: on_the_path,
            "transmitter": role.transmits,
            "receiving array": role.kind == "array" and (name == meter or not role.transmits),
        }
        for place in filter(places.get, places):
            if holders.setdefault(place, name) != name:
                raise at.error(f"the twins model one {place}, and '{holders[place]}' is one already")
        if name in controls and name != meter and not on_the_path:
            raise (bench / "control" / name).error(
                f"the arms of '{name}' would change nothing that '{meter}' measures: they act where its twin "
                f"only receives. The twins need 'measure: {name}'"
            )
        if role.transmits and not roles[meter].receives_transmitter:
            raise (at / "transmit").error(
                f"the twin of '{meter}' receives the world's own source, such as a base station, and not '{name}'"
            )
