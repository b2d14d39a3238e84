"""Checks of UEs, which are heard through a broker that the user names."""

import contextlib
import os
import secrets
from pathlib import Path

from hil.config.mqtt import MqttSettings
from hil.doctor.session import DiagnosticSession
from hil.drivers.diagnostics import CannotCheck, Check
from hil.drivers.ue.driver import WHY_UNMEASURED, Ue
from hil.drivers.ue.probe import wait_until
from hil.mqtt.topics import Topics


def join_ues(
    session: DiagnosticSession, broker: MqttSettings | None
) -> contextlib.AbstractAsyncContextManager[None]:
    """Inside, the bench's UEs are heard and pinged, and nothing is recorded. Call it before connecting."""
    if not (remote := session.bench.remote):
        return contextlib.nullcontext()
    if not (broker and broker.url and session.diagnosis.find("broker").status == "ok"):
        patient = next(patient for patient in session.patients.values() if patient.device is remote)
        patient.failure = CannotCheck("needs the broker that its UEs report to: give --mqtt URL")
        return contextlib.nullcontext()
    from hil.mqtt.ue_subscriber import UeSubscriber

    topics, client_id = Topics(session.bench.file.name), f"doctor-{secrets.token_hex(4)}"
    remote.post = uplink = UeSubscriber(broker, topics, client_id, Path(os.devnull), persistent=False)
    return uplink.serving(remote)


async def check_reports(session: DiagnosticSession, check: Check, name: str, device: Ue) -> None:
    """Whether every UE reports, within the time that a run would wait."""

    def silent() -> list[str]:
        return [ue for ue, health in device.health().items() if health["state"] != "ok"]

    await wait_until(lambda: not silent(), device.patience_s)
    if not silent():
        return check.ok(f"reports come from {', '.join(device.senders)}")
    message = f"no report came from {', '.join(silent())} in {device.patience_s:g} s"
    session.patients[name].failure = CannotCheck(message)
    note = check.fail if device.measures else check.warn
    return note(message, "start 'hil ue' with this broker, this id and the bench's name")


async def check_lag(session: DiagnosticSession, check: Check, device: Ue) -> None:
    """Measures as a run does before its first TTI. There is a finding for each UE."""
    session.need(session.meter, *session.controls)
    prepared = await session.persist(lambda: device.prepare(session.bench, None))
    for ue, found in prepared["ues"].items():
        outcome, held = found["outcome"], f"a report counts after {found['memory_s']:.2g} s on one arm"
        if outcome == "measured":
            response = (
                "lags by {lag_s:.2g} s, smears over {smear_s:.2g} s and leads by at most {lead_s:.2g} s"
            )
            step = f"on a step of {found['contrast_db']:.0f} dB"
            check.ok(f"{ue} {response.format(**found)} {step}; {held}", ue=ue, **found)
        elif outcome == "no-contrast":
            remedy = "check the surface's supply and band, aim both antennas at it, and block the direct path"
            check.warn(f"{ue}: {WHY_UNMEASURED[outcome]}, so {held}", remedy, ue=ue, **found)
        elif outcome == "unsettled":
            remedy = "raise 'longest_hold_s', or keep the modem connected, so that it measures more often"
            check.fail(f"{ue}: {WHY_UNMEASURED[outcome]}", remedy, ue=ue, **found)
        else:
            verdicts = ", ".join(device.health()[ue]["reports"])
            remedy = "check its service, its clock, and the bench's 'unit' and 'cell'"
            check.fail(f"{ue}: {WHY_UNMEASURED[outcome]} ({verdicts})", remedy, ue=ue, **found)
