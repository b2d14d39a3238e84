"""The checks of `hil doctor` for UEs: whether each one reports, and how far its reports lag."""

from typing import TYPE_CHECKING

from hil.drivers.diagnostics import Check, DeviceChecks
from hil.drivers.ue.probe import WHY_UNMEASURED, wait_until

if TYPE_CHECKING:
    from hil.drivers.ue.driver import Ue

_RESPONSE = (
    "lags by {lag_s:.2g} s, smears over {smear_s:.2g} s and leads by at most {lead_s:.2g} s "
    "on a step of {contrast_db:.0f} dB"
)


async def check_reports(checks: DeviceChecks, check: Check, device: "Ue") -> None:
    """Whether every UE reports, within the time that a run would wait."""

    def silent() -> list[str]:
        return [ue for ue, health in device.health().items() if health["state"] != "ok"]

    await wait_until(lambda: not silent(), device.startup_wait_s)
    if not silent():
        return check.ok(f"reports come from {', '.join(device.settings.id)}")
    message = f"no report came from {', '.join(silent())} in {device.startup_wait_s:g} s"
    checks.leave_out(message)
    report = check.fail if device.measures else check.warn
    return report(message, "start 'hil ue' with this broker, this id and the bench's name")


async def check_lag(checks: DeviceChecks, check: Check, device: "Ue") -> None:
    """Measure the lag as a run does before its first TTI. There is a finding for each UE."""
    bench = checks.bench
    prepared = await checks.retry(lambda: device.prepare(bench, None))
    for ue, lag in prepared["ues"].items():
        outcome, held = lag["outcome"], f"a report counts after {lag['memory_s']:.2g} s on one arm"
        if outcome == "measured":
            check.ok(f"{ue} {_RESPONSE.format(**lag)}; {held}", ue=ue, **lag)
        elif outcome == "no-contrast":
            remedy = "check the surface's supply and band, aim both antennas at it, and block the direct path"
            check.warn(f"{ue}: {WHY_UNMEASURED[outcome]}, so {held}", remedy, ue=ue, **lag)
        elif outcome == "unsettled":
            remedy = "raise 'longest_hold_s', or keep the modem connected, so that it measures more often"
            check.fail(f"{ue}: {WHY_UNMEASURED[outcome]}", remedy, ue=ue, **lag)
        else:
            verdicts = ", ".join(device.health()[ue]["reports"])
            remedy = "check its service, its clock, and the bench's 'unit' and 'cell'"
            check.fail(f"{ue}: {WHY_UNMEASURED[outcome]} ({verdicts})", remedy, ue=ue, **lag)
