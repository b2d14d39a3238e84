import collections

from hypothesis import given
from hypothesis import strategies as st

from hil.config.experiment import Design
from hil.engine.schedule import Turn, clock_ttis, remaining, schedule

ARMS = 5
designs = st.builds(
    Design,
    ttis=st.integers(1, 90),
    block_ttis=st.integers(1, 30),
    guard_ttis=st.integers(0, 3),
    mode=st.sampled_from(["turns", "solo"]),
    seed=st.integers(0, 99),
    reference=st.none() | st.fixed_dictionaries({"every_ttis": st.integers(1, 70)}),
)
label_lists = st.sampled_from([["a"], ["a", "b"], ["a", "b", "c"]])


def steps(items):
    return [(i.label, i.first_tti + n) for i in items if isinstance(i, Turn) for n in range(i.ttis)]


@given(designs, label_lists)
def test_airtime_is_equal_and_no_tti_is_used_twice(design, labels):
    items = list(schedule(design, labels, 0, ARMS, True))
    assert collections.Counter(label for label, _ in steps(items)) == dict.fromkeys(labels, design.ttis)

    used = []
    for item in items:
        if isinstance(item, Turn):
            used += range(item.first_tti - item.guard_ttis, item.first_tti + item.ttis)
        else:
            used += range(item.first_tti, item.first_tti + ARMS + design.reference.repeats)
    clocks = 1 if design.mode == "turns" else len(labels)
    assert used == list(range(clock_ttis(design, len(labels), ARMS))) * clocks


@given(designs, label_lists, st.integers(0, 300))
def test_a_resumed_schedule_holds_just_the_missing_steps(design, labels, recorded):
    whole = steps(schedule(design, labels, 3, ARMS, True))
    assert steps(remaining(recorded, schedule(design, labels, 3, ARMS, True))) == whole[recorded:]


def test_no_policy_is_favoured_by_the_order():
    design = Design(ttis=3000, block_ttis=1, mode="turns")
    turns = list(schedule(design, ["a", "b", "c"], 0, ARMS, True))
    assert all(900 < count < 1100 for count in collections.Counter(t.label for t in turns[::3]).values())
    solo = Design(mode="solo")
    assert {next(schedule(solo, ["a", "b", "c"], trial, ARMS, True)).label for trial in range(30)} == {
        "a",
        "b",
        "c",
    }
