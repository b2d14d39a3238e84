"""`hil doctor`: the order of the checks, from the bench file to the diagnosis."""

import asyncio
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from hil.calibrating.job import load_uncalibrated
from hil.calibration.file import Calibration
from hil.config.bench_file import BenchSource, find_bench, read_bench_file
from hil.config.experiment import ExperimentFile
from hil.config.mqtt import MqttSettings
from hil.config.node import ConfigNode
from hil.doctor import response
from hil.doctor.array import Array
from hil.doctor.calibration import check_age, check_calibration
from hil.doctor.connections import check_broker, check_connection, check_libraries
from hil.doctor.receiver import Receiver
from hil.doctor.response import Survey, survey_controls
from hil.doctor.session import DiagnosticSession
from hil.doctor.settling import check_settling
from hil.doctor.ue import check_lag, join_ues
from hil.drivers.diagnostics import CannotCheck, Diagnosis
from hil.drivers.radio.phaser import Phaser
from hil.drivers.radio.pluto import Pluto
from hil.drivers.ue.driver import Ue
from hil.errors import DeviceFailed
from hil.stop import Stop, run_to_end


def examine(bench: BenchSource, mqtt: str | Mapping[str, Any] | None) -> Diagnosis:
    node, broker, tti_ms = read_bench_file(bench), None, None
    if (node / "bench").value is not None:
        node = replace(node, keys="")
        experiment = node.read(ExperimentFile)
        broker, tti_ms, bench = experiment.mqtt, experiment.tti_ms, experiment.bench
        broker_node, node = node / "mqtt", find_bench(node / "bench")
    if mqtt is not None:
        broker_node = ConfigNode(mqtt, "--mqtt")
        broker = broker_node.read(MqttSettings)
    if broker:
        with broker_node.locate_errors():
            broker.tls_context()
    rig = load_uncalibrated(bench)
    session, stop = DiagnosticSession(rig, Diagnosis(rig.file.name)), Stop()
    with stop.on_signals():
        check_libraries(session)
        run_to_end(stop.guard(_examine(session, node, broker, tti_ms or rig.file.tti_ms, stop)))
    stop.raise_if_signalled()
    return session.diagnosis


async def _examine(
    session: DiagnosticSession,
    node: ConfigNode,
    broker: MqttSettings | None,
    tti_ms: float | None,
    stop: Stop,
) -> None:
    await check_broker(session.check("broker"), broker)
    hearing = join_ues(session, broker)
    try:
        async with session.bench.connected(), hearing:
            await asyncio.gather(*(check_connection(session, name) for name in session.devices))
            session.begin()
            calibration = await check_calibration(session, session.check("calibration"), node)
            if calibration:
                with session.checking("calibration age") as check:
                    await check_age(session, check, calibration)
            meter, surveys = session.bench.meter, None
            if isinstance(meter, Phaser | Pluto):
                surveys = await _examine_radio(Receiver(session, meter), calibration)
            elif isinstance(meter, Ue):
                with session.checking("lag", session.meter) as check:
                    await check_lag(session, check, meter)
            else:
                surveys = await _examine_meter(session)
            if calibration and calibration.surface:
                session.check("surface calibration fit").skip("only a new calibration can tell")
            await _examine_controls(session, surveys)
            with session.checking("shortest TTI") as check:
                await response.check_pace(session, check, tti_ms)
            response.check_exchanges(session)
    except DeviceFailed as error:  # From closing: the checks keep their own.
        if stop.requested:
            raise
        session.check("closing").fail(*str(error).rsplit("\n", 1))


async def _examine_radio(receiver: Receiver, calibration: Calibration | None) -> dict[str, Survey] | None:
    """The surveys, if there is a signal."""
    session, name, heard = receiver.session, receiver.session.meter, False
    with session.checking("stale captures", name) as check:
        await receiver.check_stale_captures(check)
    with session.checking("source", name) as check:
        # A refused file may have known where the source is.
        heard = await receiver.check_source(check, session.diagnosis.find("calibration").status == "fault")
    with session.checking("headroom", name) as check:
        await receiver.check_headroom(check, heard)
    if isinstance(receiver.radio, Phaser):
        array = Array(receiver, receiver.radio, calibration)
        with session.checking("cables", name) as check:
            await array.check_cables(check, heard)
        with session.checking("elements", name) as check:
            await array.check_elements(check)
        with session.checking("calibration fit", name) as check:
            await array.check_fit(check)
    return receiver.surveys if heard else None


async def _examine_meter(session: DiagnosticSession) -> dict[str, Survey] | None:
    with session.checking("readings", session.meter) as check:
        surveys = await survey_controls(session)
        readings = [await session.read(), *(reading for one in surveys.values() for reading in one.readings)]
        if response.check_readings(check, readings, session.metric.unit):
            return surveys
    return None


async def _examine_controls(session: DiagnosticSession, surveys: dict[str, Survey] | None) -> None:
    def survey_of(*names: str) -> dict[str, Survey]:
        session.need(session.meter, *names)
        if isinstance(session.bench.meter, Ue):
            raise CannotCheck("with a UE, see 'lag'")
        if surveys is None:
            raise CannotCheck("needs a signal")
        return surveys

    for name in session.controls:
        with session.checking("settling", name) as check:
            await check_settling(session, check, name, survey_of(name)[name].ranked)
    if surveys and (session.extra_settle_s or session.stale_readings):
        surveys = await survey_controls(session)
    for name in session.controls:
        with session.checking("effect", name) as check:
            await response.check_effect(session, check, name, survey_of(name)[name])
    with session.checking("noise", session.meter) as check:
        survey_of()
        await response.check_noise(session, check)
