import contextlib
import json
import pickle
import time

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hil.config.mqtt import MqttSettings
from hil.watch.board import Board
from hil.watch.broker import BrokerSource
from hil.watch.folder import board_of
from hil.watch.frames import Frames
from hil.watch.messages import Status
from hil.watch.source import flow
from support.records import step, write_run

JSON = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-(2**63), 2**64 - 1)
    | st.floats(-1e308, 1e308)
    | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3),
    max_leaves=6,
)
FIELDS = [*step("a", 0, 0), "condition", "lat", "lon", "ues", "rsrp_dbm", "select_us", "kind"]


def frame_of(board):
    return json.loads(Frames(BrokerSource(MqttSettings(), "lab", board)).since({}))


@given(st.lists(st.tuples(st.integers(0, 599), st.integers(1, 200)), max_size=8))
def test_repeated_steps_count_once(rewinds):
    rewards_db = np.random.default_rng(0).normal(-70, 5, 600).tolist()
    steps = [step("ab"[tti % 2], tti, reward_db) for tti, reward_db in enumerate(rewards_db)]
    board, sent = Board(), 0
    for back, length in [*rewinds, (0, 600)]:
        start = max(sent - back, 0)
        board.take_steps(steps[start : start + length])
        sent = max(sent, min(start + length, 600))
    frame = frame_of(board)
    assert frame["tallies"] == [[300, 300, pytest.approx(np.mean(rewards_db[i::2]))] for i in (0, 1)]
    assert [each["tti"] for each in frame["latest"]["steps"]] == list(range(360, 600))
    assert frame["curves"]["width"] == 4
    means_db = np.reshape(rewards_db[::2], (150, 2)).mean(axis=1)
    assert np.allclose(frame["curves"]["lines"]["0"], np.c_[np.arange(1, 600, 4), means_db], atol=0.006)


@given(st.lists(st.dictionaries(st.sampled_from(FIELDS), JSON, max_size=3) | JSON, max_size=4), JSON)
def test_no_message_breaks_a_frame(changes, junk):
    board = Board()
    lines = [
        step("a", tti, -70, lat=1, lon=2, kind="mark") | change if isinstance(change, dict) else change
        for tti, change in enumerate(changes)
    ]
    for take in (
        board.take_steps,
        board.take_events,
        board.take_arms,
        board.take_belief,
        board.take_manifest,
    ):
        for content in (lines, junk):
            with contextlib.suppress(ValueError):
                take(content)
    assert frame_of(board)["state"]["steps_seen"] <= len(lines)


def test_no_reward_is_not_a_low_one_and_the_newest_trial_is_drawn(tmp_path):
    board = board_of(write_run(tmp_path / "run", [], labels=["a"], trials=2))
    board.take_steps(
        [step("a", 0, -60), step("a", 0, -80, trial=1), step("a", 1, -70), step("a", 1, None, 1)]
    )
    board.take_steps([step("a", 0, 0, trial=99), step("stranger", 5, 0), step("a", 2, "-3", 1)])
    frame = frame_of(board)
    assert frame["tallies"] == [[4, 3, -70]]
    assert frame["curves"]["lines"] == {"0": [[0, -80]]}
    assert (frame["run"]["trial"], frame["state"]["malformed"]) == (1, 3)


def test_memory_stops_growing():
    board, sizes = Board(), []
    for start in range(0, 60_000, 2000):
        ttis = range(start, start + 2000)
        board.take_steps([step("a", tti, -70.0, lat=50 + tti * 1e-7, lon=8.0) for tti in ttis])
        board.take_events([{"kind": "mark", "time": tti} for tti in ttis[:100]])
        sizes.append(len(pickle.dumps(board)))
    assert max(sizes[15:]) < 1.2 * max(sizes[:5])
    (route,) = frame_of(board)["tracks"]["ues"]
    assert route["points"][0][:2] == [0, 0]
    assert route["points"][-1][1] == pytest.approx(0.006 * 111_229, abs=0.1)  # Metres a degree at 50° north.


def test_each_ue_has_its_own_track_coloured_by_its_rsrp():
    board = Board()
    ues = {"u1": {"lat": 1, "lon": 2, "rsrp_dbm": -90}, "u2": {"lat": 1, "lon": 2}, "u3": {"rsrp_dbm": -80}}
    board.take_steps([step("a", 0, 73.0, lat=1, lon=2, ues=ues)])
    tracks = frame_of(board)["tracks"]
    assert tracks["shading"] == "RSRP (dBm)"
    assert {ue["ue"]: ue["points"][-1][2] for ue in tracks["ues"]} == {"u1": -90, "u2": None}


def test_a_backlog_is_stale_by_the_runs_own_clock_and_silence_by_ours(tmp_path):
    board = board_of(write_run(tmp_path / "run", [], labels=["a"], clock="wall"))
    board.take_status(Status(state="running", run_id="run", time=1060))
    board.take_steps([step("a", 0, -70, time=1000)])
    assert flow(board) == ("stale", "These steps are 60 s old.")
    board.take_steps([step("a", 1, -70, time=1059)])
    assert flow(board).level == "live"
    board.step_heard_s = time.monotonic() - 600
    board.take_steps([step("a", 1, -70, time=1059)])
    assert flow(board) == ("stale", "No step for 10 min.")
