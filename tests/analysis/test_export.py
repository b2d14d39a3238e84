import csv
import json

import numpy as np
import polars as pl
import pytest
from scipy.io import loadmat

import hil
from hil.analysis import blocks
from hil.analysis import export as exporting
from hil.analysis.table import read_steps
from support.records import level_trials, step, write_run

BEAMS, CELLS = (
    {"kind": "indexed", "size": 8},
    {"kind": "cells", "elements": 2, "levels": 4, "positions": None},
)
FORMATS = ["parquet", "CSV", "mat"]
NOTES = {"window": 25, "why": 'a "reset"\n', "scores": [1.5, None]}


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr(blocks, "_BLOCK_BYTES", 10_000)
    monkeypatch.setattr(exporting, "_PART_BYTES", 5_000)


@pytest.mark.parametrize(
    ("arms", "arm", "read", "flat"),
    [
        ([BEAMS], 3, 3, {"arm": 3}),
        ([CELLS], [3, 1], [3, 1], {"arm": [3, 1]}),
        ([BEAMS, BEAMS], [3, 1], {"first": 3, "second": 1}, {"arm_first": 3, "arm_second": 1}),
        ([BEAMS, CELLS], [3, [0, 1]], {"first": 3, "second": [0, 1]}, {"arm_first": 3, "arm_second": [0, 1]}),
        ([CELLS, BEAMS], [[0, 1], 3], {"first": [0, 1], "second": 3}, {"arm_first": [0, 1], "arm_second": 3}),
    ],
)
def test_every_format_holds_every_field(tmp_path, arms, arm, read, flat):
    steps = [step("=a", tti, None, arm=arm) for tti in range(300)]
    late = {
        "overrun_us": 7,
        "notes": NOTES,
        "lat": 52.25,
        "context": [1, 0.5],
        "^2 cells.*$": "@é",
        "ok": True,
    }
    steps.append(step("=a", 300, -61.123456789012, arm=arm, **late))
    run = write_run(tmp_path / "run[1]", [steps], arms=arms)
    with run.steps_file(0).open("a") as stream:
        stream.write('{"trial": 0, "poli')

    table = read_steps(run)
    last = table.row(-1, named=True)
    assert table.height == 301
    assert last | {"notes": json.loads(last["notes"])} == steps[-1] | {"arm": read}

    parquet, text, mat, *_ = exporting.export(run, None, FORMATS)
    assert pl.read_parquet(parquet, glob=False).equals(table)
    with text.open(encoding="utf-8", newline="") as stream:
        rows = list(csv.DictReader(stream))
    assert (len(rows), rows[0]["reward_db"], rows[0]["context"]) == (301, "", "")
    assert [rows[-1][key] for key in ("policy", "^2 cells.*$", "reward_db")] == [
        "'=a",
        "'@é",
        "-61.123456789012",
    ]
    assert {name: json.loads(rows[-1][name]) for name in flat} == flat
    variables = loadmat(mat, squeeze_me=True)
    assert {name: variables[name][-1].tolist() for name in flat} == flat
    assert (variables["status_names"].tolist(), variables["status"][-1]) == (["no-report", "ok"], 2)
    np.testing.assert_array_equal(variables["reward_db"][-2:], [np.nan, -61.123456789012])
    np.testing.assert_array_equal(variables["context"][-2:], [[np.nan, np.nan], [1, 0.5]])


def test_export_into_the_run_leaves_the_record_and_lists_trials(tmp_path):
    run = write_run(tmp_path, level_trials(a=[1, 2], b=[3, 4]))
    before = {file: file.read_bytes() for file in tmp_path.rglob("*.json*")}
    exporting.export(run, tmp_path, FORMATS)
    assert before == {file: file.read_bytes() for file in tmp_path.rglob("*.json*")}
    trials = pl.read_csv(tmp_path / "trials.csv").select("trial", "policy", "reward_db")
    assert trials.rows() == [(0, "a", 1), (0, "b", 3), (1, "a", 2), (1, "b", 4)]


def test_an_unknown_part_of_a_context_keeps_its_place(tmp_path):
    run = write_run(tmp_path, [[step("a", 0, 1.0, context=[None, 2.5])]])
    assert pl.read_csv(exporting.export(run, None, ["csv"])[0])["context"].item() == "[null,2.5]"


def test_an_empty_run_exports_empty_tables(tmp_path):
    run = write_run(tmp_path, [], labels=["a"], arms=[CELLS])
    files = exporting.export(run, None, FORMATS)
    assert [pl.read_parquet(file).height for file in files[::3]] == [0, 0]
    assert pl.read_parquet(files[3]).schema["policy"] == pl.String


def test_a_condition_with_no_finished_trial_adds_no_row(tmp_path):
    trials = level_trials(1, a=[1]) + level_trials(2, a=[3])
    run = write_run(tmp_path, trials, ttis=2, conditions=[{"x": 1}, {"x": 2}])
    assert exporting.trials_table(run).select("condition", "reward_db").rows() == [(1, 3)]


def test_refusals(tmp_path):
    run = write_run(tmp_path, level_trials(a=[1]))
    with pytest.raises(hil.BadInput, match="did you mean 'parquet'"):
        exporting.export(run, None, ["parket"])
    with pytest.raises(hil.BadInput, match="cannot create"):
        exporting.export(run, run.manifest_file, ["csv"])
    run.steps_file(0).write_text(run.steps_file(0).read_text().replace('"tti": 2', '"tti" 2'))
    with pytest.raises(hil.BadInput, match=r"000000\.jsonl:3: damaged"):
        read_steps(run)
