"""Policy files as users write them."""

import sys

import pytest

import hil
from hil.plugins.loading import load_class
from support.fakes import run

POLICY = """{head}
class Mine:
    def __init__(self, space, seed=0):
        pass

    def select(self, {arguments}):
        return {arm}

    def update(self, t, arm, reward_db, context=None):
        pass
"""


def write_policy(folder, head="", arguments="t, context=None", arm="0"):
    folder.mkdir(exist_ok=True)
    (folder / "mine.py").write_text(POLICY.format(head=head, arguments=arguments, arm=arm))
    return [str(folder / "mine.py")]


def test_each_file_imports_its_own_siblings_as_they_are_now(tmp_path):
    path = list(sys.path)
    for number, (lab, arm) in enumerate([("one", 1), ("two", 2), ("one", 33)]):
        policies = write_policy(tmp_path / lab, "import lab_tables", arm="lab_tables.ARM")
        (tmp_path / lab / "lab_tables.py").write_text(f"ARM = {arm}")
        assert set(run(tmp_path / str(number), policies=policies).steps["arm"]) == {arm}
    assert sys.path == path
    assert "lab_tables" not in sys.modules


def test_siblings_reach_workers(tmp_path):
    policies = write_policy(tmp_path, "import lab_tools.arms", arm="lab_tools.arms.pick(t)")
    (tmp_path / "lab_tools").mkdir()
    (tmp_path / "lab_tools" / "arms.py").write_text("def pick(t):\n    return t + 5")
    done = run(tmp_path / "out", workers=2, policies=policies, trials=2, ttis=2)
    assert done.steps["arm"].to_list() == [5, 6, 5, 6]


@pytest.mark.parametrize(
    "parts", [{"head": "import sys; sys.exit()"}, {"head": "import sys", "arm": "sys.exit(0)"}]
)
def test_a_policy_that_exits_does_not_pass_for_success(tmp_path, parts):
    with pytest.raises(hil.BadInput, match=r"SystemExit.*mine\.py:\d"):
        run(tmp_path / "out", policies=write_policy(tmp_path, **parts))


def test_a_missing_context_is_refused_before_the_run(tmp_path):
    with pytest.raises(hil.BadInput, match=r"needs select\(self, t, context=None\)"):
        run(tmp_path / "out", policies=write_policy(tmp_path, arguments="t"))
    assert not (tmp_path / "out").exists()


def test_a_setting_declared_as_text_stays_as_typed(tmp_path):
    write_policy(
        tmp_path,
        arm="0\n\n    def __init__(self, space, seed, a: str, b: str | None, c, d):\n"
        "        self.notes = lambda: [a, b, c, type(d[0]).__name__]",
    )
    (tmp_path / "e.yaml").write_text(
        "{bench: 'sim:sphere', ttis: 1, mqtt: no, policies: {name: mine.py, a: 1.10, b: no, c: no, d: [1.10]}}"
    )
    (step,) = hil.run(tmp_path / "e.yaml", tmp_path / "out", report=False).iter_steps()
    assert step["notes"] == ["1.10", "no", False, "float"]


def test_code_that_is_imported_later_is_hashed_without_being_run(tmp_path, monkeypatch):
    files = {
        "late_policy.py": POLICY.format(head="", arguments="t", arm="0\n        import late_lab.deep.tuning"),
        "late_lab/__init__.py": "raise SystemExit",
        "late_lab/deep/tuning.py": "from ..table import STEP",
        "late_lab/table.py": "not Python at all",
    }
    (tmp_path / "late_lab" / "deep").mkdir(parents=True)
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    assert set(load_class("late_policy:Mine", "select").code_sha256) == {
        str(tmp_path / name) for name in files
    }


def test_a_guarded_import_from_above_the_package_loads(tmp_path, monkeypatch):
    write_policy(tmp_path / "guarded_lab", "try:\n    from ..common import X\nexcept ImportError:\n    X = 1")
    monkeypatch.syspath_prepend(tmp_path)
    assert list(load_class("guarded_lab.mine:Mine", "select").code_sha256) == [
        str(tmp_path / "guarded_lab/mine.py")
    ]
