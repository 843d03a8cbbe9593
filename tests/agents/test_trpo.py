"""TRPO's curvature, its bound and its degenerate steps."""

import functools

import numpy as np
import pytest
import tensorflow as tf

import tfrl
from tests.agents.probes import CHOICE, CONTROL, batch_of, eager_agent, flat
from tests.toy_envs import Rooms
from tfrl.ops.control import merge_leading


def numeric_jacobian(function, point):
    nudges = np.eye(len(point)) * 1e-6
    return np.stack([(function(point + h) - function(point - h)) / 2e-6 for h in nudges], -1)


@pytest.mark.parametrize("spaces", [CHOICE, CONTROL], ids=["masked-choice", "gaussian"])
def test_the_fisher_product_equals_the_explicit_matrix(spaces):
    agent, rng = eager_agent("trpo", spaces, hidden=(2,)), np.random.default_rng(0)
    agent.prepare(1)
    start = rng.normal(size=len(flat(agent.policy_weights)))
    states, mask = rng.normal(size=(5, 1)), np.ones((5, 2), bool)
    mask[1, 0] = False
    steps = batch_of([0] * 5, spaces, observation=states, valid=[1, 1, 1, 1, 0]).map(merge_leading)
    if spaces.is_discrete:
        steps = steps.replace(action_mask=tf.constant(mask))

    def network(point, row):
        named, rest = {}, point
        for weight in agent.policy_weights:
            part, rest = np.split(rest, [np.prod(weight.shape)])
            named["logits" in weight.path, weight.name] = part.reshape(weight.shape)
        hidden = np.tanh(states[row] @ named[False, "kernel"] + named[False, "bias"])
        output = hidden @ named[True, "kernel"] + named[True, "bias"]
        return np.concatenate([output, named.get((False, "log_std"), [])])

    fisher = 0
    for row in range(4):
        output = network(start, row)
        if spaces.is_discrete:
            p = np.exp(output) * mask[row] / (np.exp(output) @ mask[row])
            metric = np.diag(p) - np.outer(p, p)
        else:
            metric = np.diag([np.exp(-2 * output[1]), 2])
        jacobian = numeric_jacobian(functools.partial(network, row=row), start)
        fisher += jacobian.T @ metric @ jacobian / 4
    point, basis = tf.constant(start, tf.float32), tf.eye(len(start))
    products = [agent.fisher_product(point, steps, vector) for vector in basis]
    np.testing.assert_allclose(products, fisher, rtol=1e-3, atol=1e-5)


def test_accepted_steps_improve_and_keep_the_bound_even_with_a_shared_torso():
    envs = tfrl.make_env(Rooms, num_envs=4)
    settings = {"hidden": (8,), "rollout_length": 32, "learning_rate": 0.05, "max_kl": 0.05}
    settings["normalize_observations"] = False
    agent = tfrl.TRPO(envs.spaces, shared_torso=True, cg_damping=1e-3, **settings)
    trainer, divergences = tfrl.Trainer(agent, envs), []

    def log_probs(batch):
        return np.float64(tf.nn.log_softmax(agent.model(batch.observation.reshape(-1, 8))[0]))

    for _ in range(8):
        batch = trainer.collect()
        old = log_probs(batch)
        metrics = agent.train_on_batch(batch)
        divergences.append((np.exp(old) * (old - log_probs(batch))).sum(1).mean())
        assert metrics["kl"] == pytest.approx(divergences[-1], abs=1e-5)
        assert not metrics["line_search_failed"]
        assert metrics["improvement"] > 0 and metrics["expected_improvement"] > 0
    assert 0.04 < max(divergences) <= 0.05 + 1e-6


@pytest.mark.parametrize(
    ("reward", "curvature", "moves"),
    [(1, 1, True), (0, 1, False), (1, 0, False), (1, -1, False), (1, 1e-4, False)],
    ids=["sound", "no-gradient", "no-curvature", "negative-curvature", "overshoot"],
)
def test_a_degenerate_step_leaves_the_policy_and_is_counted(reward, curvature, moves):
    agent = eager_agent("trpo", cg_damping=0.0, cg_steps=1, line_search_steps=3, critic_epochs=1)
    agent.prepare(1)
    product = agent.fisher_product
    agent.fisher_product = lambda *arguments: curvature * product(*arguments)
    before = flat(agent.policy_weights)
    metrics = agent.train_on_batch(batch_of([reward, 0], action=[0, 1], terminated=[1, 1]))
    assert (flat(agent.policy_weights) != before).any() == moves
    assert metrics["line_search_failed"] == (not moves)
    assert (metrics["kl"] > 0) == (metrics["improvement"] > 0) == moves
