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
    """Mute every transmitter on a bench, and name any device that is not known to be safe."""
    from hil.bench.safe import make_safe
    from hil.errors import DeviceFailed
    from hil.stop import run_to_end

    outcomes = run_to_end(make_safe(bench))
    for name, outcome in outcomes.items():
        print(f"{name}: {outcome.text}", flush=True)
    if unsafe := [name for name, outcome in outcomes.items() if not outcome.safe]:
        raise DeviceFailed(f"not known to be safe: {', '.join(unsafe)}. Switch it off, or cut its power.")


def twin(
    bench: Annotated[
        str, Argument(metavar="[BENCH]", help="A real bench's file, or a template from 'hil list'.")
    ] = "phaser",
    out: Annotated[Path | None, Option(metavar="FILE", help="Write the twins' bench file here too.")] = None,
    experiment: Annotated[
        Path | None, Option(metavar="FILE", help="Print each 'hil ue' command for this experiment's broker.")
    ] = None,
    seed: Annotated[int, Option(min=0, help="Draws the channel, the noise and the faults.")] = 1,
    settings: Annotated[
        list[str] | None,
        Option("--set", metavar="KEY=VALUE", help="Such as world.speed_kmh=4 or array.swapped_cables=true."),
    ] = None,
    clean: Annotated[
        bool,
        Option("--clean", help="No phase noise, sidebands, drift or modem filter but what --set asks for."),
    ] = False,
    latency_ms: Annotated[float, Option(min=0, max=60_000, help="Added to each round trip.")] = 0.0,
    fault: Annotated[
        list[str] | None,
        Option(
            metavar="KIND=RATE", help="timeout, late-reply, cut, reset, corrupt or hang, for each exchange."
        ),
    ] = None,
) -> None:
    """Serve simulated devices over the real protocols until stopped, and print a bench file for them."""
    from hil.cli.serving import serve_twins

    serve_twins(bench, experiment, out, seed, settings or [], clean, latency_ms, fault or [])
