import ast
import subprocess
import sys

import pytest

from support import ROOT

MAY_IMPORT = {
    "policies": {"policies"},
    "drivers": {"drivers"},
    "calibration": {"calibration", "drivers"},
    "sims": {"sims", "drivers"},
}


def imported_names(file):
    for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{file}: a relative import would hide from this test"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("folder", MAY_IMPORT)
def test_imports_run_one_way(folder):
    names = {(file, name) for file in (ROOT / folder).rglob("*.py") for name in imported_names(file)}
    ours = {(file, name) for file, name in names if name.split(".")[0] in {"hil", *MAY_IMPORT}}
    allowed = tuple(f"hil.{package}." for package in MAY_IMPORT[folder])
    assert ours
    assert not {(file, name) for file, name in ours if not f"{name}.".startswith(allowed)}


@pytest.mark.parametrize("module", ["hil.cli", "hil.drivers", "hil.policies", "hil.api"])
def test_importing_loads_no_heavy_library(module):
    code = f"import sys, {module}; print(*{{'numba', 'matplotlib', 'polars', 'adi'}} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-P", "-c", code], text=True).split() == []
