"""Libraries, connections, firmware and the broker."""

import contextlib
import re
import time
from collections.abc import Mapping
from typing import Any

from hil.config.mqtt import MqttSettings
from hil.doctor.session import DiagnosticSession, in_words
from hil.doctor.ue import check_reports
from hil.drivers import DeviceFault, DeviceUnusable, SettingError
from hil.drivers.diagnostics import CannotCheck, Check
from hil.drivers.radio.connection import Catalogue
from hil.drivers.radio.libiio import INSTALL_HINT, load_libiio, load_pyadi
from hil.drivers.radio.link import IioLink
from hil.drivers.radio.muting import PHY
from hil.drivers.radio.phaser import Phaser
from hil.drivers.radio.radio import Radio
from hil.drivers.radio.sdr import ADC, EXTEND_RANGE, SECOND_RECEIVER
from hil.drivers.serial.grbl import Grbl
from hil.drivers.serial.link import STABLE_NAMES, PortSettings, SerialLink
from hil.drivers.ue.driver import Ue
from hil.mqtt.publisher_handle import listen_on_loopback

ADVISED_FIRMWARE = (0, 39)
_SHOWN = ("model", "serial", "firmware")
_FIND_THE_PORT = f"set 'port' to this device's own entry in {STABLE_NAMES}"


def check_libraries(session: DiagnosticSession) -> None:
    """Only radios need anything that pip does not bring."""
    radios = [name for name, device in session.devices.items() if isinstance(device, Radio)]
    check = session.check("libraries")
    if not radios:
        return check.ok("every driver loads")
    try:
        version = "{}.{}".format(*load_libiio().version)
        adi = load_pyadi()
    except DeviceUnusable as error:
        check.fail(str(error).removesuffix(f"; {INSTALL_HINT}"), INSTALL_HINT)
    else:
        return check.ok(f"libiio {version}, pyadi-iio {adi.__version__}")
    for name in radios:
        session.patients[name].failure = CannotCheck("needs the libraries")
    return None


async def check_connection(session: DiagnosticSession, name: str) -> None:
    """Once the bench has tried to connect."""
    device, failure = session.devices[name], session.patients[name].failure
    identity, check = session.bench.identities[name], session.check("connection", name)
    if isinstance(device, Radio):
        await _check_radio(session, name, failure, identity)
    elif isinstance(device, Ue) and not failure:
        await check_reports(session, check, name, device)
    elif not failure:
        check.ok(_answers(identity))
    elif isinstance(failure, CannotCheck):
        check.skip(str(failure))
    elif isinstance(failure, ImportError):
        check.fail(f"its driver lacks a library: {failure}", "install it")
    elif isinstance(settings := getattr(device, "settings", None), PortSettings):
        with contextlib.suppress(DeviceFault):
            await session.patients[name].close()
        banner = "Grbl" if isinstance(device, Grbl) else getattr(settings, "banner", None)
        await _explain_port(check, settings, failure, banner)
    else:
        check.fail(in_words(failure), "check its power, its cable and its settings in the bench file")


def _answers(identity: Mapping[str, Any]) -> str:
    return ", ".join(["it answers", *(f"{key} {identity[key]}" for key in _SHOWN if identity.get(key))])


async def _explain_port(check: Check, settings: PortSettings, failure: Exception, banner: str | None) -> None:
    port = settings.port
    if not isinstance(failure, DeviceFault):
        check.fail(in_words(failure), "do as that says, and run this again")
    elif isinstance(port, str):  # On the network.
        check.fail(str(failure), "power it, and check the address in 'port'")
    elif failure.status == "link-lost":
        check.fail(f"wrong port, or unplugged: {failure}", f"plug it in, or {_FIND_THE_PORT}")
    elif (heard := await _listen(settings)) and not (banner and banner.encode() in heard):
        message = f"wrong port or baud rate: what answers on {port} says {repr(heard[:40])[1:]}"
        check.fail(message, f"{_FIND_THE_PORT}, and check 'baud'")
    else:
        message = f"it is silent: {port} opens, but the device does not answer"
        check.fail(message, f"power it and check 'baud'; if another board is on that port, {_FIND_THE_PORT}")


async def _listen(settings: PortSettings) -> bytes | None:
    """What comes back for an empty line, which commands nothing, or unasked from a board that restarts."""
    link = SerialLink(settings)
    try:
        await link.open()
        await link.send(b"\n")
        heard = await link.skip_past(re.compile(rb"\S[^\r\n]*"), time.monotonic() + settings.boot_s)
        return heard and heard.strip()
    except (DeviceFault, DeviceUnusable):
        return None
    finally:
        await link.close()


async def _check_radio(
    session: DiagnosticSession, name: str, failure: Exception | None, identity: Mapping[str, Any]
) -> None:
    radio, check = session.devices[name], session.check("connection", name)
    is_phaser = isinstance(radio, Phaser)
    uri = radio.settings.sdr_uri if is_phaser else radio.settings.uri
    cause = in_words(failure) if failure else ""
    catalogue = None
    if isinstance(failure, CannotCheck):
        check.skip(cause)
    elif not failure or SECOND_RECEIVER in cause or EXTEND_RANGE in cause:
        check.ok(_answers(identity))
    else:
        keys = "'uri' (the Pi) and 'sdr_uri' (the Pluto)" if is_phaser else "'uri'"
        check.fail(cause, f"check its power and cables, and look for a wrong address or port in {keys}")
    if failure and not isinstance(failure, CannotCheck):
        catalogue = await _look_at(uri, radio.settings.timeout_s)

    versions = catalogue.identity if catalogue else identity.get("sdr")
    _check_firmware(session.check("firmware", name), versions)
    if is_phaser:
        receivers = session.check("receivers", name)
        if failure and not catalogue:
            receivers.skip("needs the Pluto to answer")
        elif catalogue and (ADC, "voltage3", False) not in catalogue.channels:
            problem, _, remedy = SECOND_RECEIVER.partition(". ")
            receivers.fail(f"the Pluto {problem}", remedy)
        else:
            receivers.ok("the Pluto has both")
    if EXTEND_RANGE in cause:
        problem, _, remedy = cause.partition(". ")
        session.check("tuning range", name).fail(problem, remedy)
    if is_phaser and radio.settings.beam_memory:
        with session.checking("beam memory", name) as memory:
            session.need(name)
            if identity["beam_memory"]:
                memory.ok("recalled beams read as written ones do")
            else:
                memory.warn("it did not pass its self-test", "remove 'beam_memory', or give it a source")


async def _look_at(uri: str, timeout_s: float) -> Catalogue | None:
    """What a Pluto offers, whatever kept its driver from setting it up. Nothing is written."""
    link = IioLink(uri, timeout_s)
    try:
        await link.look_up()
        await link.open()
        return link.catalogue if PHY in link.catalogue.device_ids else None
    except (DeviceFault, DeviceUnusable):
        return None
    finally:
        await link.close()


def _check_firmware(check: Check, versions: Mapping[str, str] | None) -> None:
    if versions is None:
        return check.skip("needs the Pluto to answer")
    if not (number := re.search(r"(\d+)\.(\d+)", versions.get("fw_version", ""))):
        return check.skip("the Pluto does not state its version")
    message = f"Pluto {versions['fw_version']}, iiod {versions['iiod']}"
    if tuple(map(int, number.groups())) < ADVISED_FIRMWARE:
        return check.warn(message, "update the Pluto's firmware to {}.{} or later".format(*ADVISED_FIRMWARE))
    return check.ok(message)


async def check_broker(check: Check, settings: MqttSettings | None) -> None:
    """Logs in, and publishes nothing."""
    if settings is None:
        return check.skip("none is named; give --mqtt URL, or an experiment that has one")
    if settings.url is None:
        try:
            listen_on_loopback(settings.port).close()
        except SettingError as error:
            return check.fail(*str(error).split("; ", 1))
        return check.ok("the embedded broker can listen on loopback")
    import aiomqtt

    from hil.mqtt.client import explain, make_client

    try:
        async with make_client(settings):
            pass
    except aiomqtt.MqttError as error:
        return check.fail(explain(error, settings), "start the broker, or correct its address and login")
    return check.ok(f"{settings.url} accepts us")
