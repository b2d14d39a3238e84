"""`hil calibrate` through the real drivers, compared with the twins' hidden truth."""

import asyncio
import json
import signal
import subprocess
import sys

import numpy as np
import pytest

from hil.bench.building import load_bench, load_uncalibrated
from hil.bench.calibration import read_calibration
from hil.calibrating import calibrate
from hil.calibration.elements import ElementProbe
from hil.calibration.source import find_source
from hil.config.bench_file import templates
from hil.drivers.instruments import Correction
from hil.errors import BadInput, DeviceFailed
from hil.twins import Twins
from support import require_libiio
from support.calibrating import CLEAR, faulty_phaser, phaser_bench, shortfall, surface_bench, true_responses

OLD = json.dumps({"format_version": 1, "frequency_hz": 5e9, "phase_deg": [90, 0] * 4, "gain": [0.5, 1] * 4})


@pytest.fixture
def out(tmp_path):
    return tmp_path / "cal.json"


def assert_on_target(responses):
    phase_deg, gain_db, loss_db = shortfall(responses)
    assert phase_deg <= 2
    assert gain_db <= 0.3
    assert loss_db <= 0.2


def left_by_the_lists(twins, out):
    """The hidden errors times the file's two top-level lists, with no driver between."""
    written, quirks = json.loads(out.read_text()), twins.devices["array"].quirks
    receivers = 10 ** (np.array(quirks.receiver_db) / 20) * np.exp(-1j * np.radians(quirks.receiver_deg))
    hidden = twins.air.world.element_errors * np.repeat(receivers[::-1], 4)
    return hidden * written["gain"] * np.exp(1j * np.radians(written["phase_deg"]))


def while_connected(bench, work):
    async def session():
        async with bench.connected():
            return await work(bench.meter)

    return asyncio.run(session())


def command(twins, out, *options):
    bench = out.with_name("bench.yaml")
    bench.write_text(json.dumps(twins.bench | {"calibration": out.name}))
    line = [sys.executable, "-m", "hil", "calibrate", bench, "--out", out, *options]
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(line, text=True, cwd=out.parent, **pipes)


@pytest.mark.parametrize(
    ("seed", "azimuth_deg", "width_hz"), [(1, 0.0, 5e3), (4, -40.0, 50e3), (2, 0.0, 300e3)]
)
def test_hidden_errors_are_removed_within_the_budget(out, seed, azimuth_deg, width_hz):
    with faulty_phaser(seed, azimuth_deg, line_width_hz=width_hz) as twins:
        found = calibrate(twins.bench, out, plot=False, source_azimuth_deg=azimuth_deg)
        captures, twin = list(twins.air.captures), twins.devices["array"]
        assert_on_target(true_responses(twins, out, azimuth_deg))
    assert_on_target(left_by_the_lists(twins, out))
    counted = found.array.captures
    assert sum(counted.values()) - counted["search"] - counted["pattern"] <= 200
    assert 0 <= len(captures) - sum(counted.values()) <= 12  # Connecting takes the rest.
    assert not any(capture.states["array"]["transmitting"] for capture in captures)
    assert found.array.source_hz == pytest.approx(twin.frequency_hz, abs=3e6)
    assert (found.array.device.serial, found.array.temperature_c) == ("twin-array", 41.5)
    theory_db, measured_db = np.array([found.array.pattern.theory_db, found.array.pattern.measured_db])
    assert 10 ** (measured_db / 20) == pytest.approx(10 ** (theory_db / 20), abs=0.03)


def test_the_command_replaces_a_stale_file_with_lists_that_stand_alone(out):
    out.write_text(OLD)
    with faulty_phaser(3, receiver_db=(3.0, -1.5), stale_blocks=1) as twins, command(twins, out) as process:
        printed, errors = process.communicate()
    assert process.returncode == 0, errors
    assert "Measuring: gain curves" in errors
    assert "degrees rms" in printed
    assert out.with_suffix(".png").read_bytes().startswith(b"\x89PNG")
    assert_on_target(left_by_the_lists(twins, out))
    assert read_calibration(out).content.array.receiver_db[1] > 0


def test_a_signal_stops_it_and_keeps_the_old_file(out):
    out.write_text(OLD)
    with faulty_phaser(4) as twins, command(twins, out) as process:
        twins.devices["array"].faults.latency_s = 0.002
        assert "Measuring" in process.stderr.readline()
        process.send_signal(signal.SIGTERM)
        assert "Traceback" not in process.communicate()[1]
        assert twins.devices["array"].muted
    assert process.returncode == 128 + signal.SIGTERM
    assert out.read_text() == OLD


@pytest.mark.parametrize(
    ("quirks", "message"),
    [
        ({"source_on": False, "spur_db": 30.0}, "no source was found from 10 to 10.7 GHz"),
        ({"swapped_cables": True}, "cables are swapped"),
        ({"source_db": 45.0}, "clip even at their lowest gain"),
    ],
)
def test_a_failure_keeps_the_old_file(out, quirks, message):
    out.write_text(OLD)
    with faulty_phaser(5, **quirks) as twins, pytest.raises(DeviceFailed, match=message):
        calibrate(twins.bench, out)
    assert [file.read_text() for file in out.parent.iterdir()] == [OLD]


def test_a_dead_element_clipping_and_passing_faults(out):
    def inject_faults(stage, captures):
        if captures == 7 and stage in kinds:
            twins.devices["array"].faults.inject(kinds.pop(stage))

    kinds = {"search": "cut", "gain curves": "reset", "phases": "reset"}
    with faulty_phaser(6, settings={"rx_gain_db": 36}) as twins:
        twins.devices["array"].faults.late_s = 0.05
        twins.air.world.element_errors[0] *= 0.01
        found = calibrate(twins.bench, out, plot=False, show=inject_faults)
        assert_on_target(true_responses(twins, out)[1:])
    assert twins.devices["array"].faults.injected.total() == 3
    assert (found.array.dead_elements, found.gain[0]) == ((1,), 0)
    assert "clips the receivers" in found.array.remarks[-1]


@pytest.mark.parametrize("signal_sent", ["tone", "reference"])
def test_a_bench_with_its_own_source(out, signal_sent):
    transmit = {"gain_db": -20, "signal": signal_sent}
    with faulty_phaser(7, source_hz=10.25e9, spur_db=None, settings={"transmit": transmit}) as twins:
        found = calibrate(twins.bench, out, plot=False)
        assert twins.devices["array"].muted
        assert_on_target(true_responses(twins, out))
    assert "search" not in found.array.captures


def test_a_source_under_the_dc_offset_and_a_stronger_spur():
    async def look(phaser):
        return await find_source(phaser), await ElementProbe(phaser).measure(Correction())

    exact = {"clock_ppm": 0.0, "clock_drift_ppm": 0.0, "line_width_hz": 0.0}  # To stay under DC.
    first_pass_centre_hz = 10.0e9 + 16.2e6 * 20.25
    with faulty_phaser(8, source_hz=first_pass_centre_hz, drift_hz_per_s=0.0, spur_db=30.0, **exact) as twins:
        source, fit = while_connected(load_uncalibrated(twins.bench), look)
    assert source.frequency_hz == pytest.approx(first_pass_centre_hz, abs=5e3)
    assert fit.alive.all()


def test_a_known_level_turns_readings_into_dbm_at_any_gain(out):
    with faulty_phaser(9) as twins:
        array = calibrate(twins.bench, out, plot=False).array
        assert calibrate(twins.bench, out, only=["power"], level_dbm=-47.0).array == array
        twins.devices["array"].quirks.source_db = -10.0
        twins.bench["devices"]["array"]["rx_gain_db"] = 15
        bench = load_bench(twins.bench | {"calibration": str(out)})

        async def read(phaser):
            await phaser.apply(30)
            return await phaser.measure()

        assert while_connected(bench, read).reward_db == pytest.approx(-57, abs=0.2)
    assert bench.meter.metric.unit == "dBm"


def test_a_surface_with_bent_levels_and_a_stuck_tile(out):
    require_libiio()
    truth = np.array([1, 0.7j * np.exp(0.3j), -0.9 * np.exp(-0.2j), -0.8j])
    bench = surface_bench()
    bench["devices"]["source"] = bench["devices"]["receiver"] | {
        "uri": "ip:127.0.0.1:2",
        "transmit": {"gain_db": -20},
    }

    def restart_the_source(_stage, readings):
        if readings == 100:
            twins.devices["source"].faults.inject("reset")

    with Twins(bench, world=CLEAR | {"clusters": 6}) as twins:
        twins.devices["source"].faults.late_s = 0.05
        twins.devices["surface"].states = truth
        twins.air.world.stuck_cells = dict.fromkeys([20, 21, 28, 29], 1)
        assert calibrate(twins.bench, out, show=restart_the_source).surface.dead_tiles == (7,)
        assert twins.devices["source"].faults.injected["reset"] == 1
    used = load_bench(twins.bench | {"calibration": str(out)}).arms.sets[0].states
    assert (used - used[0]) / (used[2] - used[0]) == pytest.approx((truth - 1) / (truth[2] - 1), abs=0.01)
    assert read_calibration(out).content.frequency_hz == 5.5e9
    assert out.with_suffix(".png").exists()


@pytest.mark.parametrize(
    ("bench", "options", "message"),
    [
        ("sim:phaser-walk", {}, "simulated and replayed devices need none"),
        (phaser_bench(), {"only": "surface"}, "needs a serial surface"),
        (phaser_bench(), {"only": ["power"]}, "--level-dbm"),
        (phaser_bench(), {"tile": (2, 2)}, "are for a surface"),
        (phaser_bench(), {"source_azimuth_deg": 100}, "source_azimuth_deg: should be less than"),
        (surface_bench(), {"tile": (3, 3)}, "--tile: 3 x 3 tiles do not fill"),
        (surface_bench(rows=16), {"tile": (1, 1)}, "at most 64"),
        (surface_bench(), {"import_adi": "."}, "the bench has no Phaser"),
        ({"extends": templates()["field"]}, {}, "'phone' is a UE.*a Pluto or a Phaser in its place"),
    ],
)
def test_bad_requests_touch_no_device(out, bench, options, message):
    with pytest.raises(BadInput, match=message):
        calibrate(bench, out, **options)


def test_the_bench_file_is_no_place_for_the_result(tmp_path):
    with pytest.raises(BadInput, match="names the JSON file"):
        calibrate(phaser_bench(), tmp_path / "bench.yaml")
    (bench := tmp_path / "bench.json").write_text(json.dumps(phaser_bench()))
    with pytest.raises(BadInput, match="is the bench file"):
        calibrate(bench, bench)
