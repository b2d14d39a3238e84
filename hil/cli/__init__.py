"""The `hil` command. Each command imports what it needs when it runs, so that `--help` is quick."""

import contextlib
import logging
import sys
from typing import Annotated

import typer

from hil.cli import benches, calibrate, cdl, doctor, results, running, starting, ue, watch
from hil.errors import HilError

app = typer.Typer(
    help="Run bandit beam and RIS policies on real, twinned and simulated benches.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"hil {version('hil-testbed')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the release.")
    ] = False,
) -> None:
    pass


app.command()(running.demo)
app.command()(starting.init)
app.command("list")(starting.list_all)
app.command()(running.run)
app.command()(running.resume)
app.command()(results.report)
app.command()(results.export)
app.command()(benches.record)
app.command()(cdl.cdl)
app.command()(doctor.doctor)
app.command()(calibrate.calibrate)
app.command()(benches.safe)
app.command()(benches.twin)
app.command()(ue.ue)
app.command()(watch.watch)


def main() -> None:
    """Run the command line. A `HilError` becomes one message and its exit status."""
    messages = logging.StreamHandler()
    messages.setFormatter(logging.Formatter("hil: %(message)s"))
    logging.getLogger("hil").addHandler(messages)
    try:
        app(prog_name="hil")
    except HilError as error:
        with contextlib.suppress(OSError):
            print(f"hil: {error}", file=sys.stderr)
        sys.exit(error.exit_status)
