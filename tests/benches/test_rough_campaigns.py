import pytest

from support import require_libiio
from support.rough_campaigns import campaign


@pytest.mark.parametrize("template", ["phaser", "ris"])
def test_a_campaign_on_rough_twins_has_no_wrong_reward_or_winner(tmp_path, template):
    require_libiio()
    counts = campaign(template, 1000, tmp_path)
    assert counts["rewards"] > 0.95 * counts["steps"]
    assert counts["winners"] > 0
    assert (counts["wrong_rewards"], counts["wrong_winners"]) == (0, 0)
