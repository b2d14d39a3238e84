import asyncio
import hashlib
import json

import numpy as np
import pytest

import hil
from hil.bench.building import load_bench
from hil.bench.calibration import read_calibration
from hil.errors import BadInput
from hil.twins import Twins
from support import require_libiio
from support.calibrating import CLEAR, phaser_bench, surface_bench

PHASES = [0, 45, -90, 180, 22.5, -22.5, 135, -45]
GAINS = [1, 0.5, 1, 0.25, 1, 1, 0, 1]
PLAIN = {"format_version": 1, "phase_deg": PHASES, "gain": GAINS}
TEXT = json.dumps(PLAIN, indent=2)


@pytest.fixture
def saved(tmp_path):
    def save(content):
        if isinstance(content, dict):
            content = json.dumps(content, indent=1)
        (tmp_path / "cal.json").write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / "cal.json"

    return save


def test_a_hand_written_file_reaches_the_chips_and_the_manifest(saved, tmp_path):
    require_libiio()
    file = saved(PLAIN)
    with Twins(phaser_bench(beams=1), world=CLEAR) as twins:
        experiment = {"bench": twins.bench | {"calibration": str(file)}, "policies": ["random"], "ttis": 2}
        run = hil.run(experiment | {"mqtt": False}, out=tmp_path / "run", report=False)
        latched = twins.air.captures[-1].states["array"]
    assert latched["phase_deg"] == [phase % 360 for phase in PHASES]
    assert latched["gain_code"] == [127, 64, 127, 32, 127, 127, 0, 127]
    sha256 = hashlib.sha256(file.read_bytes()).hexdigest()
    assert run.manifest["calibration"] == {"state": "calibrated", "file": str(file), "sha256": sha256}


@pytest.mark.parametrize(
    "content",
    [
        b"\xef\xbb\xbf" + TEXT.replace("\n", "\r\n").encode(),
        TEXT.encode("utf-16"),
        TEXT.upper(),
        json.dumps(PLAIN, indent="\t"),
        json.dumps(PLAIN, separators=(",", ":")),
        TEXT.replace("{", '{"format_version": 1,'),
        TEXT.replace("0.25", "2.5E-1"),
        TEXT.replace("\n", "\r"),
        TEXT.replace("\n}", ",\n}"),
        json.dumps(
            {"format_version": "1", "phase_deg": list(map(str, PHASES)), "gain": list(map(str, GAINS))}
        ),
        json.dumps(PLAIN | {"format_version": 1.0, "note": "\N{SATELLITE ANTENNA}"}),
    ],
)
def test_files_as_people_save_them(saved, content):
    found = read_calibration(saved(content)).content
    assert (list(found.phase_deg), list(found.gain)) == (PHASES, GAINS)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (PLAIN | {"format_version": 2, "new": 1}, r":2: format_version: .* reads format 1 only"),
        ({"phase_deg": PHASES, "gain": GAINS}, "format_version: this is required"),
        ({"format_version": 1}, "corrects nothing"),
        ({"format_version": 1, "gain": GAINS}, "phase_deg: an array needs 8 numbers.* missing"),
        (PLAIN | {"gain": GAINS[:7]}, "gain: an array needs 8 numbers.* there are 7"),
        (PLAIN | {"gain": [0] * 8}, "gain: this turns every element off"),
        (PLAIN | {"gain": [-1, *GAINS[1:]]}, r"gain\[0\]: should be greater than or equal to 0"),
        (PLAIN | {"gain": [True] * 8}, r"gain\[0\]: a number is needed"),
        (PLAIN | {"phase_deg": [*PHASES[1:], float("nan")]}, r"phase_deg\[7\]"),
        (PLAIN | {"phases_deg": PHASES}, "did you mean 'phase_deg'"),
        (PLAIN | {"Gain": GAINS}, "'gain' is given twice"),
        (PLAIN | {"array": {"gain_curves": [[[0, 1], [127, 0.5]]] * 8}}, "element 1 does not rise"),
        (TEXT.replace("{", '{"gain": [1],'), "'gain' is given twice, with different values"),
        (TEXT[:-20], "not valid JSON: .* at the end"),
        (TEXT.replace("{", "{\n  // By hand"), ":2: not valid JSON: .* at '// By hand'"),
        (f"```json\n{TEXT}\n```", ":1: not valid JSON: .* at '```json'"),
        ("", "it is empty"),
        (json.dumps(PHASES), "expected one JSON object"),
        (TEXT + " " * 300_000, "larger than the limit"),
        ('{"gain": ' + "[" * 40 + "]" * 40 + "}", "nested deeper"),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_a_bad_file_is_refused_by_name_and_key(saved, content, message):
    with pytest.raises(BadInput, match=rf"cal\.json.*{message}"):
        read_calibration(saved(content))


@pytest.mark.parametrize(
    ("bench", "content", "message"),
    [
        (phaser_bench(), PLAIN | {"frequency_hz": 10.5e9}, "another band, at 10.5 GHz"),
        (phaser_bench(), PLAIN | {"array": {"source_hz": 5e9}}, "source_hz: this radio works from"),
        (phaser_bench(), PLAIN | {"surface": {}}, "surface: this is for a serial surface"),
        (phaser_bench(), PLAIN | {"power": {"dbm_offset_db": 0, "device": {"driver": "pluto"}}}, "a pluto"),
        (phaser_bench(), PLAIN | {"phase_deg": [0] * 4, "gain": [1] * 4}, "gain: 'array' needs 8, .* are 4"),
        (phaser_bench(), PLAIN | {"array": {"gain_curves": [[[0, 0], [127, 1]]] * 7}}, "curves: .* are 7"),
        (phaser_bench(), PLAIN | {"array": {"gain_curves": [[[0, 0], [128, 1]]] * 8}}, "code is 0 to 127"),
        (phaser_bench(), PLAIN | {"power": {"dbm_offset_db": 0, "rx_gain_db": 74}}, "is -3 to 71 dB"),
        (surface_bench(), PLAIN, "phase_deg: this is for a Phaser or another array, and the bench has none"),
        (surface_bench(), {"format_version": 1, "surface": {"states": [{"phase_deg": 0}]}}, "hold 4"),
        ({"extends": "sim:phaser-walk"}, PLAIN, "the bench has none"),
    ],
)
def test_a_file_that_does_not_fit_is_refused_at_assembly(saved, bench, content, message):
    with pytest.raises(BadInput, match=message):
        load_bench(bench | {"calibration": str(saved(content))})


def test_a_missing_file_is_refused(tmp_path):
    with pytest.raises(BadInput, match=r"calibration: there is no file .*run 'hil calibrate'"):
        load_bench(phaser_bench() | {"calibration": str(tmp_path / "cal.json")})


def test_another_device_is_refused_before_any_tti(saved, tmp_path):
    require_libiio()
    file = saved(PLAIN | {"array": {"device": {"serial": "1044"}}})
    with Twins(phaser_bench(), world=CLEAR) as twins:
        experiment = {"bench": twins.bench | {"calibration": str(file)}, "policies": ["random"], "ttis": 2}
        with pytest.raises(BadInput, match="another device, 1044, and 'array' is twin-array"):
            hil.run(experiment | {"mqtt": False}, out=tmp_path / "run")
        assert twins.devices["array"].muted
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(("stated_hz", "tuned_hz"), [(10.25e9, 10.512e9), (10.5e9, 10.5e9)])
def test_runs_listen_at_the_source_until_the_bench_names_a_new_frequency(saved, stated_hz, tuned_hz):
    array = {"source_hz": 10.512e9, "device": {"frequency_hz": 10.25e9}}
    file = saved(PLAIN | {"frequency_hz": 10.512e9, "array": array})
    assert load_bench(phaser_bench(stated_hz) | {"calibration": str(file)}).meter.frequency_hz == tuned_hz


@pytest.mark.parametrize("settings", [{"metric": "rsrp"}, {"transmit": {"gain_db": -20}}])
def test_a_bench_that_has_gained_a_source_of_its_own_listens_to_that(saved, settings):
    def tuned_hz(found_hz):
        array = {"source_hz": found_hz, "device": {"frequency_hz": 10.25e9}}
        file = saved(PLAIN | {"frequency_hz": found_hz, "array": array})
        return load_bench(phaser_bench(**settings) | {"calibration": str(file)}).meter.frequency_hz

    assert tuned_hz(10.26e9) == 10.25e9
    with pytest.raises(BadInput, match=r"another band, at 10\.5 GHz, and 'array' works at 10\.25"):
        tuned_hz(10.5e9)


def test_spaces_round_a_device_s_names_do_not_make_it_another(saved):
    file = saved(PLAIN | {"array": {"device": {"driver": " Phaser ", "serial": "1044 "}}})
    load_bench(phaser_bench() | {"calibration": str(file)}).check_identities({"array": {"serial": "1044"}})
    assert read_calibration(file).content.array.device.serial == "1044"


def test_the_receivers_take_their_share_of_the_gain(saved):
    require_libiio()
    file = saved(PLAIN | {"gain": [0.25] * 4 + [1] * 4, "array": {"receiver_db": [6, 0]}})
    with Twins(phaser_bench(), world=CLEAR) as twins:
        bench = load_bench(twins.bench | {"calibration": str(file)})

        async def latched():
            async with bench.connected():
                return twins.air.states["array"]

        state = asyncio.run(latched())
    assert (state["rx_gain_db"], state["gain_code"]) == ([12, 6], [63] * 4 + [127] * 4)


def test_a_surface_and_absolute_power_share_a_file(saved):
    states = [{"phase_deg": 80 * level, "gain_db": -level} for level in range(4)]
    file = saved({"format_version": 1, "surface": {"states": states}, "power": {"dbm_offset_db": -30}})
    bench = load_bench(surface_bench() | {"calibration": str(file)})
    levels = np.arange(4)
    assert bench.arms.sets[0].states == pytest.approx(
        10 ** (-levels / 20) * np.exp(1j * np.radians(80 * levels))
    )
    assert bench.meter.metric.unit == "dBm"
