"""What `hil doctor` checks of a Pluto or a Phaser without a signal: its connection, firmware and set-up."""

import re
from collections.abc import Mapping

from hil.drivers.diagnostics import CannotCheck, Check, DeviceChecks
from hil.drivers.errors import DeviceFault, DeviceUnusable
from hil.drivers.radio.connection import ContextDescription
from hil.drivers.radio.link import IioLink
from hil.drivers.radio.muting import PHY
from hil.drivers.radio.sdr import OneReceiverOnly, OutOfTuningRange, require_receivers

_ADVISED_FIRMWARE = (0, 39)
_NO_ANSWER = "needs the Pluto to answer"


async def check_pluto(checks: DeviceChecks, link: IioLink, receivers: int, address_keys: str) -> None:
    """`link` is a new one to the Pluto. `address_keys` names the settings that may hold a wrong address."""
    failure, catalogue = checks.failure, None
    with checks.checking("connection") as check:
        if isinstance(failure, CannotCheck):
            raise failure
        if failure is None or isinstance(failure, OneReceiverOnly | OutOfTuningRange):
            serial = checks.identity.get("serial")
            check.ok(f"it answers, serial {serial}" if serial else "it answers")
        else:
            known = isinstance(failure, DeviceFault | DeviceUnusable)
            remedy = f"check its power and cables, and look for a wrong address or port in {address_keys}"
            check.fail(str(failure) if known else f"{type(failure).__name__}: {failure}", remedy)
        catalogue = await _read_catalogue(link) if failure else None
    with checks.checking("firmware") as check:
        _check_firmware(check, catalogue.identity if catalogue else checks.identity.get("sdr"))
    if receivers > 1:
        with checks.checking("receivers") as check:
            if failure and not catalogue:
                raise CannotCheck(_NO_ANSWER)
            try:
                if catalogue:
                    require_receivers(catalogue, receivers, "the Pluto")
                check.ok("the Pluto has both")
            except OneReceiverOnly as error:
                check.fail(error.problem, error.remedy or "")
    if isinstance(failure, OutOfTuningRange):
        with checks.checking("tuning range") as check:
            check.fail(failure.problem, failure.remedy or "")


async def _read_catalogue(link: IioLink) -> ContextDescription | None:
    """What a Pluto offers, whatever kept its driver from setting it up. Nothing is written."""
    try:
        await link.resolve_address()
        await link.open()
        return link.catalogue if PHY in link.catalogue.device_ids else None
    except (DeviceFault, DeviceUnusable):
        return None
    finally:
        await link.close()


def _check_firmware(check: Check, versions: Mapping[str, str] | None) -> None:
    if versions is None:
        raise CannotCheck(_NO_ANSWER)
    if not (number := re.search(r"(\d+)\.(\d+)", versions.get("fw_version", ""))):
        raise CannotCheck("the Pluto does not state its version")
    message = f"Pluto {versions['fw_version']}, iiod {versions['iiod']}"
    if tuple(map(int, number.groups())) < _ADVISED_FIRMWARE:
        check.warn(message, "update the Pluto's firmware to {}.{} or later".format(*_ADVISED_FIRMWARE))
    else:
        check.ok(message)
