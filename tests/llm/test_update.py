"""Sampling and the gradient, against the KerasHub model's own plain forward pass."""

import functools

import numpy as np
import pytest
import tensorflow as tf

from tests.llm import tiny
from tfrl.errors import DivergedError, UsageError
from tfrl.text.llm import algorithms
from tfrl.text.llm.chat import PromptFormat
from tfrl.text.llm.learner import Batch
from tfrl.text.llm.passes import micro_batches

NEW, K, TEMPERATURE = 6, 3, 0.8
REWARDS = np.array([[0.0, 1, 5], [2, 2, 2], [-1, 0, 0], [3, 1, 2]])


def make(model, kind=algorithms.GRPO, **settings):
    settings = {"max_new_tokens": NEW, "samples": K, "temperature": TEMPERATURE} | settings
    learner = kind(PromptFormat(), seed=0, model=model, reward=tiny.share_of_c, **settings)
    learner.prepare()
    return learner


def nudge(learner, seed):
    rng = np.random.default_rng(seed)
    for weight in learner.weights.values():
        weight.assign_add(rng.normal(0, 0.2 if "lora" in weight.name else 0.02, weight.shape))


def sample(learner):
    noise = np.random.default_rng(0).random((len(tiny.PROMPTS), K, NEW))
    return learner.model.sample(learner.model.encode(tiny.PROMPTS), noise)


def plain_log_probs(model, completions, row):
    """Of one text alone, with no padding and no cache: for all tokens, and for those it has."""
    prompt, own = completions.prompts[row], completions.tokens[row, : completions.lengths[row]]
    ids = np.concatenate([prompt, own])[None]
    logits = model({"token_ids": ids, "padding_mask": np.ones_like(ids)})[0, len(prompt) - 1 : -1]
    every = tf.nn.log_softmax(logits / TEMPERATURE)
    return every, tf.gather(every, own, batch_dims=1)


@functools.cache
def tuned(name, lora_rank):
    """A learner that has moved away from its start, and what it samples."""
    options = {"kl_weight": 0.3, "micro_batch_tokens": 70, "sampling_batch_size": 2 * K}
    learner = make(getattr(tiny, name)(), lora_rank=lora_rank, **options)
    nudge(learner, 1)
    return learner, sample(learner)


CASES = [("gpt2", None), ("llama", 2)]


@pytest.mark.parametrize(("name", "lora_rank"), [*CASES, ("gemma3", 2)])
def test_sampled_log_probabilities_are_those_of_each_text_alone(name, lora_rank):
    learner, completions = tuned(name, lora_rank)
    (stop,) = learner.model.stop_ids
    assert len({len(prompt) for prompt in completions.prompts}) == 4
    assert completions.lengths.max() == NEW
    assert completions.lengths.min() < NEW or name == "gemma3"  # That one never stops early.
    for row, length in enumerate(completions.lengths):
        every, own = plain_log_probs(learner.model.causal_lm, completions, row)
        np.testing.assert_allclose(completions.log_probs[row, :length], own, atol=1e-4)
        entropy = -np.sum(np.exp(every) * every, 1)
        np.testing.assert_allclose(completions.entropies[row, :length], entropy, atol=1e-4)
        assert stop not in completions.tokens[row, : length - 1]
        assert length == NEW or completions.tokens[row, length - 1] == stop
    for batch, index in micro_batches(completions, np.arange(12), 70):
        assert batch.texts.size <= 70
        passed = learner.model.log_probs(*batch)
        np.testing.assert_allclose(passed, completions.log_probs[index], atol=1e-4)


@pytest.mark.parametrize(("name", "lora_rank"), CASES)
def test_the_loss_and_its_gradient_match_a_plain_loop(name, lora_rank):
    learner, completions = tuned(name, lora_rank)
    untouched, start = getattr(tiny, name)(), learner.policy_state()
    nudge(learner, 2)  # As in a later epoch, so that some ratios are clipped.
    with tf.GradientTape() as tape:
        loss, clipped = 0.0, 0
        for row in range(12):
            group = REWARDS[row // K]
            advantage = (group[row % K] - group.mean()) / (group.std(ddof=1) or 1)
            reference = plain_log_probs(untouched, completions, row)[1]
            for t, log_p in enumerate(
                plain_log_probs(learner.model.causal_lm, completions, row)[1]
            ):
                ratio = tf.exp(log_p - completions.log_probs[row, t])
                if (advantage > 0 and ratio > 1.2) or (advantage < 0 and ratio < 0.8):
                    ratio, clipped = 1.2 if advantage > 0 else 0.8, clipped + 1
                q = tf.exp(reference[t] - log_p)
                loss += (-ratio * advantage + 0.3 * (q - tf.math.log(q) - 1)) / (12 * NEW)
    expected = tape.gradient(loss, list(learner.weights.values()))
    advantages, _ = learner.advantages(Batch(completions, REWARDS))
    reference = learner.reference_log_probs(completions)
    gradients, metrics = learner.gradients(completions, advantages, reference)
    learner.load_policy_state(start)
    assert clipped and metrics["clip_fraction"] == clipped / completions.lengths.sum()
    assert metrics["loss"] == pytest.approx(float(loss), abs=1e-5)
    for ours, theirs in zip(gradients, expected, strict=True):
        np.testing.assert_allclose(ours, tf.convert_to_tensor(theirs), atol=2e-5)
    assert max(np.abs(ours).max() for ours in gradients) > 1e-2


def test_a_group_with_equal_rewards_gives_no_gradient():
    learner = make(tiny.gpt2(), kl_weight=0, epochs=2, learning_rate=0.01)
    completions, before = tuned("gpt2", None)[1], learner.policy_state()
    metrics = learner.train_on_batch(Batch(completions, np.repeat([[0.1], [7], [0.7], [-3]], K, 1)))
    assert (metrics["grad_norm"], metrics["tied_groups"]) == (0, 1)
    np.testing.assert_equal(learner.policy_state(), before)
    # With one unequal group, the first epoch moves the weights and the second clips.
    metrics = learner.train_on_batch(Batch(sample(learner), REWARDS))
    assert metrics["tied_groups"] == 0.25 and metrics["clip_fraction"] > 0
    assert int(learner.optimizer.iterations) == 4

    completions = sample(learner)
    with pytest.raises(UsageError, match="other log-probabilities"):
        learner.train_on_batch(
            Batch(completions._replace(log_probs=completions.log_probs - 1), REWARDS)
        )
    before = learner.policy_state()
    with pytest.raises(DivergedError, match="learning_rate"):
        broken = completions._replace(log_probs=completions.log_probs * np.nan)
        learner.train_on_batch(Batch(broken, REWARDS))
    np.testing.assert_equal(learner.policy_state(), before)


def test_advantages_ignore_rounding_the_rewards_unit_and_unscored_completions():
    learner = make(tiny.gpt2())

    def advantages(rewards):
        return learner.advantages(Batch(None, np.array([rewards], float)))[0][:, 0]

    third = np.float32(0.3)
    for tied in ([0.1 + 0.2, 0.3, 0.3, 0.3], [0.1 + 0.2 - 0.3, 0], [np.nextafter(third, 1), third]):
        assert not advantages(tied).any()
    assert not advantages([np.nan, np.nan]).any() and not advantages([np.nan, 3]).any()
    rng = np.random.default_rng(0)
    for _ in range(50):
        rewards, unit, place = rng.normal(size=5), 10.0 ** rng.integers(-8, 9), rng.integers(6)
        expected = np.insert((rewards - rewards.mean()) / rewards.std(ddof=1), place, 0)
        given = np.insert((rewards + 1000) * unit, place, np.nan)
        np.testing.assert_allclose(advantages(given), expected, atol=1e-6)


def test_the_reinforce_baselines():
    learner = make(tiny.gpt2(), algorithms.Reinforce, baseline="leave_one_out")
    advantages, _ = learner.advantages(Batch(None, REWARDS))
    np.testing.assert_allclose(advantages[:3, 0], [0 - 3, 1 - 2.5, 5 - 0.5])
    advantages, _ = learner.advantages(Batch(None, REWARDS, np.array([1.0, 2, 3, 4])))
    np.testing.assert_allclose(advantages[:6, 0], [-1, 0, 4, 0, 0, 0])
    unscored = np.array([[1, np.nan, 5], [1, np.nan, 5]])
    assert learner.advantages(Batch(None, unscored))[0][:3, 0].tolist() == [-4, 0, 4]
    advantages, _ = learner.advantages(Batch(None, unscored, np.array([2, np.nan])))
    assert advantages[:, 0].tolist() == [-1, 0, 3, -2, 0, 2]


def test_the_critic_gives_generalised_advantages_and_learns_the_returns():
    options = {"gamma": 0.9, "gae_lambda": 0.5, "gradient_steps": 20, "critic_learning_rate": 0.01}
    learner = make(tiny.gpt2(), algorithms.ActorCritic, **options)
    completions, before = tuned("gpt2", None)[1], learner.policy_state()
    learner.critic.layers[-1].bias.assign([0.5])
    advantages, first = learner.advantages(Batch(completions, REWARDS))
    for row, length in enumerate(completions.lengths):
        expected = REWARDS.ravel()[row] - 0.5
        for t in reversed(range(length)):
            assert advantages[row, t] == pytest.approx(expected, abs=1e-5)
            expected = 0.9 * 0.5 - 0.5 + 0.9 * 0.5 * expected
    for _ in range(4):
        metrics = learner.train_on_batch(Batch(completions, REWARDS))
    assert metrics["critic_loss"] < first["critic_loss"] / 2
    np.testing.assert_equal(learner.policy_state(), before)  # The critic is still warming up.
    advantages, _ = learner.advantages(Batch(completions, np.where(REWARDS == 2, np.nan, REWARDS)))
    assert np.isfinite(advantages).all()
    np.testing.assert_equal(advantages.any(1), REWARDS.ravel() != 2)
