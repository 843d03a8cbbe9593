"""The intervals of a trial, and the rule that reads them."""

import numpy as np
import pytest

from tfrl.server.verdicts import PROMOTED, RISK, ROLLED_BACK, Results, gain_interval, judge


def results(returns, heat=None):
    own = Results()
    for index, earned in enumerate(returns):
        own.add(earned, {} if heat is None else {"heat": heat[index]})
    return own


@pytest.mark.parametrize("count", [50, 400, 5000])
def test_at_an_end_of_the_interval_the_mixture_of_likelihood_ratios_is_one_over_the_risk(count):
    signs = np.resize([1.0, -1.0], 2 * count)
    gain = gain_interval(results(1e6 + signs).returns, results(1e6 + signs).returns)
    assert gain.low == pytest.approx(-gain.high)
    # Two groups of 2n with a deviation of 1 tell as much as n draws. Effects are half-normal.
    effects = np.linspace(0, 3, 300_001)
    density = 2 * np.sqrt(25 / (2 * np.pi)) * np.exp(-25 * effects**2 / 2)
    ratios = np.exp(count * (effects * gain.high - effects**2 / 2))
    assert 1 / RISK <= np.trapezoid(density * ratios, effects) < 1.25 / RISK


def test_a_small_share_that_has_not_met_a_rare_loss_is_not_promoted_for_it():
    assert judge(results([0] * 30), results([-100] * 30 + [0] * 970), {}) is None
    assert judge(results([0] * 600), results([-100] * 30 + [0] * 970), {}).outcome == PROMOTED


@pytest.mark.parametrize(
    ("gain", "heat", "other_heat", "outcome"),
    [
        (1, 2, 2, PROMOTED),
        (-1, 2, 2, ROLLED_BACK),
        (0, 2, 2, None),
        (9, 7, 2, ROLLED_BACK),
        (9, 5, 2, None),
        (-9, 2, 7, PROMOTED),
        (-9, 2, 5.01, None),
    ],
)
def test_keeping_a_limit_comes_before_the_return(gain, heat, other_heat, outcome):
    noise = np.resize([1.0, -1.0], 200)
    new, current = results(gain + noise, heat + noise), results(noise, other_heat + noise)
    verdict = judge(new, current, {"heat": 5.0})
    assert (verdict and verdict.outcome) == outcome


def test_no_accident_in_few_episodes_does_not_show_that_they_are_rare():
    for count, is_promoted in ((50, False), (2000, True)):
        new, current = (results([gain] * count, [0] * count) for gain in (1, 0))
        assert bool(judge(new, current, {"heat": 0.01})) == is_promoted
