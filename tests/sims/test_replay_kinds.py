"""Sweeps in the shapes that public data sets have, and files that could be read in two ways."""

import json

import numpy as np
import pytest
import scipy.io
from hypothesis import given, settings
from hypothesis import strategies as st

from hil.drivers import SettingError
from support import shared_file
from support.replay import everything, identity, load

POWER = np.random.default_rng(3).uniform(-80, -50, (6, 3)).round(2)
PAIRS = [(azimuth, elevation) for azimuth in (-30, 0, 30) for elevation in (-5, 5)]


@pytest.fixture
def saved(tmp_path):
    def save(lines, name="trace.csv"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
        return tmp_path / name

    return save


def joined(row, separator=","):
    return separator.join(map(str, row))


def refused(key, message, *args, **settings):
    with pytest.raises(SettingError, match=message) as refusal:
        load(*args, **settings)
    assert refusal.value.key == key


def test_labels_with_semicolons_are_not_played(saved):
    path = saved(
        ["a ; b,N=1,N=4,N=9", *(f"{a} ; {b},{joined(row)}" for (a, b), row in zip(PAIRS, POWER, strict=True))]
    )
    refused("layout", "two angles or a place", path)
    np.testing.assert_array_equal(everything(load(path, layout="row-per-arm")), POWER.T)


@pytest.mark.parametrize("labels_last", [False, True])
def test_labels_with_two_angles_are_arms_with_no_azimuth(saved, labels_last):
    rows = [
        ["beam az ; el", "r1", "r2", "r3"],
        *([f"{at}° ; {b}°", *POWER[at]] for at, (_, b) in enumerate(PAIRS)),
    ]
    if labels_last:
        path = saved(joined([*row[1:], row[0]]) for row in rows)
        refused("layout", "column 4", path)
    replay = load(path, layout="row-per-arm") if labels_last else load(saved(map(joined, rows)))
    np.testing.assert_array_equal(everything(replay), POWER.T)
    with pytest.raises(SettingError, match="set azimuth_deg"):
        replay.control("steering")


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.permutations(",;\t|"), st.integers(1, 4), st.integers(2, 3), st.booleans())
def test_a_label_that_holds_another_separator_gives_no_wrong_number(
    tmp_path_factory, marks, parts, arms, spaced
):
    separator, inside = marks[0], f" {marks[1]} " if spaced else marks[1]
    rows = [[joined(["scene"] * parts, inside), *(f"beam {arm}" for arm in range(arms))]]
    rows += [[joined(range(at - parts, at), inside) + "°", *POWER[at, :arms]] for at in range(6)]
    path = tmp_path_factory.getbasetemp() / "labelled.csv"
    path.write_text("".join(joined(row, separator) + "\n" for row in rows))
    try:
        replay = load(path)
    except SettingError as error:
        assert error.key == "separator"
        replay = load(path, separator=separator)
    np.testing.assert_array_equal(everything(replay), POWER[:, :arms])


def test_one_column_with_decimal_commas_is_not_two(saved):
    paths = [saved(["-71,5", "-60,25"], "a.csv"), saved(["-55,5", "-62,0"], "b.csv")]
    refused("separator", "'-60,25' may be two numbers or one", paths[0])
    assert everything(load(paths, separator=";")).tolist() == [[-71.5, -55.5], [-60.25, -62]]


def test_a_comma_that_may_group_thousands_is_asked_about(saved):
    path = saved(["a;b", "1,000;100", "10;10,000"])
    refused("decimal", "line 2: the comma of '1,000' may group thousands", path, "linear")
    np.testing.assert_allclose(everything(load(path, "linear", decimal=".")), [[30, 20], [10, 40]])
    np.testing.assert_allclose(everything(load(path, "linear", decimal=",")), [[0, 20], [10, 10]])
    german = saved(["a;b", "1.000,0;0,1", "10;10.000"])
    np.testing.assert_allclose(everything(load(german, "linear", decimal=",")), [[30, -10], [10, 40]])


@pytest.mark.parametrize(
    ("header", "units", "names"),
    [
        ("a,b,c", "-,-,-", ["a", "b", "c"]),
        ("a,b,c", "counts,counts,counts", ["a counts", "b counts", "c counts"]),
        ("-30,0,30", "dBm,dBm,dBm", ["-30 dBm", "0 dBm", "30 dBm"]),
    ],
)
def test_a_row_of_units_is_no_moment(saved, header, units, names):
    replay = load(saved([header, units, *map(joined, POWER)]))
    np.testing.assert_array_equal(everything(replay), POWER)
    assert identity(replay)["arm_names"] == names


@pytest.mark.parametrize(
    ("lines", "key"),
    [
        ([",,0,30", *(joined([at, *row]) for at, row in enumerate(POWER))], None),
        (["Operator: me", *(joined(row, " ") for row in POWER)], "label_columns"),
        (["Strahl,0,1,2,3,4,5,6", *(joined([at, *row, -60]) for at, row in enumerate(POWER.T))], "layout"),
        (
            ["tilt,time,dB", *(joined([arm, at, POWER[at, arm]]) for arm in range(3) for at in range(6))],
            "arm_column",
        ),
    ],
)
def test_a_table_that_may_be_read_in_two_ways_is_refused(saved, lines, key):
    with pytest.raises(SettingError, match=f"set {key or '(header|label_columns)'}"):
        load(saved(lines))


def test_amplitudes_are_not_played_as_power(saved):
    refused("unit", "amplitudes", saved(["amplitude 1,amplitude 2", "0.5,0.25", "0.1,0.75"]), "linear")


@pytest.mark.parametrize(("outlier", "shown"), [(512.34567, "512.346"), (255, "255"), (-999, "-999")])
def test_an_outlier_is_marked_as_the_message_says(tmp_path, outlier, shown):
    cells = POWER.astype(np.float32)
    cells[2, 1] = outlier
    scipy.io.savemat(path := tmp_path / "trace.mat", {"snr": cells[None]})
    refused("no_data", rf"row 3, column 2: .* set no_data: \[{shown}]$", path)
    cells[2, 1] = np.nan
    np.testing.assert_array_equal(everything(load(path, no_data=shown)), cells)


def test_three_axes_are_played_along_the_one_named(tmp_path):
    scipy.io.savemat(path := tmp_path / "trace.mat", {"snr": POWER.reshape(2, 3, 3)})
    refused("arm_axis", r"\(2, 3, 3\); set arm_axis", path)
    refused("arm_axis", "1 to 3", path, arm_axis=4)
    np.testing.assert_array_equal(everything(load(path, arm_axis=3)), POWER)
    np.testing.assert_array_equal(everything(load(path, layout="row-per-moment")), POWER)
    scipy.io.savemat(path, {"snr": POWER.T.reshape(3, 2, 3)})
    np.testing.assert_array_equal(everything(load(path, arm_axis=1)), POWER)
    np.testing.assert_array_equal(everything(load(path, layout="row-per-arm")), POWER)


def test_power_beside_a_larger_array_is_named(tmp_path):
    scipy.io.savemat(path := tmp_path / "trace.mat", {"rss": POWER, "h": np.ones((6, 3, 4), complex)})
    refused("variable", "set variable to one of rss, h", path)


def numbered(carriers_hz):
    return [
        joined([at * 1.8, arm + 1, carrier_hz, POWER[at, arm] - offset], ";")
        for at in range(6)
        for arm in range(3)
        for offset, carrier_hz in enumerate(carriers_hz)
    ]


def test_a_policy_is_told_each_patterns_cells(saved):
    patterns = saved([json.dumps({"3": "0110", "2": "0xC", "1": "0x1", "4": "0xF"})], "cells.json")
    replay = load(saved(numbered([5.5e9])), patterns=patterns)
    np.testing.assert_array_equal(everything(replay), POWER)
    arms = replay.control("phases")
    np.testing.assert_allclose(arms.points / np.pi, [[0, 0, 0, 1], [1, 1, 0, 0], [0, 1, 1, 0]])
    np.testing.assert_allclose(arms.weights[1], [1, -1, -1, 1, 1], atol=1e-12)
    assert identity(replay)["files"][-1]["path"] == str(patterns)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"1": "0x1", "2": "0x2"}', "no pattern for the arm '3'"),
        ('{"1": "0x1", "2": "0x22", "3": "0x3"}', "'2' has 8 cells, and the first has 4"),
        ('{"1": "F0"}', "pattern 1: this is not JSON that maps"),
        ("[1,", "this is not JSON"),
    ],
)
def test_bad_patterns_are_refused(saved, text, message):
    refused(
        "patterns", f"cells.json.*{message}", saved(numbered([5.5e9])), patterns=saved([text], "cells.json")
    )


def test_unnamed_frequencies_are_not_arms(saved):
    path = saved(numbered([5.1e9, 5.5e9]))
    refused("frequency_hz", "column 3 runs from 5100000000 to 5500000000 Hz", path)
    np.testing.assert_allclose(everything(load(path, frequency_hz=5.5e9)), POWER - 1)


@pytest.mark.parametrize(
    ("name", "layout"),
    [("pos_{at}/{arm}.csv", None), ("config{arm}/{at}.csv", None), ("{at}/{arm}.csv", "folder-per-moment")],
)
def test_an_analysers_folders_are_played_at_one_frequency(saved, tmp_path, name, layout):
    for at, arm in np.ndindex(POWER.shape):
        lines = [
            "!export",
            "BEGIN",
            "Freq(GHz),S21(DB),S21(DEG)",
            "3.4,-20,15",
            f"3.5,{POWER[at, arm]},-7",
            "END",
        ]
        last = saved(lines, name.format(at=5 * at, arm=arm + 9))
    files = tmp_path / "*" / "*.csv"
    refused("frequency_hz", "set frequency_hz", files)
    refused("frequency_hz", "the nearest, 3500000000", files, frequency_hz=3.48e9)
    if layout:
        refused("layout", "moments or arms", files, frequency_hz=3.5e9)
    np.testing.assert_array_equal(everything(load(files, frequency_hz=3.5e9, layout=layout)), POWER)
    last.unlink()
    refused("file", "25' has no file for the arm '.*11'", files, frequency_hz=3.5e9, layout=layout)


@pytest.mark.parametrize(
    ("name", "settings", "shape", "cell", "level_db"),
    [
        ("labels-with-semicolons.csv", {"layout": "row-per-arm"}, (3, 9), (2, 7), -84.85),
        ("labels-with-degrees.csv", {}, (3, 6), (0, 3), -60.02),
        ("one-wild-cell.mat", {"no_data": 512.3}, (12, 4), (0, 1), -2.94),
        ("three-axes.mat", {"arm_axis": 3}, (15, 4), (1, 0), 12.59),
        ("power-beside-csi.mat", {"variable": "level"}, (4, 5), (0, 1), 42.34),
        ("numbered-patterns.csv", {}, (4, 3), (2, 1), -56.13),
        ("analyser-folders/*/*.csv", {"frequency_hz": 2.45e9}, (3, 2), (1, 0), -43.70),
    ],
)
def test_the_shapes_of_public_files(name, settings, shape, cell, level_db):
    levels = everything(load(shared_file("cases") / name, **settings))
    assert (levels.shape, levels[cell]) == (shape, pytest.approx(level_db, abs=0.005))


@pytest.mark.parametrize("power", ["dBm", "[dB]"])
@pytest.mark.parametrize("arms", [["b0", "b1", "b2"], ["left", "middle", "right"]])
@pytest.mark.parametrize(("at", "unit"), [(0, "km/h"), (3, "°C"), (1, "C"), (3, "1"), (3, "m")])
def test_a_column_whose_unit_is_no_power_is_no_arm(saved, power, arms, at, unit):
    def line(time, other, cells):
        return joined([time, *cells[:at], other, *cells[at:]])

    head = [line("time", "other", arms), line("s", unit, [power] * 3)]
    replay = load(saved([*head, *(line(time, 24.5 + time, row) for time, row in enumerate(POWER))]))
    np.testing.assert_array_equal(everything(replay), POWER)
    assert identity(replay)["arm_names"] == [f"{arm} {power}" for arm in arms]


def test_a_column_with_no_unit_beside_powers_is_asked_about(saved):
    lines = ["time,left,right,count", "s,dBm,dBm,-", "0,-70,-60,7", "1,-71,-61,3"]
    refused("label_columns", "column 4", saved(lines))


@pytest.mark.parametrize("title", ["Carrier,28", "Carrier,28,GHz"])
def test_a_header_that_ends_in_a_unit_is_no_row_of_units(saved, title):
    lines = [joined([*at, POWER[at]]) for at in np.ndindex(POWER.shape)]
    replay = load(saved([title, "time,beam,dBm", *lines]), arm_column="beam")
    np.testing.assert_array_equal(everything(replay), POWER)


def test_the_unit_tells_the_power_of_a_long_table(saved):
    lines = [joined([at, arm, 10 ** (1 + arm), 24 + at]) for at in range(3) for arm in range(2)]
    replay = load(saved(["time,beam,p,temp", "s,-,mW,°C", *lines]), "linear")
    np.testing.assert_allclose(everything(replay), [[10, 20]] * 3)


@pytest.mark.parametrize(
    ("times", "offset_db"), [((0, 0.1, 0.25, 0.31), 0), ((0, 0.1, 0.25, 0.31), 120), ((12.1, 12.35), 0)]
)
def test_a_few_uneven_times_under_no_header_are_not_played(saved, times, offset_db):
    levels = POWER[: len(times)] + offset_db
    path = saved(joined([time, *row]) for time, row in zip(times, levels, strict=True))
    refused("label_columns", r"set label_columns: \[1]", path)
    np.testing.assert_allclose(everything(load(path, label_columns=[1])), levels)


def test_99_among_weak_levels_is_an_outlier_but_a_peak_over_nulls_is_not(saved):
    refused("no_data", r"set no_data: \[99]", saved(["b0,b1,b2", "-70,-60,-65", "-71,99,-66"]))
    assert everything(load(saved(["b0,b1,b2", "18,-300,-310", "-305,18,-300"]))).max() == 18


@pytest.mark.parametrize(("last", "cut"), [("END", 0), ("2", 1), ("2,-6", 1)])
def test_a_closing_word_is_no_line_cut_short(saved, last, cut):
    described = identity(load(saved(["time,b0,b1", "0,-70,-60", "1,-71,-61", last])))
    assert (described["rows"], len(described["cut_short"])) == (2, cut)
