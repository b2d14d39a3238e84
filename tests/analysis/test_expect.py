from xml.etree import ElementTree

import pytest
from pydantic import ValidationError

from hil.analysis.expect import ExpectationResult, check_expectations, write_junit
from hil.analysis.summary import write_summary
from hil.config.analysis import Expectations
from support.records import level_trials, trial_of, write_run

TRIALS = level_trials(a=[-60, -61, -62, -63], b=[-63.1, -63.9, -65.2, -65.8])


def outcomes(folder, expect, recorded=TRIALS, **design):
    run = write_run(
        folder, recorded, expect=Expectations.model_validate(expect).model_dump(mode="json"), **design
    )
    return check_expectations(run, write_summary(run))


@pytest.mark.parametrize(
    ("expect", "passed"),
    [
        ({}, []),
        ({"min_reward_db": -62}, [True, False]),
        ({"min_reward_db": -62, "policies": {"b": {"min_reward_db": -65}}}, [True, True]),
        ({"ahead": {"policy": "a", "of": "b", "by_db": 2.5}}, [True]),
        ({"ahead": [{"policy": "a", "of": "b", "by_db": 2.9}, {"policy": "b", "of": "a"}]}, [False, False]),
        ({"max_faults": 0, "max_missing_share": 0}, [True, True, False]),
    ],
)
def test_limits_and_leads(tmp_path, expect, passed):
    assert [each.passed for each in outcomes(tmp_path, expect, events=[{"kind": "fault"}])] == passed


@pytest.mark.parametrize(
    ("expect", "more", "why"),
    [
        ({"max_loss_db": 99}, {}, "only simulation"),
        ({"max_gap_db": 99}, {}, "reference"),
        ({"max_outage_share": 1}, {}, "outage_below_db"),
        ({"max_overrun_share": 1}, {}, "wall clock"),
        ({"max_faults": 9}, {"trials": 5}, "unfinished"),
        ({"ahead": {"policy": "a", "of": "b"}}, {"recorded": TRIALS[:2]}, "at least 3"),
        ({"min_reward_db": 0}, {"recorded": [trial_of({"a": [5, None, None]})]}, "2 of 3 steps"),
    ],
)
def test_what_cannot_be_judged_fails_and_says_why(tmp_path, expect, more, why):
    first = outcomes(tmp_path, expect, **more)[0]
    assert not first.passed
    assert why in first.message


def test_a_limit_holds_in_each_condition(tmp_path):
    found = outcomes(tmp_path, {"min_reward_db": 1}, level_trials(a=[9, 0]), conditions=[{"x": 1}, {"x": 2}])
    assert [(each.name[-7:], each.passed) for each in found] == [("[x = 1]", True), ("[x = 2]", False)]


def test_settings_name_their_labels_and_refuse_a_percentage():
    assert Expectations(policies={"c": {}}, ahead={"policy": "a", "of": "c"}).labels() == ["c", "a"]
    with pytest.raises(ValidationError):
        Expectations(max_outage_share=5)


def test_junit_keeps_text_as_text(tmp_path):
    write_junit(
        [ExpectationResult("<a>", True, "fine"), ExpectationResult("b", False, 'x & "y"\0')],
        tmp_path / "ci/junit.xml",
    )
    suite = ElementTree.parse(tmp_path / "ci/junit.xml").find("testsuite")
    assert (suite.get("tests"), suite.get("failures"), suite[0].get("name")) == ("2", "1", "<a>")
    assert suite[1].find("failure").get("message") == 'x & "y" '
