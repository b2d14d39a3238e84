import polars as pl
import pytest

from hil.analysis.results import results_of
from hil.report import route
from hil.report.chart import ResultsView
from hil.report.page import write_report
from hil.report.style import styled
from support.records import level_trials, step, write_run


def chart_of(run):
    with styled():
        return route.route_map(ResultsView(results_of(run), run.summary))


def test_the_report_maps_a_drive_in_metres(tmp_path):
    steps = [
        step("=a", t, -90.0 + t, lat=60 + t * 1e-4, lon=179.9999 + t * 2e-4 - 360 * (t > 0)) for t in range(4)
    ]
    run = write_run(tmp_path / "run", [[*steps, step("=a", 4, None, lat=60, lon=180), step("=a", 5, -70)]])
    assert 'id="route"' in write_report([run]).read_text()
    assert (run.folder / "figures/route.pdf").read_bytes().startswith(b"%PDF")
    table = pl.read_csv(run.folder / "figures/route.csv")
    # At 60° north a degree is 111,412 m of latitude, and 55,800 m of longitude.
    assert table["north_m"][:4].to_list() == pytest.approx([11.1412 * t for t in range(4)], abs=0.01)
    assert table["east_m"][:4].to_list() == pytest.approx([11.16 * t for t in range(4)], abs=0.01)
    assert table["reward_db"].to_list() == [-90, -89, -88, -87, None]


def test_each_ue_is_coloured_by_its_own_rsrp_on_one_scale(tmp_path):
    def ues(rsrp_dbm):
        return {
            "u1": {"lat": 1, "lon": 2, "rsrp_dbm": rsrp_dbm},
            "u2": {"lat": 1.001, "lon": 2, "rsrp_dbm": -100},
        }

    steps = [
        step(label, 0, 73.0, ues=ues(rsrp_dbm))
        for label, rsrp_dbm in zip("abc", (-80, -90, None), strict=True)
    ]
    metric = {"name": "sum_rate", "unit": "dB(bit/s)"}
    chart = chart_of(write_run(tmp_path / "run", [steps], manifest={"metric": metric}))
    *panels, bar = chart.figure.axes
    assert bar.get_xlabel() == "RSRP (dBm)"
    assert [panel.collections[2].get_array().tolist() for panel in panels] == [
        [-80, -100],
        [-90, -100],
        [-100],
    ]
    assert {panel.collections[2].get_clim() for panel in panels} == {(-100, -80)}


def test_a_long_drive_is_sampled_along_its_whole_length(tmp_path, monkeypatch):
    monkeypatch.setattr(route, "_MOST_POINTS", 100)
    chart = chart_of(write_run(tmp_path / "run", [[step("a", t, None, lat=1, lon=2) for t in range(2000)]]))
    assert chart.data.height == 100 and "sample" in chart.caption
    assert chart.data["tti"].mean() == pytest.approx(1000, abs=200)


def test_a_run_with_no_position_has_no_map(tmp_path):
    assert chart_of(write_run(tmp_path / "run", level_trials(lat=[-70]))) is None
