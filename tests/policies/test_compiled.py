import runpy
import subprocess
import sys
from types import SimpleNamespace

SOURCE = """
from constants import GAIN
from hil.policies.compiled import compiled

@compiled("float")
def amplified(x):
    return GAIN * x
"""


def test_the_cache_is_not_used_after_an_imported_constant_has_changed(tmp_path, monkeypatch):
    file = tmp_path / "amplifier.py"
    file.write_text(SOURCE)
    for gain, hits in ((2.0, 0), (3.0, 0), (3.0, 1)):
        monkeypatch.setitem(sys.modules, "constants", SimpleNamespace(GAIN=gain))
        amplified = runpy.run_path(str(file), run_name=__name__)["amplified"]
        assert (amplified(1.0), amplified.stats.cache_hits.total()) == (gain, hits)


def test_of_processes_that_start_together_one_compiles_and_the_others_load_its_code(tmp_path):
    (tmp_path / "constants.py").write_text("GAIN = 2.0")
    slow_to_compile = SOURCE.replace("GAIN * x", "GAIN * np.sort(np.full(3, x))[0]")
    (tmp_path / "amplifier.py").write_text(f"import numpy as np{slow_to_compile}")
    code = (
        "import hil.policies.compiled; print(flush=True); input(); "
        "from amplifier import amplified; print(amplified.stats.cache_misses.total())"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    processes = [subprocess.Popen([sys.executable, "-c", code], cwd=tmp_path, **pipes) for _ in range(3)]
    for process in processes:
        process.stdout.readline()
    for process in processes:
        process.stdin.write(b"\n")
        process.stdin.flush()
    assert sorted(int(process.communicate()[0]) for process in processes) == [0, 0, 1]
