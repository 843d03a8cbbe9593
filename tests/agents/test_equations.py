"""CrossQ, PQN and discrete SAC against their papers' equations, in plain NumPy."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces as gym

import tfrl
from tests.agents.probes import eager_agent, flat
from tfrl.models.renormalization import WARMUP_STEPS, BatchRenormalization
from tfrl.replay.samples import Transitions

OBSERVED = gym.Box(-9, 9, (3,))
CHOICES, PUSHES = (
    tfrl.Spaces(OBSERVED, gym.Discrete(3)),
    tfrl.Spaces(OBSERVED, gym.Box(-1, 1, (2,))),
)
SEED = tf.constant([1, 2], tf.int64)


def shaken(agent, rng):
    for weight in agent.model.trainable_variables:
        weight.assign(rng.normal(0, 0.5, weight.shape))
    agent.prepare(2)
    return agent


def some_masks(rng, *lead):
    masks = rng.random((*lead, 3)) < 0.6
    masks[..., 1] = True
    return masks


def transitions(rng, action, masks=(None, None)):
    now, after = np.float32(rng.normal(size=(2, 6, 3)))
    reward, discount = np.float32(rng.normal(size=6)), np.float32([0.9, 0, 0.9, 0.9, 0, 0.81])
    return Transitions(now, action, reward, discount, after, *masks, np.ones(6, "f"), np.arange(6))


def dense(layer, inputs):
    return inputs @ layer.kernel.numpy() + layer.bias.numpy()


def standardized(layer, inputs):
    centred = (inputs - inputs.mean(0)) / np.sqrt(inputs.var(0) + 1e-3)
    return centred * layer.gamma.numpy() + layer.beta.numpy()


@pytest.mark.parametrize(("pessimism", "share_of_lower"), [(1, 1), (0.5, 0.75), (0, 0.5)])
def test_crossq_takes_its_targets_from_one_joint_batch(pessimism, share_of_lower):
    rng = np.random.default_rng(0)
    settings = {"hidden": (5,), "temperature": 0.3, "pessimism": pessimism}
    settings |= {"categorical": False, "weight_norm": False}
    agent = shaken(eager_agent("crossq", PUSHES, **settings), rng)
    model, sample = agent.model, transitions(rng, np.float32(rng.uniform(-1, 1, (6, 2))))
    noise = tf.random.stateless_normal([2, 6, 2], SEED).numpy()[0]

    features = np.maximum(dense(model.torso.stack[0], sample.next_observation), 0)
    log_std = dense(model.log_std, features).clip(-20, 2)
    raw = np.float64(dense(model.mean, features) + np.exp(log_std) * noise)
    log_prob = -(noise**2) / 2 - log_std - np.log(2 * np.pi) / 2 + 2 * np.log(np.cosh(raw))
    joint = np.block([[sample.observation, sample.action], [sample.next_observation, np.tanh(raw)]])
    q = []
    for torso, head in zip(model.critic_torsos, model.critic_heads, strict=True):
        first, linear, _, second = torso.stack
        hidden = standardized(second, np.maximum(dense(linear, standardized(first, joint)), 0))
        q.append(dense(head, hidden)[:, 0])
    now, after = np.split(np.array(q), 2, 1)
    value = share_of_lower * after.min(0) + (1 - share_of_lower) * after.max(0)
    error = now - sample.reward - sample.discount * (value - 0.3 * log_prob.sum(1))
    biases = [head.bias.numpy()[0] for head in model.critic_heads]

    with model.passes.recording(lambda: None):
        metrics, errors = agent.learn(sample, agent.schedules(0, 1), SEED)
    assert float(metrics["critic_loss"]) == pytest.approx(np.mean(error**2), rel=1e-4)
    np.testing.assert_allclose(errors, np.abs(error).mean(0), rtol=1e-3)
    np.testing.assert_allclose(model.critic_torsos[0].stack[0].mean, joint.mean(0), atol=1e-5)
    # Adam's first step is the learning rate, against the sign of the gradient.
    moved = [head.bias.numpy()[0] for head in model.critic_heads]
    np.testing.assert_allclose(np.subtract(biases, moved), 2e-3 * np.sign(error.mean(1)), atol=1e-5)
    assert "target" not in agent.parts


def test_crossqs_categorical_critics_descend_a_cross_entropy():
    rng = np.random.default_rng(0)
    agent = shaken(eager_agent("crossq", PUSHES, hidden=(5,), temperature=0.3), rng)
    model, sample = agent.model, transitions(rng, np.float32(rng.uniform(-1, 1, (6, 2))))
    noise = tf.random.stateless_normal([2, 6, 2], SEED)[0]
    action, entropy, *_ = agent.sample_action(sample.next_observation, noise)

    joint = np.block(
        [[sample.observation, sample.action], [sample.next_observation, action.numpy()]]
    )
    atoms, chances = np.arange(-250, 251, 10), []
    for torso, head in zip(model.critic_torsos, model.critic_heads, strict=True):
        first, linear, second, _ = torso.stack
        hidden = np.maximum(standardized(second, dense(linear, standardized(first, joint))), 0)
        weights = np.exp(dense(head, hidden))
        chances.append(weights / weights.sum(1, keepdims=True))
    now, after = np.split(np.array(chances), 2, 1)
    target = sample.reward + sample.discount * (
        (after @ atoms).min(0) + 0.3 * entropy[:, 0].numpy()
    )
    label = np.exp(-(((target[:, None] - atoms) / 7.5) ** 2) / 2)
    loss = -(label / label.sum(1, keepdims=True) * np.log(now)).sum(-1).mean()

    with model.passes.recording(lambda: None):
        metrics, errors = agent.learn(sample, agent.schedules(0, 1), SEED)
    assert float(metrics["critic_loss"]) == pytest.approx(loss, rel=1e-4)
    np.testing.assert_allclose(errors, np.abs(now @ atoms - target).mean(0), rtol=1e-3)


def test_crossqs_policy_climbs_the_same_blend_of_its_critics():
    rng = np.random.default_rng(0)
    agent = shaken(eager_agent("crossq", PUSHES, hidden=(5,), pessimism=0.5), rng)
    observation, noise = np.float32(rng.normal(size=(6, 3))), np.float32(rng.normal(size=(6, 2)))
    action, entropy, *_ = agent.sample_action(observation, noise)
    log_prob = -entropy[:, 0]
    lower, higher = np.sort(agent.model.q_values(observation, action), 0)
    loss = agent.actor_step(observation, noise, 0.3, agent.schedules(0, 1))["actor_loss"]
    np.testing.assert_allclose(loss, np.mean(0.3 * log_prob - 0.75 * lower - 0.25 * higher), 1e-5)


@pytest.mark.parametrize(
    ("algorithm", "settings", "rises"),
    [("sac", {}, False), ("crossq", {}, True), ("crossq", {"target_entropy": -2}, False)],
)
def test_the_temperature_rises_only_below_the_target_entropy(algorithm, settings, rises):
    agent = eager_agent(algorithm, PUSHES, hidden=(5,), **settings)
    for weight in agent.model.trainable_variables:
        weight.assign(np.zeros(weight.shape))
    # Two narrow normals, with an entropy near -1.2: between SAC's target and CrossQ's.
    agent.model.log_std.bias.assign([-2, -2])
    agent.prepare(2)
    noise = np.float32([[1, -1], [-1, 1]])
    metrics = agent.actor_step(np.zeros((2, 3), "f"), noise, 1.0, agent.schedules(0, 1))
    assert float(metrics["entropy"]) == pytest.approx(np.log(2 * np.pi * np.e) - 4, abs=0.05)
    assert (float(agent.temperature()[0]) > 1) == rises


def test_crossq_moves_its_policy_once_in_three_steps():
    rng = np.random.default_rng(0)
    agent = shaken(eager_agent("crossq", PUSHES, hidden=(5,)), rng)
    sample, moved = transitions(rng, np.zeros((6, 2), "f")), []
    for _ in range(5):
        before = flat(agent.actor_optimizer.weights)
        agent.learn(sample, agent.schedules(0, 1), SEED)
        moved.append((flat(agent.actor_optimizer.weights) != before).any())
    assert moved == [True, False, False, True, False]


def test_after_its_warm_up_renormalisation_trains_as_it_infers_within_its_limits():
    layer = BatchRenormalization()
    values = np.float32(np.random.default_rng(0).normal([0.5, 20], [2, 1], (64, 2)))
    inferred = layer(values).numpy()
    layer.steps.assign(WARMUP_STEPS)
    trained = layer(values, training=True).numpy()
    np.testing.assert_allclose(trained[:, 0], inferred[:, 0], atol=1e-5)
    assert trained[:, 1].mean() == pytest.approx(5, abs=1e-3)
    np.testing.assert_allclose(layer.mean, 0.01 * values.mean(0), rtol=1e-4)


class OwnCritic(tfrl.ContinuousModel):
    def __init__(self, spaces, normalized):
        super().__init__(spaces)
        self.policy, self.critic = keras.layers.Dense(4), keras.layers.Dense(1)
        self.norm = keras.layers.BatchNormalization() if normalized else keras.layers.Identity()

    def call(self, observation):
        return tuple(tf.split(self.policy(observation), 2, -1))

    def critics(self, observation, action, training):
        return [self.critic(self.norm(tf.concat([observation, action], -1), training=training))]


def test_crossq_takes_a_users_critics_only_with_batch_statistics():
    with pytest.raises(tfrl.UsageError, match="critics need batch normalisation"):
        eager_agent("crossq", PUSHES, model=OwnCritic(PUSHES, False))
    rng = np.random.default_rng(0)
    agent = shaken(eager_agent("crossq", PUSHES, model=OwnCritic(PUSHES, True)), rng)
    sample = transitions(rng, np.zeros((6, 2), "f"))
    with agent.model.passes.recording(lambda: None):
        agent.learn(sample, agent.schedules(0, 1), SEED)
    both = np.concatenate([sample.observation, sample.next_observation])
    np.testing.assert_allclose(agent.model.norm.moving_mean[:3], 0.01 * both.mean(0), atol=1e-6)


def test_discrete_sac_sums_over_the_allowed_actions():
    rng = np.random.default_rng(0)
    agent = shaken(eager_agent("sac", CHOICES, temperature=0.3), rng)
    model, masks = agent.model, some_masks(rng, 2, 6)
    sample = transitions(rng, np.ones(6, np.int32), masks)

    def critics(observation):
        return np.array([dense(head, observation) for head in model.critic_heads])

    def soft_value_and_entropy(observation, q, mask):
        weights = np.exp(dense(model.logits, observation)) * mask
        rows = []
        for own, values in zip(weights / weights.sum(1, keepdims=True), q.mean(0), strict=True):
            entropy = -sum(p * np.log(p) for p in own if p)
            rows.append((own @ values + 0.3 * entropy, entropy))
        return np.transpose(rows)

    slow = critics(sample.next_observation)
    for head in model.critic_heads:
        head.bias.assign_add([1.0, 2.0, 3.0])
    q = critics(sample.observation)
    future, _ = soft_value_and_entropy(sample.next_observation, slow, masks[1])
    value, entropy = soft_value_and_entropy(sample.observation, q, masks[0])

    metrics, _ = agent.learn(sample, agent.schedules(0, 1), SEED)
    error = q[:, :, 1] - sample.reward - sample.discount * future
    assert float(metrics["critic_loss"]) == pytest.approx(np.mean(error**2), rel=1e-4)
    assert float(metrics["actor_loss"]) == pytest.approx(-value.mean(), rel=1e-4)
    assert float(metrics["entropy"]) == pytest.approx(entropy.mean(), rel=1e-4)
    shortfall = 0.8 * np.log(masks[0].sum(1)).mean() - entropy.mean()
    assert np.sign(agent.temperature() - 0.3) == np.sign(shortfall)


class OwnMemory(tfrl.QModel):
    state_size = 2

    def __init__(self, spaces):
        super().__init__(spaces)
        self.cell, self.q = keras.layers.SimpleRNNCell(2), keras.layers.Dense(3)

    def call(self, observation, state=None):
        features, _ = self.cell(observation, [state])
        return self.q(features), features


@pytest.mark.parametrize(
    "settings", [{}, {"recurrent": "lstm"}, {"recurrent": "gru"}, {"model": OwnMemory}], ids=str
)
def test_pqn_regresses_on_lambda_returns(settings):
    rng = np.random.default_rng(0)
    settings |= {"hidden": (4,), "recurrent_size": 2, "epochs": 1, "gamma": 0.9, "gae_lambda": 0.6}
    agent = shaken(eager_agent("pqn", CHOICES, **settings), rng)
    model, lead = agent.model, (6, 2)
    terminated, truncated = np.zeros((2, *lead), bool)
    terminated[1, 0] = truncated[3, 1] = True
    batch = tfrl.Batch(
        observation=np.float32(rng.normal(size=(*lead, 3))),
        next_observation=np.float32(rng.normal(size=(*lead, 3))),
        action=rng.integers(0, 3, lead, np.int32),
        reward=np.float32(rng.normal(size=lead)),
        terminated=terminated,
        truncated=truncated,
        valid=np.ones(lead, bool),
        log_prob=np.zeros(lead, "f"),
        action_mask=np.ones((*lead, 3), bool),
        next_action_mask=some_masks(rng, *lead),
        state=np.float32(rng.normal(size=(*lead, model.state_size))) if model.state_size else None,
    )

    q, best_next, errors = np.zeros(lead), np.zeros(lead), []
    for env in range(2):
        state = batch.state[0, env] if model.state_size else None
        for t in range(6):
            observation, mask = batch.observation[t, env], batch.next_action_mask[t, env]
            q[t, env] = model.predict_q(observation, state=state)[batch.action[t, env]]
            state = model.step(observation, state=state).state
            after = model.predict_q(batch.next_observation[t, env], action_mask=mask, state=state)
            best_next[t, env], state = after.max(), None if batch.done[t, env] else state
        later = None
        for t in reversed(range(6)):
            future = best_next[t, env]
            if later is not None and not batch.done[t, env]:
                future = 0.4 * future + 0.6 * later
            later = batch.reward[t, env] + 0.9 * future * (not terminated[t, env])
            errors.append(later - q[t, env])

    metrics = agent.train_on_batch(batch)
    assert metrics["td_error"] == pytest.approx(np.abs(errors).mean(), rel=1e-4)
    assert metrics["q_value"] == pytest.approx(q.mean(), abs=1e-5)


def test_nstep_q_refuses_a_model_with_memory():
    with pytest.raises(tfrl.UsageError, match="NStepQ takes no memory"):
        eager_agent("nstep_q", CHOICES, model=OwnMemory)


@pytest.mark.parametrize(
    ("agent", "settings"), [(tfrl.BC, {}), (tfrl.TRPO, {}), (tfrl.GAIL, {"generator": "trpo"})]
)
def test_who_learns_from_single_steps_refuses_a_policy_with_memory(agent, settings):
    model = tfrl.GAIL(CHOICES, recurrent="gru").model
    with pytest.raises(tfrl.UsageError, match=f"{agent.__name__} takes no memory"):
        agent(CHOICES, model=model, **settings)
