"""Commands that work on a bench, with no experiment."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

BenchArgument = Annotated[
    str, Argument(metavar="BENCH", help="A bench file, or a scene such as sim:phaser-walk.")
]


def record(
    bench: BenchArgument,
    out: Annotated[Path, Option(metavar="DIR", help="A new or empty folder.")],
    sweeps: Annotated[int, Option(min=1, help="How many times to visit every arm.")] = 100,
    seed: Annotated[int, Option(min=0, help="The channel, on a simulated bench.")] = 1,
) -> None:
    """Save full sweeps as a trace, with a bench file that replays it."""
    from hil.campaign.recording import record_sweeps

    print(f"Replay it with 'bench: {record_sweeps(bench, out, sweeps, seed)}'")


def safe(bench: BenchArgument) -> None:
    """Mute every transmitter on a bench."""
    from hil.engine.assembly import load_devices
    from hil.engine.bench import make_safe
    from hil.engine.stop import run_to_end

    muted = run_to_end(make_safe(load_devices(bench)))
    print(f"Muted: {', '.join(muted)}." if muted else "Nothing on this bench can transmit.")
