"""Policies find and follow the best arm on channels that they were made for."""

import numpy as np
import pytest

from hil.policies import Codebook, DiscreteTorus, Product, make_policy
from support import shared_file
from support.beams import arc, beam_table, fan, play, play_losses, surface_loss, walk_tables

ARC, FAN = arc(), fan()
SEEDS = range(100, 112)


@pytest.mark.parametrize(
    ("noise_db", "step_db", "floor_db"), [(0, None, -80), (0, 1, -40), (0.5, None, -10), (3, None, -40)]
)
def test_gp_ucb_finds_the_main_lobe(noise_db, step_db, floor_db):
    losses = []
    for seed in SEEDS:
        table = beam_table(FAN, np.random.default_rng(seed), floor_db=floor_db)
        losses.append(play(make_policy("gp-ucb", FAN, seed), table, 400, noise_db, seed, step_db))
    assert np.mean(losses) < 4  # a random beam loses about 23 dB, and 400 TTIs cannot try all 512
    assert (np.median(np.array(losses)[:, -100:], axis=1) < 1.5).sum() >= len(SEEDS) - 1


def test_a_flat_start_does_not_end_the_search():
    table = np.zeros(64)
    table[[10, 49, 50, 51]] = 3, 10, 15, 10
    for seed in SEEDS:
        assert np.median(play(make_policy("gp-ucb", ARC, seed), table, 200, 0.1, seed)[-50:]) == 0


def test_a_window_follows_a_walker_through_a_blockage():
    tables = walk_tables(ARC, 3000, period=2000)
    tables[1000:1300] -= 20
    losses = play(make_policy("gp-ucb", ARC, window=25), tables, 3000, 0.5)
    assert losses.mean() < 1.5
    assert losses[1500:].mean() < 1


def test_without_a_window_a_moved_source_is_found_again():
    before, after = walk_tables(ARC, 2, period=2)
    losses = play(make_policy("gp-ucb", ARC), [before] * 200 + [after] * 800, 1000, 0.5)
    assert np.median(losses[-300:]) < 1


@pytest.mark.parametrize("scenario", [1, 2, 3, 4])
def test_a_window_beats_the_baselines_on_measured_drives(scenario):
    (path,) = shared_file("data/deepsense6g").glob(f"scenario{scenario}_unit1_pwr_*.npy")
    tables = 10 * np.log10(np.load(path))

    def loss_db(name, **settings):
        return play(make_policy(name, ARC, **settings), tables, 10 * len(tables), ttis_per_row=10).mean()

    best_fixed_db = (tables.max(axis=1, keepdims=True) - tables).mean(axis=0).min()
    assert loss_db("gp-ucb", window=25) < 0.75 * min(loss_db("sweep"), loss_db("ucb1"), best_fixed_db)


def test_a_100_cell_surface_comes_within_about_2_db():
    space = DiscreteTorus(100, 8)
    losses = play_losses(make_policy("gp-ucb", space), surface_loss(space, np.random.default_rng(100)), 1800)
    assert losses[-500:].mean() < 2.3


def test_a_beam_and_a_surface_are_found_together():
    beams, surface, rng = arc(32), DiscreteTorus(16, 4), np.random.default_rng(100)
    table, cells_loss = beam_table(beams, rng, 8, 1), surface_loss(surface, rng)
    policy = make_policy("gp-ucb", Product(beams, surface))
    assert play_losses(policy, lambda arm: cells_loss(arm[1]) - table[arm[0]], 700)[-200:].mean() < 2


def test_two_codebooks_are_searched_together():
    first, second = (beam_table(ARC, np.random.default_rng(seed), 8, 1) for seed in (100, 101))
    losses = play_losses(
        make_policy("gp-ucb", Product(ARC, ARC)), lambda arm: -first[arm[0]] - second[arm[1]], 600
    )
    assert np.median(losses[-200:]) < 1


def test_the_largest_codebook_needs_no_square_table():
    space = fan(256, 256)
    losses = play(make_policy("gp-ucb", space), beam_table(space, np.random.default_rng(100), 4, 4), 80, 0.5)
    assert losses.min() < 1


@pytest.mark.parametrize("name", ["gp-ucb", "ucb1", "thompson"])
@pytest.mark.parametrize("scale", [0.2, 10])
def test_learners_settle_on_a_codebook_at_any_scale(name, scale):
    table = -80 + scale * np.random.default_rng(0).permutation(12)
    losses = play(make_policy(name, Codebook(12)), table, 1000, noise_db=scale / 2)
    assert losses[-300:].mean() < 0.15 * scale


@pytest.mark.parametrize(
    "name",
    [
        "gp-ucb",
        "ucb1",
        "thompson",
        "sweep",
        "adaptive-gp",
        "weighted-gp-ucb",
        "rw-gpb",
        "sliding-ucb",
        "discounted-ucb",
    ],
)
def test_an_arm_with_no_rewards_is_left_alone(name):
    table = walk_tables(ARC, 1, period=1)[0]
    policy, arms = make_policy(name, ARC), []
    for t in range(600):
        arms.append(policy.select(t))
        if arms[-1] not in (0, table.argmax()):
            policy.update(t, arms[-1], table[arms[-1]])
    assert np.isin(arms[300:], (0, table.argmax())).mean() < 0.2
    assert np.median(table[arms[300:]]) > -1


@pytest.mark.parametrize(
    "name",
    [
        "adaptive-gp",
        "weighted-gp-ucb",
        "rw-gpb",
        "decay-linucb",
        "discounted-ucb",
        "sliding-ucb",
        "periodic",
        "unimodal",
    ],
)
def test_the_peak_is_found_when_rewards_are_late_or_lost(name):
    space, rng, sent = arc(16), np.random.default_rng(0), []
    policy, table = make_policy(name, space), -80 - 1.5 * np.abs(np.arange(16) - 11)
    for t in range(900):
        sent.append(policy.select(t))
        if t >= 20 and rng.random() > 0.2:
            policy.update(t - 20, sent[t - 20], table[sent[t - 20]] + rng.normal(0, 0.3))
    assert np.median(table[sent[600:]]) >= -81.5


def test_gp_ucb_spreads_its_probes_while_rewards_are_late():
    policy = make_policy("gp-ucb", ARC)
    assert len({policy.select(t) for t in range(20)}) == 20


def test_sweep_probes_wide_then_refines_then_holds():
    policy, arms = make_policy("sweep", ARC, wide=8, period=50), []
    for t in range(100):
        arms.append(policy.select(t))
        policy.update(t, arms[-1], -abs(arms[-1] - (21 if t < 50 else 42)))
    assert np.diff(sorted(arms[:8])).min() >= 7
    assert max(abs(arm - 21) for arm in arms[8:22]) <= 14
    assert (arms[25:50], arms[50:58], arms[75:]) == ([21] * 25, arms[:8], [42] * 25)


def test_sweep_learns_from_rewards_that_come_later_than_its_period():
    policy, arms = make_policy("sweep", Codebook(6), period=24), []
    for t in range(240):
        arms.append(policy.select(t))
        if t >= 30:
            policy.update(t - 30, arms[t - 30], -abs(arms[t - 30] - 4))
    assert arms[120:].count(4) > 60


@pytest.mark.parametrize("late", [0, 20, 40, 44, 47, 49, 50, 55])
def test_sweep_holds_the_best_arm_however_late_its_rewards(late):
    for best in range(3, ARC.size, 8):
        policy, arms = make_policy("sweep", ARC, wide=8, period=50), []
        for t in range(400):
            arms.append(policy.select(t))
            if t >= late:
                policy.update(t - late, arms[t - late], -abs(arms[t - late] - best))
        assert arms[375:] == [best] * 25


def test_unimodal_finds_the_peak_when_every_fourth_tti_has_a_reward():
    policy = make_policy("unimodal", ARC)
    for t in range(1200):
        arm = policy.select(t)
        if t % 4 == 0:
            policy.update(t, arm, -abs(arm - 42))
    assert arm == 42


def test_sweep_can_reach_every_arm():
    space = fan(12, 7)
    for best in range(space.size):
        assert play(make_policy("sweep", space), space.points @ space.points[best], 60)[-1] == 0


def test_random_is_uniform_and_fixed_is_fixed():
    policy = make_policy("random", Codebook(4))
    assert np.bincount([policy.select(t) for t in range(4000)]) == pytest.approx([1000] * 4, abs=100)
    assert make_policy("fixed", DiscreteTorus(3, 4), arm=[3, 0, 1]).select(0).tolist() == [3, 0, 1]


@pytest.mark.parametrize(("name", "settings"), [("gp-ucb", {"window": 25}), ("adaptive-gp", {})])
def test_late_rewards_do_not_send_a_run_of_probes_into_one_region(name, settings):
    tables, policy, arms = walk_tables(ARC, 1000, period=2000), make_policy(name, ARC, **settings), []
    for t in range(1000):
        arms.append(policy.select(t))
        if t >= 10:
            policy.update(t - 10, arms[t - 10], tables[t - 10, arms[t - 10]])
    assert np.mean(tables.max(axis=1) - tables[np.arange(1000), arms]) < 2


def test_late_rewards_do_not_stall_a_product_on_each_probe():
    first, second = (beam_table(ARC, np.random.default_rng(seed), 8, 1) for seed in (100, 101))
    policy, arms, rewards_db = make_policy("gp-ucb", Product(ARC, ARC)), [], []
    for t in range(600):
        arms.append(policy.select(t))
        rewards_db.append(first[arms[t][0]] + second[arms[t][1]])
        if t >= 10:
            policy.update(t - 10, arms[t - 10], rewards_db[t - 10])
    assert np.mean(rewards_db[300:]) > -4


@pytest.mark.parametrize("noise_db", [0.001, 0.01])
def test_a_small_fixed_noise_does_not_end_the_search(noise_db):
    for seed in SEEDS:
        table = beam_table(ARC, np.random.default_rng(seed), 16, 1)
        assert np.median(play(make_policy("gp-ucb", ARC, seed, noise_db=noise_db), table, 120)[-30:]) < 1
