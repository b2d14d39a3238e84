import runpy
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
