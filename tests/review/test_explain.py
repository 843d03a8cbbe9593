import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, Sequence

import tfrl
from tests.review.toys import RAMP, Draws, vectors

NAMES = ["a", "b", "c"]


def explain(policy, env, names=NAMES, **options):
    return tfrl.explain(policy, env, names=names, episodes=options.pop("episodes", 10), **options)


def test_a_linear_policys_shares_are_those_of_its_variance_whatever_the_units():
    found = []
    for unit, zero, gain in ([1, 1, 1], [0, 0, 0], 1), ([1e-6, 1e5, 3], [0, 1.7e9, -40], 1e4):
        env = vectors(lambda rng, u=unit, z=zero: rng.normal(size=3) * u + z)
        found.append(explain(lambda x, u=unit, z=zero, g=gain: g * ((x - z) / u) @ [1, 2, 0], env))
    assert found[0].importance == pytest.approx({"b": 0.8, "a": 0.2, "c": 0}, abs=0.03)
    assert found[1].importance == pytest.approx(found[0].importance, abs=1e-4)
    assert list(found[1].importance) == ["b", "a", "c"] and found[1].importance["c"] == 0
    assert not found[1].inseparable
    assert found[1].ranges["c"] == pytest.approx((-40 - 3 * 1.645, -40 + 3 * 1.645), abs=0.5)


def test_inputs_that_matter_only_together_share_the_effect():
    env = vectors(lambda rng: rng.normal(size=3), action_space=Discrete(2))
    found = explain(lambda x: int(x[0] * x[2] > 0), env, np.array(NAMES))
    assert found.importance == pytest.approx({"a": 0.5, "c": 0.5, "b": 0}, abs=0.04)
    response = found.response("a", "c")
    first, second = np.meshgrid(*response.values, indexing="ij")
    np.testing.assert_array_equal(response.shares["action"]["1"], first * second > 0)
    assert response.visits.sum() == pytest.approx(1) and response.visits[0, 0] < 0.01


def test_two_sensors_of_one_thing_are_inseparable_and_get_no_effect_that_never_occurs():
    def draw(rng):
        a, error, c = rng.normal(size=3)
        return a, 1000 * (a + 0.1 * error), c

    # The variances are 0.25 from the difference and 1 from c. Swapped alone, a would have 25.
    found = explain(lambda x: 5 * (x[1] / 1000 - x[0]) + x[2], vectors(draw))
    assert found.importance["c"] == pytest.approx(0.8, abs=0.03)
    ((group, share),) = found.inseparable.items()
    assert (sorted(group), share) == (["a", "b"], pytest.approx(0.2, abs=0.03))
    assert "cannot separate them" in " ".join(str(found).split())


def circle(rng):
    angle = rng.uniform(0, 2 * np.pi)
    return np.cos(angle), np.sin(angle), rng.normal()


def total(rng):
    a, b = rng.normal(size=2)
    return a, b, a + b


def correlated(rho):
    return lambda rng: rng.normal(size=3) @ [[1, rho, 0], [0, (1 - rho**2) ** 0.5, 0], [0, 0, 1]]


@pytest.mark.parametrize(
    ("draw", "groups"),
    [(circle, ["ab"]), (total, ["abc"]), (correlated(0.95), ["ab"]), (correlated(0.7), [])],
)
def test_ties_are_found_where_one_input_follows_from_others(draw, groups):
    found = explain(lambda x: x[0], vectors(draw), episodes=5)
    assert ["".join(sorted(group)) for group in found.inseparable] == groups
    assert found.importance["a"] == 1


def test_each_part_of_an_action_counts_by_its_range_and_has_a_curve_in_its_own_units():
    actions = Dict(heat=Box(0, 2000, (1,)), fan=Box(0, 0.2, (1,)))
    space = Dict(cold=Box(0, 1, (1,)), damp=Box(0, 1, (1,)), open=Discrete(2, start=3))

    def env():
        return Draws(
            lambda rng: {"cold": rng.random(1), "damp": rng.random(1), "open": 3}, space, actions
        )

    found = explain(lambda x: {"heat": 2000 * x["cold"], "fan": 0.1 * x["damp"]}, env, names=None)
    assert found.importance == pytest.approx({"cold": 0.8, "damp": 0.2, "open": 0}, abs=0.03)
    assert found.by_action["fan"] == {"damp": 1, "cold": 0, "open": 0}
    response = found.response("cold")
    np.testing.assert_allclose(response.mean["heat"], 2000 * response.values[0], rtol=1e-5)
    np.testing.assert_allclose(
        [response.low["fan"][0], response.high["fan"][0]], [0.01, 0.09], atol=0.01
    )
    (axes,) = found.plot("damp").axes
    assert (axes.get_xlabel(), axes.get_ylabel()) == ("damp", "fan")
    np.testing.assert_allclose(axes.lines[0].get_ydata(), 0.1 * axes.lines[0].get_xdata(), 1e-5)


class Previous:
    def reset(self):
        self.last = 0.0

    def __call__(self, x):
        action, self.last = x[0] + 2 * self.last, x[1]
        return action


def test_a_memory_is_an_input_and_one_that_is_hidden_is_refused():
    env = vectors(lambda rng: rng.normal(size=3))
    expected = {"memory": 0.8, "a": 0.2, "b": 0, "c": 0}
    assert explain(Previous(), env).importance == pytest.approx(expected, abs=0.03)
    hidden = Previous()
    hidden.reset()
    with pytest.raises(tfrl.UsageError, match=r"different actions in the same state.*reset\(\)"):
        explain(lambda x: hidden(x), env, episodes=1)


def test_a_feature_of_items_is_swapped_among_real_items_and_masks_hold():
    jobs = Sequence(Dict(due=Box(1, 2, ()), size=Box(1, 2, ())))

    def draw(rng):
        return tuple({"due": d, "size": s} for d, s in rng.uniform(1, 2, (rng.integers(1, 4), 2)))

    def earliest(x):
        assert (x["items"]["due"][x["mask"] == 1] >= 1).all()
        return np.where(x["mask"], x["items"]["due"], np.inf).argmin()

    with tfrl.make_env(lambda: Draws(draw, jobs, Discrete(3)), encode="pointer") as envs:
        found = explain(earliest, envs, names=None, episodes=2)
    assert found.importance == {"items.due": 1, "items.size": 0}
    with pytest.raises(tfrl.UsageError, match="many values at once"):
        found.response("items.due")


def test_an_agent_and_its_policy_agree_and_cannot_read_what_only_the_critic_sees():
    space = Dict(seen=Box(-1, 1, (2,)), secret=Box(-1, 1, (1,)), action_mask=MultiBinary(3))

    def draw(rng):
        mask = rng.permutation([1, 1, 0])
        return {"seen": rng.uniform(-1, 1, 2), "secret": rng.random(1), "action_mask": mask}

    def env():
        return Draws(draw, space, Discrete(3), length=20)

    spaces = tfrl.Spaces(space, Discrete(3))
    agent = tfrl.PPO(spaces, hidden=(8,), recurrent="gru", critic_only=["secret"])
    own, frozen = (explain(x, env, None).importance for x in (agent, tfrl.Policy.from_agent(agent)))
    assert own.keys() == {"seen[0]", "seen[1]", "secret", "memory"}
    assert own["secret"] == 0 < own["memory"]
    assert frozen | {"secret": 0} == pytest.approx(own, abs=0.01)


def test_on_a_log_a_rule_reads_and_answers_by_name():
    rng = np.random.default_rng(0)
    age = np.where(rng.random(600) < 0.1, np.nan, rng.uniform(20, 60, 600))
    table = {"age": age, "country": rng.choice(["br", "de", "jp"], 600), "visits": rng.random(600)}
    table |= {"action": rng.choice(["mail", "wait"], 600), "reward": rng.random(600)}

    def rule(row):
        return "mail" if row["country"] == "jp" and not row["age"] > 40 else "wait"

    found = tfrl.explain(rule, table)
    assert found.importance["visits"] == 0 < found.importance["age"] < found.importance["country"]
    response = found.response("country")
    mailed = dict(zip(response.values[0], response.shares["action"]["mail"], strict=True))
    assert mailed == {"br": 0, "de": 0, "jp": pytest.approx(0.55, abs=0.08)}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"names": ["x"]}, "names lists 1, but there are 3: level, mode, spare"),
        ({"names": {"levl": "x"}}, "no input 'levl'. Did you mean 'level'"),
        ({"names": {"level": "mode"}}, "'mode' twice"),
        ({"wrapers": []}, "Did you mean 'wrappers'"),
        ({"episodes": 0}, "episodes must be at least 1"),
    ],
)
def test_mistakes_are_refused_before_playing(options, message):
    with pytest.raises(tfrl.UsageError, match=message):
        tfrl.explain(lambda x: 1 / 0, RAMP, **options)
