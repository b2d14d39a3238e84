"""Every import path that a released manual has shown still leads somewhere."""

import pkgutil

import pytest

SHOWN_IN_0_2_0 = {
    "hil": "BadInput DeviceFailed ExpectationFailed load_run resume run",
    "hil.calibrating": "calibrate",
    "hil.doctor": "diagnose",
    "hil.drivers": (
        "ContextSource Controllable DeviceFault DeviceUnusable Indexed Meter Metric Parking PendingReading "
        "Reading Settings Simulated Tuned Verifiable Worker"
    ),
    "hil.drivers.geometry": "panel_positions",
    "hil.drivers.radio.phaser": "Phaser",
    "hil.drivers.serial.open_source_ris": "OpenSourceRis",
    "hil.policies": "Codebook DiscreteTorus PolicyError Product Rotations Space Sphere Torus make_policy",
    "hil.policies.gp.holdout": "compare_kernels",
    "hil.policies.kernels": "lattice_kernel sphere_kernel torus_kernel",
    "hil.sims.replay": "Replay",
    "hil.sims.twins.air": "Air",
    "hil.sims.twins.radio": "PhaserTwin",
    "hil.sims.twins.serial.grbl": "GrblTwin",
    "hil.sims.twins.serial.open_source_ris": "OpenSourceRisTwin",
    "hil.sims.world": "World WorldSettings",
    "hil.twins": "Twins",
}


@pytest.mark.parametrize("module", SHOWN_IN_0_2_0)
def test_names_keep_their_import_paths(module):
    found = pkgutil.resolve_name(module)
    assert [name for name in SHOWN_IN_0_2_0[module].split() if not hasattr(found, name)] == []
