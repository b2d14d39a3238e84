"""The command that calibrates a bench."""

import contextlib
from pathlib import Path
from typing import Annotated

from typer import Option

from hil.cli.benches import BenchArgument


def calibrate(
    bench: BenchArgument,
    out: Annotated[Path, Option(metavar="FILE", help="The JSON file to write. A plot goes beside it.")],
    source_azimuth_deg: Annotated[
        float, Option(metavar="DEG", help="Where the array's source stands, as its beams count azimuth.")
    ] = 0.0,
    level_dbm: Annotated[
        float | None, Option(metavar="DBM", help="The known level at the receiver; readings are then in dBm.")
    ] = None,
    only: Annotated[
        list[str] | None,
        Option(
            metavar="PART", help="array, surface, power or drivers; may be repeated. FILE keeps the rest."
        ),
    ] = None,
    tile: Annotated[
        tuple[int, int] | None,
        Option(metavar="ROWS COLUMNS", help="The cells of a surface that are probed as one."),
    ] = None,
    direct_path: Annotated[
        bool, Option(help="Whether any signal may reach the receiver other than by the surface.")
    ] = True,
    import_adi: Annotated[
        Path | None,
        Option(metavar="DIR", help="Convert ADI's *_val.pkl files instead of measuring the array."),
    ] = None,
    plot: Annotated[bool, Option(help="Draw before and after.")] = True,
) -> None:
    """Measure an array's elements, a surface's levels, absolute power and drivers' own parts."""
    from rich.console import Console
    from rich.status import Status

    from hil import calibrating
    from hil.calibrating.summary import summarise

    errors = Console(stderr=True, highlight=False)

    def show(stage: str, captures: int) -> None:
        with contextlib.suppress(OSError):  # The terminal may have gone.
            if errors.is_terminal:
                status.update(f"{stage}: {captures} captures")
            elif stage not in announced:
                announced.add(stage)
                errors.out(f"Measuring: {stage}")

    announced: set[str] = set()
    with Status("connecting", console=errors) as status:
        result = calibrating.calibrate(
            bench,
            out,
            plot=plot,
            show=show,
            source_azimuth_deg=source_azimuth_deg,
            level_dbm=level_dbm,
            only=[part.lower() for part in only or ()],
            tile=tile,
            direct_path=direct_path,
            import_adi=import_adi,
        )
    print(*summarise(result), sep="\n")
    print(f"\nWrote {out}. To apply it, the bench needs 'calibration: {out.absolute()}'.")
