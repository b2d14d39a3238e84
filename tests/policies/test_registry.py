import subprocess
import sys

import pytest

from hil.policies import Codebook, DiscreteTorus, PolicyError, describe_policies, make_policy
from support.beams import arc


class Mine:
    def __init__(self, space, seed=0, rate=0.5, depth: int = 1):
        self.given = (seed, rate, depth)

    def select(self, t, context=None):
        return 0

    def update(self, t, arm, reward_db, context=None):
        pass


def test_text_from_yaml_is_coerced_in_any_letter_case():
    policy = make_policy(
        "GP-UCB", arc(), Window="2.5e1", NU="inf", noise_dB="1e-1", amplitude_db=4, lengthscale="0.2"
    )
    assert policy.window == 25
    assert policy.gp.describe() == pytest.approx(
        {"level_db": 0, "amplitude_db": 4, "noise_db": 0.1, "lengthscale": 0.2}
    )


@pytest.mark.parametrize("off", ["off", "None", "Inf", False, None])
def test_the_window_can_be_switched_off(off):
    assert make_policy("gp-ucb", DiscreteTorus(4, 2), window=off).window is None


@pytest.mark.parametrize(
    ("name", "settings", "setting", "message"),
    [
        ("gp_ucb", {}, None, "did you mean 'gp-ucb'"),
        ("gp-ucb", {"Widnow": 5}, "Widnow", "did you mean 'window'"),
        ("gp-ucb", {"window": 0}, "window", "greater than or equal to 2"),
        ("gp-ucb", {"window": True}, "window", "cannot be True"),
        ("gp-ucb", {"window": 5, "WINDOW": 6}, "WINDOW", "twice"),
        ("gp-ucb", {"Nu": 2}, "Nu", "1.5, 2.5 or inf"),
        ("gp-ucb", {"noise_db": "nan"}, "noise_db", "finite"),
        ("gp-ucb", {"level_db": "nan"}, "level_db", "cannot be"),
        ("gp-ucb", {"lengthscale": [1, 2]}, "lengthscale", "one for each"),
        ("gp-ucb", {"seed": -1}, "seed", "whole number"),
        ("fixed", {"ARM": 64}, "ARM", "from 0 to 63"),
        ("sweep", {"period": 5}, "period", "one sweep"),
        ("random", {"space": 5}, "space", "takes none"),
    ],
)
def test_faults_name_their_setting(name, settings, setting, message):
    with pytest.raises(PolicyError, match=message) as caught:
        make_policy(name, arc(), **settings)
    assert caught.value.setting == setting


def test_a_space_that_cannot_be_served_names_the_policies_that_can():
    with pytest.raises(PolicyError, match=r"ucb1 cannot serve .* these can: auto, gp-ucb"):
        make_policy("ucb1", DiscreteTorus(100, 8))


@pytest.mark.parametrize("window", [None, 5000])
def test_unbounded_memory_is_refused(window):
    with pytest.raises(PolicyError, match="window must be 2,048 or less"):
        make_policy("gp-ucb", DiscreteTorus(100, 8), window=window)


def test_a_class_gets_its_seed_and_coerced_settings():
    assert make_policy(Mine, Codebook(2), seed=7, RATE="1e-3", depth="3").given == (7, 1e-3, 3)


def test_what_is_not_a_policy_is_refused():
    with pytest.raises(PolicyError, match="needs the methods"):
        make_policy(lambda space, seed: object(), Codebook(2))
    with pytest.raises(PolicyError, match="must be callable as"):
        make_policy(lambda space: Mine(space), Codebook(2))


def test_entry_points_are_found(tmp_path, monkeypatch):
    (tmp_path / "lab-1.dist-info").mkdir()
    (tmp_path / "lab-1.dist-info/METADATA").write_text("Name: lab\nVersion: 1\n")
    (tmp_path / "lab-1.dist-info/entry_points.txt").write_text(
        "[hil.policies]\nStay = hil.policies.reference:Fixed\nbroken = absent_module:Policy\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    assert "stay" in describe_policies()
    assert make_policy("STAY", Codebook(3), arm=2).select(0) == 2
    with pytest.raises(PolicyError, match="could not be loaded from absent_module"):
        make_policy("broken", Codebook(3))


def test_listing_and_baselines_load_no_numba():
    script = (
        "import sys, hil.policies as p; p.describe_policies(); p.make_policy('ucb1', p.Codebook(2));"
        "sys.exit('numba' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
