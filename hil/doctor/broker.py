"""Checks the MQTT broker, and listens through it to a bench's UEs."""

import contextlib
import os
import secrets
from pathlib import Path

from hil.config.mqtt import MqttSettings
from hil.doctor.session import DiagnosticSession
from hil.drivers import SettingError
from hil.drivers.diagnostics import CannotCheck, Check
from hil.mqtt.publisher_handle import listen_on_loopback
from hil.mqtt.topics import Topics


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
    from hil.mqtt.client import MqttClient, MqttError, explain

    try:
        async with MqttClient(settings):
            pass
    except MqttError as error:
        return check.fail(explain(error, settings), "start the broker, or correct its address and login")
    return check.ok(f"{settings.url} accepts us")


def subscribe_to_ues(
    session: DiagnosticSession, broker: MqttSettings | None
) -> contextlib.AbstractAsyncContextManager[None]:
    """Inside, the bench's UEs report and are pinged, and nothing is recorded. Call it before connecting."""
    name, remote = session.bench.remote_name, session.bench.remote
    if name is None or remote is None:
        return contextlib.nullcontext()
    if not (broker and broker.url and session.diagnosis.find("broker").status == "ok"):
        session.bench.leave_out(name, CannotCheck("needs the broker that its UEs report to: give --mqtt URL"))
        return contextlib.nullcontext()
    from hil.mqtt.ue_subscriber import UeSubscriber

    topics, client_id = Topics(session.bench.file.name), f"doctor-{secrets.token_hex(4)}"
    remote.report_channel = subscriber = UeSubscriber(
        broker, topics, client_id, Path(os.devnull), persistent=False
    )
    return subscriber.serving(remote)
