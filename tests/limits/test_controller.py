"""The parts of `cost_limits` that need no network."""

import numpy as np
import pytest

from tfrl.configs.algorithms import SACConfig
from tfrl.errors import UsageError
from tfrl.training.cost_report import CostReport
from tfrl.training.episodes import EpisodeCounter
from tfrl.transforms.cost_controller import CostController


@pytest.mark.parametrize("given", ["heat=5, a.b=-1e-2", '{"heat": 5, "a.b": -0.01}'])
def test_limits_are_read_from_a_flag_and_join_step_info(given):
    config = SACConfig(cost_limits=given, step_info=["heat", "wall"])
    assert config.cost_limits == {"heat": 5.0, "a.b": -0.01}
    assert config.replace().step_info == ("heat", "wall", "a.b")


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (5, "must map keys of info"),
        ("5", "must name a key of info"),
        ("heat", "must be key=limit"),
        ("heat=nan", "must be a finite number"),
        ({"heat": True}, "must be a finite number"),
        ("heat=1,heat=2", "twice"),
    ],
)
def test_a_bad_limit_is_refused(given, message):
    with pytest.raises(UsageError, match=message):
        SACConfig(cost_limits=given)


def test_episode_sums_match_a_plain_loop():
    rng = np.random.default_rng(0)
    cost, valid = rng.normal(size=(60, 3)), rng.random((60, 3)) < 0.9
    done = (rng.random((60, 3)) < 0.15) & valid
    expected, totals = [], np.zeros(3)
    for t, env in np.argwhere(valid):
        totals[env] += cost[t, env]
        if done[t, env]:
            expected.append(totals[env])
            totals[env] = 0

    controller, counter, heard, logged = CostController(3, [1]), EpisodeCounter(3, ["c"]), [], []
    for rows in np.split(np.arange(60), 12):
        heard += list(controller.finished(cost[rows, :, None], done[rows], valid[rows])[:, 0])
        finished = counter.count(np.zeros((5, 3)), done[rows], valid[rows])
        finished = counter.with_costs(finished, {"c": cost[rows]}, done[rows], valid[rows])
        logged += [episode[3]["c"] for episode in finished]
    np.testing.assert_allclose([heard, logged], [expected, expected])


def settle(unit=1.0, offset=0.0, exploring=1.0):
    """A lagging policy whose cost is `100 / (1 + 10 m)`, under the limit 20."""
    controller, cost = CostController(1, [(20 + offset) * unit]), 100.0
    for step in range(1, 401):
        cost += 0.2 * (100 / (1 + 10 * controller.multipliers[0]) - cost)
        controller.control(np.array([[(cost * exploring + offset) * unit, 10]]), 4000, step / 400)
        if step % 20 == 0:
            controller.correct(np.array([(cost + offset) * unit]), step / 400)
    return cost


@pytest.mark.parametrize(
    "case", [{}, {"offset": 1000}, {"offset": -500}, {"exploring": 2}, {"exploring": 0.3}], ids=str
)
def test_the_shipped_policy_settles_at_its_limit(case):
    assert settle(**case) == pytest.approx(20, rel=0.05)


def test_the_multiplier_ignores_the_unit_of_the_cost():
    assert settle(unit=2.0**-20) == settle() == settle(unit=2.0**20)


def test_a_limit_that_is_kept_anyway_soon_costs_nothing():
    controller, multipliers = CostController(1, [5.0]), []
    for step in range(100):
        multipliers.append(controller.multipliers[0])
        controller.control(np.array([[step % 3, 10]]), 1000, step / 100)
        controller.correct(np.array([1.0]), step / 100)
    assert multipliers[0] == pytest.approx(1)
    assert not any(multipliers[25:])


def test_a_limit_of_zero_that_is_kept_leaves_its_multiplier_alone():
    controller = CostController(1, [0.0])
    for step in range(50):
        controller.control(np.array([[0.0, 10]]), 500, step / 50)
        controller.correct(np.array([0.0]), step / 50)
    assert controller.multipliers == pytest.approx([1])


def test_a_report_tells_over_from_lucky_from_sure():
    def report(*costs):
        return CostReport.of_episodes({"heat": 5}, {"heat": np.array(costs)})

    far, over, lucky, sure = report(9, 9), report(4, 8), report(2, 6), report(4, 4.2)
    assert far.rank < over.rank < lucky.rank < sure.rank
    assert [x.is_within for x in (over, lucky, sure)] == [False, True, True]
    assert str(lucky) == "heat 4 ± 2 (limit 5)"
    assert report(50 * float(np.float32(0.1))).is_sure
