"""`hil doctor`: the order of the checks, from the bench file to the diagnosis."""

import asyncio
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from hil.calibrating.job import load_uncalibrated
from hil.calibration.file import Calibration
from hil.doctor import response
from hil.doctor.array import Array
from hil.doctor.calibration import check_age, check_calibration
from hil.doctor.connections import check_broker, check_connection, check_libraries
from hil.doctor.findings import Diagnosis
from hil.doctor.receiver import Receiver
from hil.doctor.response import Survey, survey_controls
from hil.doctor.settling import check_settling
from hil.doctor.ue import check_lag, join_ues
from hil.doctor.ward import CannotCheck, Ward
from hil.drivers.radio.phaser import Phaser
from hil.drivers.radio.pluto import Pluto
from hil.drivers.ue.driver import Ue
from hil.engine.stop import Stop, run_to_end
from hil.errors import DeviceFailed
from hil.files.bench_file import BenchSource, find_bench, open_bench
from hil.files.experiment import ExperimentFile
from hil.files.place import Place
from hil.mqtt.settings import MqttSettings


def examine(bench: BenchSource, mqtt: str | Mapping[str, Any] | None) -> Diagnosis:
    place, broker, tti_ms = open_bench(bench), None, None
    if (place / "bench").value is not None:
        place = replace(place, keys="")
        experiment = place.read(ExperimentFile)
        broker, tti_ms, bench = experiment.mqtt, experiment.tti_ms, experiment.bench
        broker_place, place = place / "mqtt", find_bench(place / "bench")
    if mqtt is not None:
        broker_place = Place(mqtt, "--mqtt")
        broker = broker_place.read(MqttSettings)
    if broker:
        with broker_place.blamed():
            broker.tls_context()
    rig = load_uncalibrated(bench)
    ward, stop = Ward(rig, Diagnosis(rig.file.name)), Stop()
    with stop.on_signals():
        check_libraries(ward)
        run_to_end(stop.guard(_examine(ward, place, broker, tti_ms or rig.file.tti_ms, stop)))
    stop.raise_if_signalled()
    return ward.diagnosis


async def _examine(
    ward: Ward, place: Place, broker: MqttSettings | None, tti_ms: float | None, stop: Stop
) -> None:
    await check_broker(ward.check("broker"), broker)
    hearing = join_ues(ward, broker)
    try:
        async with ward.bench.connected(), hearing:
            await asyncio.gather(*(check_connection(ward, name) for name in ward.devices))
            ward.begin()
            calibration = await check_calibration(ward, ward.check("calibration"), place)
            if calibration:
                with ward.checking("calibration age") as check:
                    await check_age(ward, check, calibration)
            meter, surveys = ward.bench.meter, None
            if isinstance(meter, Phaser | Pluto):
                surveys = await _examine_radio(Receiver(ward, meter), calibration)
            elif isinstance(meter, Ue):
                with ward.checking("lag", ward.meter) as check:
                    await check_lag(ward, check, meter)
            else:
                surveys = await _examine_meter(ward)
            if calibration and calibration.surface:
                ward.check("surface calibration fit").skip("only a new calibration can tell")
            await _examine_controls(ward, surveys)
            with ward.checking("shortest TTI") as check:
                await response.check_pace(ward, check, tti_ms)
            response.check_exchanges(ward)
    except DeviceFailed as error:  # From closing: the checks keep their own.
        if stop.requested:
            raise
        ward.check("closing").fail(*str(error).rsplit("\n", 1))


async def _examine_radio(receiver: Receiver, calibration: Calibration | None) -> dict[str, Survey] | None:
    """The surveys, if there is a signal."""
    ward, name, heard = receiver.ward, receiver.ward.meter, False
    with ward.checking("stale captures", name) as check:
        await receiver.check_stale_captures(check)
    with ward.checking("source", name) as check:
        # A refused file may have known where the source is.
        heard = await receiver.check_source(check, ward.diagnosis.find("calibration").status == "fault")
    with ward.checking("headroom", name) as check:
        await receiver.check_headroom(check, heard)
    if isinstance(receiver.radio, Phaser):
        array = Array(receiver, receiver.radio, calibration)
        with ward.checking("cables", name) as check:
            await array.check_cables(check, heard)
        with ward.checking("elements", name) as check:
            await array.check_elements(check)
        with ward.checking("calibration fit", name) as check:
            await array.check_fit(check)
    return receiver.surveys if heard else None


async def _examine_meter(ward: Ward) -> dict[str, Survey] | None:
    with ward.checking("readings", ward.meter) as check:
        surveys = await survey_controls(ward)
        readings = [await ward.read(), *(reading for one in surveys.values() for reading in one.readings)]
        if response.check_readings(check, readings, ward.metric.unit):
            return surveys
    return None


async def _examine_controls(ward: Ward, surveys: dict[str, Survey] | None) -> None:
    def survey_of(*names: str) -> dict[str, Survey]:
        ward.need(ward.meter, *names)
        if isinstance(ward.bench.meter, Ue):
            raise CannotCheck("with a UE, see 'lag'")
        if surveys is None:
            raise CannotCheck("needs a signal")
        return surveys

    for name in ward.controls:
        with ward.checking("settling", name) as check:
            await check_settling(ward, check, name, survey_of(name)[name].ranked)
    if surveys and (ward.extra_settle_s or ward.stale_readings):
        surveys = await survey_controls(ward)
    for name in ward.controls:
        with ward.checking("effect", name) as check:
            await response.check_effect(ward, check, name, survey_of(name)[name])
    with ward.checking("noise", ward.meter) as check:
        survey_of()
        await response.check_noise(ward, check)
