"""Whether a bench's calibration file is its own, and fresh."""

import datetime

from hil.bench.building import build_bench
from hil.bench.calibration import AppliedCalibration, read_calibration, takers
from hil.calibration.file import Calibration
from hil.config.node import ConfigNode
from hil.doctor.session import DiagnosticSession
from hil.drivers.diagnostics import CannotCheck, Check
from hil.drivers.radio.phaser import Phaser
from hil.drivers.radio.radio import Radio
from hil.errors import BadInput

OLD_DAYS = 30
WARMER_C = 15.0
_AGAIN = "run 'hil calibrate BENCH --out FILE'"


async def check_calibration(session: DiagnosticSession, check: Check, node: ConfigNode) -> Calibration | None:
    """Puts a file that a run would accept in force, and returns it. `node` is the whole bench."""
    bench = session.bench
    if (node / "calibration").value is None:
        if takers("array", session.devices, session.meter):
            message = "there is none, so beams may be misshapen, and runs are marked uncalibrated"
            check.warn(message, f"{_AGAIN}, and name FILE under 'calibration'")
        else:
            check.ok("there is none, and this bench can do without")
        return None
    try:
        as_run = build_bench(node)
        assert as_run.file.calibration and as_run.check_identities
        as_run.check_identities(bench.identities)
        file = read_calibration(as_run.file.calibration)
        AppliedCalibration(file, session.devices, bench.resolved["devices"], session.meter)
    except BadInput as error:
        check.fail(f"a run would refuse the calibration: {error}", _AGAIN)
        return None
    try:
        for name, device in session.devices.items():
            if isinstance(device, Radio) and session.works(name):
                await session.persist(device.connect, name)
        session.need(
            *(name for kind in file.content.parts() for name in takers(kind, session.devices, session.meter))
        )
    except CannotCheck as reason:
        check.skip(f"{file.path.name} is sound, but to tell whose it is {reason}")
    else:
        check.ok(f"a run would accept {file.path.name}", sha256=file.sha256)
    return file.content


async def check_age(session: DiagnosticSession, check: Check, calibration: Calibration) -> None:
    try:
        dates = [datetime.datetime.fromisoformat(part.created or "") for part in calibration.parts().values()]
    except ValueError:
        raise CannotCheck("the file does not say when it was made") from None
    oldest = min(date if date.tzinfo else date.replace(tzinfo=datetime.UTC) for date in dates)
    days = round((datetime.datetime.now(datetime.UTC) - oldest) / datetime.timedelta(days=1), 1)
    phaser, now_c = session.bench.meter, None
    then_c = calibration.array.temperature_c if calibration.array else None
    if isinstance(phaser, Phaser) and session.works(session.meter):
        now_c = await session.persist(phaser.temperature_c)
    if days > OLD_DAYS:
        check.warn(f"the calibration is {days:.0f} days old", _AGAIN, age_days=days)
    elif then_c is not None and now_c is not None and abs(now_c - then_c) > WARMER_C:
        message = f"it was made at {then_c:.0f} C, and the board is at {now_c:.0f} C"
        check.warn(message, f"let the board warm up, or {_AGAIN}", age_days=days)
    else:
        check.ok(f"made on {oldest:%Y-%m-%d}", age_days=days)
