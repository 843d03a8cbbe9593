import numpy as np
import pytest

import tfrl
from tests.review.toys import RAMP, Ramp, follow, stay
from tfrl.review.stress import mean_of

NONE = {"noise": (), "bias": (), "delay": ()}


def trials(policy=follow, **options):
    found = tfrl.robustness(policy, RAMP, **{**NONE, "episodes": 6, **options})
    return {trial.label: trial for trial in found.trials}


def starts(count=6, seed=0):
    return np.array([Ramp().reset(seed=seed + i)[0]["level"][0] for i in range(count)])


def test_a_bias_and_a_delay_cost_exactly_what_they_must():
    found = trials(bias={"level": [-2, 0.5], "spare": 9}, delay=[1, 3], cost_limits={"over": 4})
    scores = {
        label: (x.policy.returns.value, x.policy.costs["over"].value, x.policy.within_limits)
        for label, x in found.items()
    }
    assert scores == {
        "As it is": (0, 0, True),
        "level reads 2 too low": (-40, 0, True),
        "level reads 0.5 too high": (-2.5, 5, False),
        "spare reads 9 too high": (0, 0, True),
        "every sensor 1 step late": (-9, 0, True),
        # A late sensor repeats its first reading: the errors are 0, 1, 2, and then 3.
        "every sensor 3 steps late": (-(1 + 4 + 7 * 9), 0, True),
    }


def test_noise_has_its_stated_deviation_and_readings_keep_their_bounds():
    found = trials(noise={"level": 2}, episodes=40)["level with noise of 2"].policy.returns
    assert found.low < -10 * 2**2 < found.high < -30
    seen = []
    trials(lambda x: seen.append(x["spare"][0]) or 0, bias={"spare": 0.5}, episodes=1)
    assert max(seen) == 1 and min(seen[-10:]) >= 0.5


def test_default_faults_follow_the_deviation_of_the_sensors_that_the_policy_reads():
    found = tfrl.robustness(follow, RAMP, episodes=20)
    deviation = np.std(starts(20)[:, None] + np.arange(10))
    biases = [(x.subject, x.amount) for x in found.trials if x.kind == "bias"]
    assert biases == [("level", pytest.approx(k * deviation, rel=0.05)) for k in (-0.3, 0.3)]
    noisy = next(x for x in found.trials if (x.kind, x.amount) == ("noise", 0.3)).policy.returns
    assert noisy.value == pytest.approx(-10 * (0.3 * deviation) ** 2, rel=0.25)
    assert "every sensor with 30% noise" in str(found)


def test_arguments_vary_on_top_of_the_given_ones_beside_a_baseline_on_the_same_seeds():
    found = trials(vary={"slope": [0, 2]}, env_kwargs={"fee": 100}, baseline=stay, seed=7)
    for slope in (0, 2):
        trial, first = found[f"slope = {slope}"], starts(seed=7)
        missed = np.sum((first[:, None] + slope * np.arange(10)) ** 2, axis=1)
        assert trial.policy.returns.value == pytest.approx(-1000 * first.mean())
        assert trial.baseline.returns.value == pytest.approx(-(missed + 1000 * first).mean())
        # Pairing takes the fee out of the interval.
        assert missed.min() <= trial.gain.low < missed.mean() < trial.gain.high <= missed.max()


def test_a_function_with_a_hidden_memory_still_sees_one_episode_after_another():
    readings = []

    def late(observation):
        readings.append(observation["level"])
        return readings[-2] if (len(readings) - 1) % 10 else readings[-1]

    found = trials(late, bias={"level": 1}, env_kwargs={"fee": 1})
    assert found["level reads 1 too high"].policy.returns.value == -1 - 10 * starts().mean()


def test_intervals_hold_the_true_mean_about_as_often_as_they_say():
    samples = np.random.default_rng(0).normal(size=(300, 40))
    assert 0.9 < np.mean([x.low < 0 < x.high for x in map(mean_of, samples)]) < 0.98


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"vary": {"slope": 2}}, "lists of values"),
        ({"vary": {"gravity": [1]}}, "env_kwargs do not fit"),
        ({"bias": {"mode": 1}}, "no sensor 'mode'. There are: level, spare"),
        ({"noise": [-1]}, "at least 0, got -1"),
        ({"bias": [np.nan]}, "finite numbers"),
        ({"delay": [0.5]}, "whole steps"),
        ({"baseline": "runs/absent"}, "There is no runs/absent"),
    ],
)
def test_mistakes_are_refused_before_playing(options, message):
    with pytest.raises(tfrl.UsageError, match=message):
        trials(lambda x: 1 / 0, **options)
