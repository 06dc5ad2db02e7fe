import pytest

from tests.soak import gauges
from tests.soak.soak import Soak


@pytest.mark.slow
def test_mixed_load_gets_right_answers_through_kills_and_reloads(tmp_path):
    counts = Soak(tmp_path, clients=20, rate=100, upset=0.8).run(seconds=4)

    assert counts["kills"] and counts["writes made once"] and counts["turn"] and counts["gateway"]


def test_steady_growth_is_found_and_warm_up_is_not():
    def series(tasks):
        return [dict.fromkeys(gauges.SLACK, 1) | {"tasks": each} for each in tasks]

    assert gauges.growth(series([0, 100, 200, 300, 400, 500])) == ["tasks rose by 300.0"]
    assert gauges.growth(series([0, 100, 200, 200, 210, 200])) == []
    assert gauges.growth(series([0, 100, 200, *[200] * 5, 900])) == []
