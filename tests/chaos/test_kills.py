import pytest

from tests.chaos.approval_storm import ApprovalStorm
from tests.chaos.storm import Storm

pytestmark = pytest.mark.slow


def test_kills_repeat_no_write_and_lose_nothing_acknowledged(tmp_path):
    counts = Storm(tmp_path, seed=1, aimed=True).run(kills=12)

    assert counts["kills with a call in flight"] > counts["kills"] / 2
    assert counts["writes made once"] and counts["undos made once"] and counts["keyed calls made once"]
    assert counts["runs that were code"]


def test_kills_around_approvals_send_no_write_unapproved_or_twice(tmp_path):
    counts = ApprovalStorm(tmp_path, seed=1).run(kills=6)

    assert counts["writes sent"] and counts["calls that ended denied"]
