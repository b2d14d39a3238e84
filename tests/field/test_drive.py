import dataclasses

from support.drive import drive


def test_a_drive_over_a_bad_link_with_wrong_clocks_and_a_broker_that_crashes(tmp_path):
    result = drive(tmp_path, rewards=3, outage_s=1.5, policies=["random"], window_s=0.06)
    assert not result.wrong_rewards()
    assert not result.unrecorded()
    down_s, up_s = result.outage
    assert [r for r in result.reports if "measured" in r and down_s + 0.5 < r["measured"][1] < up_s]
    last = result.rewards()[-1]
    assert last["time"] > up_s
    assert (round(last["lat"]), round(last["lon"]), len(last["context"])) == (48, 11, 4)

    # The judge does see a wrong reward, and a missing report.
    early = dataclasses.replace(result, latches=[(time - 0.45, levels) for time, levels in result.latches])
    assert early.wrong_rewards()
    assert dataclasses.replace(result, stored={"ue1": result.stored["ue1"] + 1}).unrecorded()
