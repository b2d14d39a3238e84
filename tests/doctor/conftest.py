from pathlib import Path

import pytest

from hil.doctor import response, settling


@pytest.fixture(autouse=True)
def _brief_checks(monkeypatch):
    monkeypatch.setattr(response, "SURVEY_ARMS", 8)
    monkeypatch.setattr(response, "TIMED_EXCHANGES", 4)
    monkeypatch.setattr(response, "NOISE_S", 0.1)
    monkeypatch.setattr(response, "PAIRS_S", 0.3)
    monkeypatch.setattr(settling, "STEPS", 4)
    monkeypatch.setattr(settling, "RESPONSE_TIMEOUT_S", 0.15)


@pytest.fixture
def box():
    def bench(**settings):
        device = {"driver": str(Path(__file__).with_name("box.py")), **settings}
        return {"devices": {"box": device}, "control": {"box": "codebook"}, "measure": "box"}

    return bench


@pytest.fixture
def only_fault():
    """Asserts that one check alone finds a fault, and that it gives these words and a remedy."""

    def check(diagnosis, name, *words):
        assert [fault.check for fault in diagnosis.faults] == [name], diagnosis.faults
        [fault] = diagnosis.faults
        assert fault.remedy
        for word in words:
            assert word in f"{fault.message} {fault.remedy}"
        return fault

    return check
