"""The bandit's chances are SquareCB's, wherever its policy runs."""

import numpy as np
import pytest
from gymnasium import spaces as gym

import tfrl
from tfrl.models.bandit import inverse_gap_weights

SLOTS = 4
OFFERS = gym.Dict(
    {
        "user": gym.Box(-1, 1, (2,)),
        "candidates": gym.Box(-1, 1, (SLOTS, 2)),
        "action_mask": gym.MultiBinary(SLOTS),
    }
)


def square_cb(q, greed):
    """The paper's rule, for the allowed actions alone."""
    chances = [1 / (len(q) + greed * (max(q) - value)) for value in q]
    chances[np.argmax(q)] += 1 - sum(chances)
    return chances


def offer(rng):
    candidates, user = rng.uniform(-1, 1, (SLOTS, 2)), rng.uniform(-1, 1, 2)
    mask = np.arange(SLOTS) < rng.integers(2, SLOTS + 1)
    return {"user": user, "candidates": candidates, "action_mask": mask}


def earnings(observation):
    return observation["candidates"] @ observation["user"]


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    """A run in which a candidate earns its product with the user, and its propensities."""
    folder, rng, told = tmp_path_factory.mktemp("shop") / "run", np.random.default_rng(0), []
    settings = {"run_dir": folder, "greed": 0.5, "train_every": 4, "hidden": (32,)}
    with tfrl.Online("bandit", OFFERS, gym.Discrete(SLOTS), **settings) as learner:
        for _ in range(600):
            decision = learner.ask(observation := offer(rng))
            assert observation["action_mask"][decision.action]
            learner.tell(decision.id, earnings(observation)[decision.action])
            told.append(decision.propensity)
    return tfrl.load(folder), folder, told


def test_chances_follow_the_gaps_of_the_allowed_actions():
    q = np.float32([[1, 3, 9, 2.5], [0, 0, 0, 0]])
    mask = np.array([[True, True, False, True], [True] * 4])
    chances = inverse_gap_weights(q, mask, 4.0).numpy()
    np.testing.assert_allclose(chances[0], [1 / 11, 1 - 1 / 11 - 1 / 5, 0, 1 / 5], rtol=1e-6)
    np.testing.assert_allclose(chances[1], 0.25)


def test_it_learns_which_candidate_is_best(shop):
    rng, regrets = np.random.default_rng(1), []
    for observation in (offer(rng) for _ in range(100)):
        action, _ = shop[0].model.action_value(observation, deterministic=True)
        earned = earnings(observation)[observation["action_mask"]]
        regrets.append((earned.max() - earned[action], earned.max() - earned.mean()))
    own, random = np.mean(regrets, 0)
    assert own < 0.1 * random


def test_draws_come_as_often_as_their_propensities_say(shop):
    model, observation = shop[0].model, offer(np.random.default_rng(2))
    allowed = observation["action_mask"]
    greed = 0.5 * 600**0.5 / model.value_scale.numpy()
    expected = np.zeros(SLOTS)
    expected[allowed] = square_cb(model.predict_q(observation)[allowed], greed)
    np.testing.assert_allclose(model.predict_probabilities(observation), expected, rtol=1e-4)
    step = model.step({key: np.repeat(x[None], 20_000, 0) for key, x in observation.items()})
    np.testing.assert_allclose(np.exp(step.log_prob), expected[step.action], rtol=1e-4)
    np.testing.assert_allclose(np.bincount(step.action, minlength=SLOTS) / 2e4, expected, atol=0.01)


def test_an_export_explores_alike_among_any_number_of_candidates(shop, tmp_path):
    agent, rng = shop[0], np.random.default_rng(3)
    policy = tfrl.Policy.load(tfrl.export(agent, tmp_path, format="litert", sample=True))
    user, candidates = rng.uniform(-1, 1, 2), rng.uniform(-1, 1, (7, 2))
    outputs = policy.predict(user, candidates=candidates)
    expected = square_cb(outputs["scores"], 0.5 * 600**0.5 / agent.model.value_scale.numpy())
    np.testing.assert_allclose(outputs["probabilities"], expected, rtol=1e-4)
    assert outputs["propensity"] == outputs["probabilities"][outputs["action"]]
    step = agent.model.step(user, candidates=candidates)
    assert np.exp(step.log_prob) == pytest.approx(expected[step.action], rel=1e-3)


def test_its_journal_tells_what_its_last_policy_earns(shop):
    agent, folder, told = shop
    log = tfrl.read_log(folder / "journal")
    np.testing.assert_allclose(log.propensity, told, rtol=1e-6)
    rng, earned = np.random.default_rng(4), []
    for observation in (offer(rng) for _ in range(400)):
        earned.append(agent.model.predict_probabilities(observation) @ earnings(observation))
    result = tfrl.ope(log, agent, deterministic=False, resamples=200)
    assert result.estimates["ips"].low < np.mean(earned) < result.estimates["ips"].high
    assert result.verdict == "unknown" and "may have learned from these rows" in result.reason


def test_it_refuses_to_look_ahead():
    with pytest.raises(tfrl.UsageError, match="no gamma"):
        tfrl.Online("bandit", OFFERS, gym.Discrete(SLOTS), gamma=0.9)
