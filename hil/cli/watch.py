"""`hil watch`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option


def watch(
    source: Annotated[str, Argument(metavar="URL|DIR", help="A broker, as mqtt://host, or a run's folder.")],
    bench: Annotated[str | None, Option(metavar="NAME", help="Which of the broker's benches.")] = None,
    speed: Annotated[float, Option(min=0, max=1e6, help="Playback speed of a finished run.")] = 1.0,
    host: Annotated[
        str, Option(metavar="ADDRESS", help="Listen here. Beyond loopback, set HIL_WATCH_SECRET.")
    ] = "127.0.0.1",
    port: Annotated[int | None, Option(min=0, max=65535, help="Default: 8765, or else a free one.")] = None,
    https: Annotated[
        Path | None, Option(metavar="FILE", help="Serve over TLS, with the certificate and key in this file.")
    ] = None,
    browser: Annotated[bool, Option(help="Open the page, given a display and a terminal.")] = True,
    password_env: Annotated[
        str | None, Option(metavar="NAME", help="The variable with the broker's password.")
    ] = None,
    ca_file: Annotated[str | None, Option(metavar="FILE", help="The broker's CA certificate.")] = None,
    cert_file: Annotated[str | None, Option(metavar="FILE", help="Our certificate for the broker.")] = None,
    key_file: Annotated[str | None, Option(metavar="FILE", help="Its key.")] = None,
) -> None:
    """Serve a page that shows a run, live or played back."""
    from hil.stop import Stop
    from hil.watch.command import open_source, serve_page

    given = {"password_env": password_env, "ca_file": ca_file, "cert_file": cert_file, "key_file": key_file}
    shown = open_source(source, bench, speed, {key: value for key, value in given.items() if value})
    with Stop().on_signals() as stop:
        serve_page(shown, stop, host, port, https, browser)
