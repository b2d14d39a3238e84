"""`hil cdl`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from hil.errors import BadInput


def cdl(
    model: Annotated[str, Argument(help="A, B or C have no line of sight; D and E have one.")],
    out: Annotated[Path, Option(metavar="DIR", help="A new or empty folder.")],
    drops: Annotated[int, Option(help="Independent channels, one after another in the trace.")] = 1,
    rows: Annotated[int, Option(help="Sweeps of each drop.")] = 1000,
    row_ms: Annotated[float, Option(help="From one sweep to the next.")] = 1.0,
    speed_kmh: Annotated[float, Option(help="Of the UE. Paths fade, and their angles stay.")] = 3.0,
    columns: Annotated[int, Option(help="Elements, half a wavelength apart.")] = 16,
    beams: Annotated[int, Option(help="From -60 to 60 degrees.")] = 64,
    frequency_hz: Annotated[float, Option(help="The carrier.")] = 28e9,
    bandwidth_hz: Annotated[float, Option(help="Power is the mean over this band.")] = 100e6,
    delay_spread_ns: Annotated[float, Option(help="Rms.")] = 30.0,
    snr_db: Annotated[float, Option(help="Mean SNR of one isotropic element.")] = 10.0,
    seed: Annotated[int, Option(help="Draws the channels, and how far the array is turned in each.")] = 1,
) -> None:
    """Save beam sweeps of a Sionna CDL channel as a trace, with a bench file that replays it."""
    given = {name: value for name, value in locals().items() if name != "out"}

    from importlib.util import find_spec

    import yaml

    from hil.campaign.recording import TRACE_FILE
    from hil.config.node import ConfigNode
    from hil.record.folder import refuse_to_overwrite
    from hil.record.writer import make_folder, replace_file
    from hil.sims import sionna_cdl

    settings = ConfigNode(given, "cdl").read(sionna_cdl.CdlSettings)
    refuse_to_overwrite(out)
    if not find_spec("sionna"):
        raise BadInput("cdl needs Sionna. In the project's folder, run: pip install '.[sionna]'")
    from sionna import __version__

    lines = [",".join(f"{azimuth_deg:.4f} deg" for azimuth_deg in settings.azimuths_deg)]
    for _, sweeps_db in sionna_cdl.drops(settings):
        lines += [",".join(f"{level_db:.3f}" for level_db in sweep) for sweep in sweeps_db]
    bench = {
        "name": f"cdl-{settings.model.lower()}",
        "tti_ms": settings.row_ms,
        "devices": {"trace": {"driver": "replay", "file": TRACE_FILE, "unit": "dB"}},
        "control": {"trace": "steering"},
        "measure": "trace",
    }
    origin = f"# Simulated by Sionna {__version__}, in dB above the noise: {settings}\n"
    make_folder(out)
    replace_file(out / TRACE_FILE, "\n".join([*lines, ""]).encode())
    replace_file(out / "bench.yaml", (origin + yaml.safe_dump(bench, sort_keys=False)).encode())
    print(f"Replay it with 'bench: {out / 'bench.yaml'}'")
