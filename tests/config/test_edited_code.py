"""The code whose hash a run records is the code that ran."""

import hashlib
import importlib
import os
import subprocess
import sys

import pytest

import hil
from hil.plugins.code_hashes import hash_class
from support.fakes import run, scripted_bench

POLICY = """
from lab_table import ARM

class Mine:
    def __init__(self, space, seed=0):
        pass

    def select(self, t, context=None):
        return ARM

    def update(self, t, arm, reward_db, context=None):
        pass
"""
FILES = {
    "lab_policy.py": POLICY,
    "lab_table.py": "ARM = 1",
    "lab_box.py": "from support.fakes import Scripted\nclass Box(Scripted): ...",
}


@pytest.fixture
def lab(tmp_path, monkeypatch):
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    yield tmp_path
    for name in FILES:
        sys.modules.pop(name.removesuffix(".py"), None)


def edit(file, text):
    """With the time of the last edit, as within one second, which cached bytecode takes for no edit."""
    before = file.stat()
    file.write_text(text)
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize("edited", FILES)
@pytest.mark.parametrize("as_class", [False, True])
def test_a_module_edited_after_its_import_is_refused(lab, edited, as_class):
    policy = importlib.import_module("lab_policy").Mine if as_class else "lab_policy:Mine"
    experiment = {"policies": [policy], "bench": scripted_bench(driver="lab_box:Box"), "ttis": 1}
    run(lab / "first", **experiment)
    edit(lab / edited, FILES[edited] + "\nARM = 2")
    with pytest.raises(hil.BadInput, match=rf"{edited} was edited.*importlib.reload\({edited[:-3]}\)"):
        run(lab / "second", **experiment)
    assert not (lab / "second").exists()


def test_each_refusal_leads_on_to_the_edited_code(lab):
    policy = importlib.import_module("lab_policy")
    old_class = policy.Mine
    edit(lab / "lab_table.py", "ARM = 2")
    importlib.reload(sys.modules["lab_table"])
    with pytest.raises(hil.BadInput, match=r"importlib.reload\(lab_policy\) too"):
        run(lab / "out", policies=[policy.Mine])
    importlib.reload(policy)
    with pytest.raises(hil.BadInput, match="'Mine' is from an earlier import"):
        run(lab / "out", policies=[old_class])
    done = run(lab / "out", policies=[policy.Mine])
    assert set(done.steps["arm"]) == {2}
    assert done.manifest["code_sha256"][str(lab / "lab_table.py")] == hashlib.sha256(b"ARM = 2").hexdigest()


def test_a_reload_that_failed_is_no_reload(lab):
    policy = importlib.import_module("lab_policy")
    edit(lab / "lab_policy.py", "1 / 0\n" + POLICY)
    with pytest.raises(ZeroDivisionError):
        importlib.reload(policy)
    with pytest.raises(hil.BadInput, match=r"lab_policy\.py was edited"):
        run(lab / "out", policies=[policy.Mine])


def test_a_file_and_its_siblings_run_as_they_are_now(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    (tmp_path / "mine.py").write_text(POLICY)
    (tmp_path / "lab_table.py").touch()
    for arm in (1, 2):
        edit(tmp_path / "lab_table.py", f"ARM = {arm}")
        assert set(run(tmp_path / str(arm), policies=[str(tmp_path / "mine.py")]).steps["arm"]) == {arm}


@pytest.mark.parametrize(
    ("before_python", "after_import", "said"),
    [("", "", "accepted"), ("", "ARM = 2", "was edited"), ("ARM = 2", "", "was edited")],
    ids=["unedited", "edited", "stale bytecode"],
)
def test_a_module_imported_before_hil(lab, before_python, after_import, said):
    if before_python:
        subprocess.run([sys.executable, "-m", "py_compile", lab / "lab_table.py"], check=True)
        edit(lab / "lab_table.py", before_python)
    script = f"""
import lab_policy, pathlib
if {after_import!r}:
    pathlib.Path("lab_table.py").write_text({after_import!r})
from hil.plugins.loading import load_class
load_class("lab_policy:Mine", "select")
print("accepted")
"""
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=lab, capture_output=True, text=True, check=False
    )
    assert said in (done.stdout or done.stderr.splitlines()[-1])


@pytest.mark.parametrize(("workers", "imported"), [(1, "late"), (2, "late"), (2, "at the top")])
def test_a_file_edited_in_mid_campaign_is_not_imported(lab, workers, imported):
    edits = f"pathlib.Path({str(lab / 'lab_table.py')!r}).write_text('ARM = 2')"
    code = "import pathlib\n" + POLICY
    if imported == "late":
        code = code.replace("from lab_table import ARM", "")
        code = code.replace("return ARM", f"{edits}; from lab_table import ARM; return ARM")
    else:  # The controller builds each policy once, after it has hashed it.
        code = code.replace("pass", edits, 1)
    (lab / "lab_policy.py").write_text(code)
    with pytest.raises(hil.BadInput, match=r"lab_table\.py .* the run began"):
        run(lab / "out", workers, policies=["lab_policy:Mine"], trials=2)
    assert not list(hil.load_run(lab / "out").iter_steps())


def test_a_class_in_a_notebook_is_hashed_with_what_it_uses(lab, monkeypatch):
    cell = """
import lab_table
STEP, calls = 1, 0
def pick(t):
    global calls
    calls += 1
    return t * STEP + lab_table.ARM
class Mine:
    def select(self, t, context=None):
        return pick(t)
"""

    def hashed(text):
        notebook = type(sys)("__main__")
        with monkeypatch.context() as patch:
            patch.setitem(sys.modules, "__main__", notebook)
            exec(text, vars(notebook))
            return hash_class(notebook.Mine)

    first = hashed(cell)
    assert set(first) == {"__main__:Mine", str(lab / "lab_table.py")}
    assert hashed("other = 5\n" + cell + "Mine().select(3)") == first
    for old, new in [("1, 0", "2, 0"), ("t * STEP", "t - STEP"), ("return pick(t)", "return pick(0)")]:
        assert hashed(cell.replace(old, new)) != first
