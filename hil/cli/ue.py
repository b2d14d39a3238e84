"""The options and help of `hil ue`. hil.ue_agent does the work."""

from typing import Annotated

from typer import Context, Option


def ue(
    context: Context,
    mqtt: Annotated[str, Option(metavar="URL", help="The broker: mqtt://[user@]host[:port], or mqtts://.")],
    bench: Annotated[str, Option(metavar="NAME", help="The 'name' in the bench file.")],
    id: Annotated[str, Option("--id", metavar="ID", help="This UE's 'id' in the bench file.")],
    cesq: Annotated[str | None, Option(metavar="PORT", help="Poll a modem with AT+CESQ.")] = None,
    qeng: Annotated[str | None, Option(metavar="PORT", help="Poll a Quectel modem with AT+QENG.")] = None,
    cpsi: Annotated[str | None, Option(metavar="PORT", help="Poll a SIMCom modem with AT+CPSI?.")] = None,
    srsue: Annotated[str | None, Option(metavar="FILE", help="Follow srsUE's CSV or JSON metrics.")] = None,
    oai: Annotated[str | None, Option(metavar="FILE", help="Follow an OpenAirInterface gNB's log.")] = None,
    pluto: Annotated[str | None, Option(metavar="URI", help="Measure with the Pluto at this URI.")] = None,
    stdin: Annotated[bool, Option("--stdin", help="Read JSON lines from standard input.")] = False,
    gpsd: Annotated[str | None, Option(metavar="HOST[:PORT]", help="Take the position from gpsd.")] = None,
    nmea: Annotated[str | None, Option(metavar="PORT", help="Take the position from an NMEA port.")] = None,
    window_s: Annotated[float | None, Option(help="How far back a reading may reach. Default: 1.")] = None,
    period_s: Annotated[float | None, Option(help="Between readings. Default: 0.2.")] = None,
    timeout_s: Annotated[float | None, Option(help="For the device's answer. Default: 1.")] = None,
    baud: Annotated[int | None, Option(help="The modem's. Default: 115200.")] = None,
    nmea_baud: Annotated[int | None, Option(help="Default: 9600.")] = None,
    rat: Annotated[str | None, Option(metavar="lte|nr", help="Default: NR if it has a value.")] = None,
    lte_sinr: Annotated[
        str | None, Option(metavar="db|x/5-20|2x-20", help="The modem's LTE SINR scale. Default: no SINR.")
    ] = None,
    carrier: Annotated[int | None, Option(help="Which of srsUE's carriers. Default: 0.")] = None,
    rnti: Annotated[
        str | None, Option(metavar="HEX", help="Which of the gNB's UEs, if it has several.")
    ] = None,
    frequency_hz: Annotated[float | None, Option(help="Where the Pluto listens.")] = None,
    rx_gain_db: Annotated[
        int | None, Option(help="Fixes the Pluto's gain. Default: 20, less while it would clip.")
    ] = None,
    metric: Annotated[
        str | None, Option(metavar="tone_power|rsrp", help="The Pluto's. Default: tone_power.")
    ] = None,
    spool: Annotated[
        str | None, Option(metavar="DIR", help="Where reports wait. Default: ~/.local/state/hil.")
    ] = None,
    spool_mb: Annotated[float | None, Option(help="Past this, the oldest go. Default: 256.")] = None,
    password_env: Annotated[
        str | None, Option(metavar="NAME", help="The password's variable. Default: HIL_MQTT_PASSWORD.")
    ] = None,
    ca_file: Annotated[str | None, Option(metavar="FILE", help="Trust this TLS authority.")] = None,
    cert_file: Annotated[str | None, Option(metavar="FILE", help="This UE's TLS certificate.")] = None,
    key_file: Annotated[str | None, Option(metavar="FILE", help="That certificate's key.")] = None,
) -> None:
    """Run beside a UE, and publish its RSRP and position."""
    from hil.ue_agent.command import run_agent

    run_agent(context.params)
