"""A record that was edited, moved or spoiled gives a message, never a traceback or a wrong figure."""

import shutil

import pytest

import hil
from hil.report.page import write_report
from support import ROOT
from support.fakes import run, scripted_bench, step_bytes
from support.records import level_trials, write_run


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(ROOT / "tests" / "fixtures" / "v1" / "run", tmp_path / "run")


def edit(file, old, new):
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new, 1))


@pytest.mark.parametrize(
    ("name", "old", "new", "place"),
    [
        ("manifest.json", '"trials": 3', '"trials": "3"', "manifest.json: damaged: experiment.trials"),
        ("manifest.json", '"label"', '"lable"', "manifest.json: damaged: experiment.policies.0.label"),
        ("events.jsonl", '"best_arm":4', '"best_arm":"4"', "events.jsonl:2: damaged: best_arm"),
        ("steps/000000.jsonl", '"reward_db":null', '"reward_db":0', "000000.jsonl:3: damaged"),
        ("steps/000000.jsonl", '"reward_db"', '"reward_dc"', "000000.jsonl:1: damaged"),
        ("arms/000.json", '"points"', '"pints"', "000.json: damaged"),
    ],
)
def test_damage_is_named(folder, name, old, new, place):
    edit(folder / name, old, new)
    with pytest.raises(hil.BadInput, match=place):
        _ = hil.load_run(folder).summary, hil.load_run(folder).steps


@pytest.mark.parametrize("view", ["steps", "summary"])
def test_an_unreadable_file_is_named(folder, view):
    (folder / "steps" / "000001.jsonl").unlink()
    (folder / "steps" / "000001.jsonl").mkdir()
    with pytest.raises(hil.BadInput, match=r"000001\.jsonl: Is a directory"):
        getattr(hil.load_run(folder), view)


@pytest.mark.parametrize("view", ["steps", "summary"])
def test_a_run_that_moves_once_opened_does_not_pass_for_empty(folder, view):
    opened = hil.load_run(folder)
    moved = folder.rename(folder.with_name("moved"))
    with pytest.raises(hil.BadInput, match="not a run's folder"):
        getattr(opened, view)
    assert hil.load_run(moved).steps.height == 24


def test_resume_repeats_no_step_after_a_line_was_deleted(tmp_path):
    done = run(tmp_path / "out", bench=scripted_bench(), ttis=6)
    lines = done.steps_file(0).read_bytes().splitlines(keepends=True)
    done.steps_file(0).write_bytes(b"".join(lines[:2] + lines[3:]))
    edit(done.manifest_file, '"done"', '"running"')
    before = step_bytes(done.folder)
    with pytest.raises(hil.BadInput, match=r"000000\.jsonl:3: .* missing or repeated"):
        hil.resume(done.folder, report=False)
    assert step_bytes(done.folder) == before


def test_an_impossible_folder_is_refused(tmp_path):
    with pytest.raises(hil.BadInput, match="too long"):
        run(tmp_path / ("x" * 300))


def test_a_fault_is_listed_among_many_reports(tmp_path, monkeypatch):
    monkeypatch.setattr("hil.report.page._charts", lambda view: [])
    events = [{"kind": "report", "time": 1}] * 300 + [{"kind": "fault", "time": 1e18, "message": "cable cut"}]
    recorded = write_run(tmp_path / "run", level_trials(a=[1]), events=events)
    assert "cable cut" in write_report([recorded], figure_files=False).read_text("utf-8")


def test_lost_events_do_not_pass_for_no_faults(folder):
    (folder / "events.jsonl").unlink()
    with pytest.raises(hil.BadInput, match=r"events\.jsonl: damaged"):
        _ = hil.load_run(folder).summary


def test_figures_of_an_unfinished_run_are_drawn_again_at_its_end(tmp_path):
    done = run(tmp_path / "out", ttis=4)
    done.steps_file(0).write_text("".join(done.steps_file(0).read_text().splitlines(keepends=True)[:2]))
    edit(done.manifest_file, '"done"', '"running"')
    write_report([hil.load_run(done.folder)])
    hil.resume(done.folder)
    assert len((done.folder / "figures" / "reward.csv").read_text().splitlines()) == 1 + 4
