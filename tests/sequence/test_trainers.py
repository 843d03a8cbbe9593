import keras
import numpy as np
import pytest
import tensorflow as tf

from tests.sequence.decoders import (
    START,
    STOP,
    A,
    B,
    C,
    CopyDecoder,
    TableDecoder,
    log_softmax,
    random_logits,
    sequence_log_prob,
)
from tfrl import UsageError
from tfrl.errors import DivergedError
from tfrl.sequence import ActorCriticTrainer, EditDistance, LikelihoodTrainer, ReinforceTrainer

INPUTS, TARGETS = np.array([0, 1]), [[A, B], [C]]
FAST_CRITIC = {
    "critic_warmup": 0,
    "critic_learning_rate": 0.02,
    "critic_batch_size": 64,
    "tau": 0.3,
}
RL_TRAINERS = {
    "self_critical": (ReinforceTrainer, {}),
    "leave_one_out": (ReinforceTrainer, {"baseline": "leave_one_out"}),
    "actor_critic": (ActorCriticTrainer, FAST_CRITIC),
}


def rl_trainer(name, decoder, reward, **settings):
    trainer, defaults = RL_TRAINERS[name]
    options = {"max_length": 3, "learning_rate": 0.1, "samples": 8, **defaults, **settings}
    return trainer(decoder, reward, **options)


def train(trainer, updates, inputs=INPUTS, targets=TARGETS):
    return [trainer.train_on_batch(inputs, targets) for _ in range(updates)]


def outputs(trainer, inputs=INPUTS):
    decoded = trainer.generator.greedy(inputs)
    return [row[:n].tolist() for row, n in zip(decoded.tokens, decoded.lengths, strict=True)]


def test_likelihood_loss_counts_the_stop_token_and_no_padding():
    logits = random_logits(0)
    trainer = LikelihoodTrainer(TableDecoder(logits), max_length=3, learning_rate=0.2)
    tables = log_softmax(logits)
    total = -sum(sequence_log_prob(x, [*y, STOP]) for x, y in zip(tables, TARGETS, strict=True))
    metrics = trainer.train_on_batch(INPUTS, np.array([[A, B, 0], [C, STOP, A]]))
    assert (metrics["loss"], metrics["likelihood_loss"]) == pytest.approx((total / 2, total / 5))
    train(trainer, 30)
    assert outputs(trainer) == TARGETS


def test_scheduled_sampling_trains_on_the_decoders_own_tokens():
    logits = np.zeros((1, 6, 6))
    logits[0, START, [STOP, C]] = 60, 30
    decoder = TableDecoder(logits)
    trainer = LikelihoodTrainer(
        decoder,
        max_length=3,
        final_sampling_probability=1.0,
        final_learning_rate=None,
        schedule_updates=1,
    )
    moved = []
    for _ in range(2):
        trainer.train_on_batch(np.array([0]), [[A]])
        moved.append([token for token in (STOP, A, B, C) if decoder.logits()[0, token].any()])
    # First the target's A is fed, then the decoder's favourite token short of stopping.
    assert moved == [[A], [A, C]]


@pytest.mark.parametrize("name", RL_TRAINERS)
def test_learns_a_reward_that_contradicts_the_targets(name):
    def reversed_reference(output, reference):
        return float(output == reference[::-1]) + 0.3 * (output[:1] == reference[-1:])

    logits = np.zeros((2, 6, 6))
    logits[0, [START, A, B], [A, B, STOP]] = logits[1, [START, B, C], [B, C, STOP]] = 1.0
    targets = [[A, B], [B, C]]
    trainer = rl_trainer(name, TableDecoder(logits), reversed_reference, samples=16)
    assert outputs(trainer) == targets
    train(trainer, 80, targets=targets)
    assert outputs(trainer) == [[B, A], [C, B]]


@pytest.mark.parametrize("name", RL_TRAINERS)
def test_learns_to_stop_at_once(name):
    logits = np.zeros((2, 6, 6))
    logits[:, START, A] = 1.0
    trainer = rl_trainer(name, TableDecoder(logits), lambda output, _: float(not output))
    assert train(trainer, 50)[-1]["reward"] > 0.8
    assert outputs(trainer) == [[], []]


@pytest.mark.parametrize("name", RL_TRAINERS)
def test_the_gradient_is_that_of_the_expected_reward(name):
    logits, temperature = random_logits(3)[:1], 0.7

    def reward(output, _):
        return 1.0 * (output[:1] == [A]) + 2.0 * (output[1:] == [B])

    def expected_reward(table):
        p = np.exp(log_softmax(table / temperature))
        return p[START, A] + 2 * sum(p[START, first] * p[first, B] for first in (A, B, C))

    decoder = TableDecoder(logits)
    # Two samples, so that a baseline that included its own sample would halve the gradient.
    settings = {"max_length": 2, "samples": 2, "learning_rate": 1.0, "temperature": temperature}
    if name == "actor_critic":
        settings["gae_lambda"] = 1.0
    trainer = rl_trainer(name, decoder, reward, **settings)
    inputs = np.zeros(50_000, np.int32)
    trainer.build(inputs)
    trainer.optimizer = keras.optimizers.SGD()
    trainer.optimizer.build(decoder.trainable_variables)
    if name == "actor_critic":
        # However wrong the critic is, it must add no bias.
        kernel = trainer.critic.advantage.kernel
        kernel.assign(0.1 * np.random.default_rng(0).normal(size=kernel.shape))
    trainer.train_on_batch(inputs, np.full((50_000, 1), A))
    nudges = 1e-3 * np.eye(36).reshape(36, 6, 6)
    exact = [
        (expected_reward(logits[0] + x) - expected_reward(logits[0] - x)) / 2e-3 for x in nudges
    ]
    assert np.abs(exact).max() > 0.2
    np.testing.assert_allclose((decoder.logits() - logits).ravel(), exact, atol=0.015)


def test_the_self_critical_baseline_is_the_greedy_reward():
    trainer = rl_trainer("self_critical", TableDecoder(random_logits(4)), lambda x, _: sum(x))
    expected = np.mean([sum(output) for output in outputs(trainer)])
    assert train(trainer, 1)[0]["baseline"] == pytest.approx(expected)


def test_the_kl_penalty_settles_at_the_tilted_starting_model():
    logits, weight = random_logits(5)[:1], 0.5
    decoder = TableDecoder(logits)
    settings = {"max_length": 1, "samples": 256, "kl_weight": weight, "schedule_updates": 100}
    trainer = rl_trainer("leave_one_out", decoder, lambda x, _: float(x == [B]), **settings)
    history = train(trainer, 100, np.array([0]), [[A]])
    # The maximum of E[r] - weight KL is proportional to p_start exp(r / weight).
    optimum = log_softmax(logits[0, START] + (np.arange(6) == B) / weight)
    reached = log_softmax(decoder.logits()[0, START])
    np.testing.assert_allclose(np.exp(reached), np.exp(optimum), atol=0.03)
    assert history[0]["kl"] == pytest.approx(0, abs=1e-6)


def test_the_mix_moves_from_the_targets_to_the_reward():
    trainer = rl_trainer(
        "self_critical",
        TableDecoder(),
        lambda output, _: float(not output),
        likelihood_weight=1.0,
        final_likelihood_weight=0.0,
        final_learning_rate=None,
        schedule_updates=60,
        samples=64,
    )
    history = train(trainer, 10)
    assert outputs(trainer) == TARGETS
    history += train(trainer, 130)
    assert outputs(trainer) == [[], []]
    assert [history[n]["likelihood_weight"] for n in (0, 30, 100)] == [1.0, 0.5, 0.0]


@pytest.mark.parametrize("true_q", [False, True])
def test_the_critic_learns_the_optimal_q_values(true_q):
    decoder = TableDecoder(np.zeros((1, 6, 6)))
    settings = {"true_q": true_q, "position_feature": True, "critic_warmup": 10**6, "samples": 32}
    settings |= {"max_length": 2, "gradient_steps": 8, "critic_learning_rate": 0.005}
    trainer = rl_trainer("actor_critic", decoder, EditDistance(), **settings)
    train(trainer, 50, np.array([0]), [[A, B]])
    first_state = np.append(np.eye(6)[START], 0.0)[None]
    # Stopping misses two tokens; B or C costs one, and the best second token adds nothing.
    q = trainer.critic(first_state).numpy()[0, [STOP, A, B, C]]
    np.testing.assert_allclose(q, [-2, 0, -1, -1], atol=0.15)
    assert not decoder.logits().any()


@pytest.mark.parametrize("name", ["self_critical", "actor_critic"])
def test_a_copying_decoder_learns_and_never_takes_a_masked_slot(name):
    words = np.array([[[0, 1], [1, 0], [0, 1]], [[1, 0], [0, 1], [5, 0]]], np.float32)
    inputs = {"words": words, "present": np.array([[True, True, True], [True, True, False]])}
    targets, taken = [[4], [3]], set()

    def reward(output, reference):
        if reference == targets[1]:
            taken.update(output)
        return float(output == reference)

    trainer = rl_trainer(name, CopyDecoder(), reward, kl_weight=0.01, likelihood_weight=0.01)
    train(trainer, 50, inputs, targets)
    assert outputs(trainer, inputs) == targets
    assert taken == {3, 4}
    with pytest.raises(UsageError, match="one that the decoder masks"):
        trainer.train_on_batch(inputs, [[4], [5]])


def test_only_the_likelihood_loss_uses_training_mode():
    class Noisy(TableDecoder):
        def step(self, token, state, training=False):
            step = super().step(token, state)
            return step._replace(logits=step.logits + training * 50 * tf.one_hot(A, 6))

    trainer = rl_trainer(
        "self_critical", Noisy(), EditDistance(), likelihood_weight=0.5, max_length=1
    )
    metrics = trainer.train_on_batch(INPUTS, [[], []])
    assert (metrics["entropy"], metrics["likelihood_loss"]) == pytest.approx((np.log(4), 50))


def test_a_gradient_that_is_not_finite_is_not_applied():
    logits = random_logits(0)
    logits[1, C, A] = np.nan
    trainer = LikelihoodTrainer(TableDecoder(logits), max_length=3)
    with pytest.raises(DivergedError):
        train(trainer, 1)
    np.testing.assert_array_equal(trainer.decoder.logits(), logits)


@pytest.mark.parametrize(
    ("targets", "message"),
    [([[A]], "2 inputs and 1 targets"), ([[A], [9]], "the id 9"), ([["a"], ["b"]], "integer")],
)
def test_bad_targets_are_named(targets, message):
    with pytest.raises(UsageError, match=message):
        LikelihoodTrainer(TableDecoder(), max_length=3).train_on_batch(INPUTS, targets)


def test_impossible_settings_are_refused():
    with pytest.raises(UsageError, match="samples of 2"):
        rl_trainer("leave_one_out", TableDecoder(), EditDistance(), samples=1)
    with pytest.raises(UsageError, match="needs schedule_updates"):
        LikelihoodTrainer(TableDecoder(), max_length=3, final_sampling_probability=0.5)
    with pytest.raises(UsageError, match="Give kl_weight a number"):
        rl_trainer("self_critical", TableDecoder(), EditDistance(), kl_weight=lambda done: done)
    with pytest.raises(UsageError, match="true_q needs"):
        rl_trainer("actor_critic", TableDecoder(), lambda *_: 0.0, true_q=True)


class CachingDecoder(TableDecoder):
    def step(self, token, state, training=False):
        step = super().step(token, state)
        cache = keras.ops.slice_update(tf.zeros_like(step.logits), [0, 0], step.logits)
        return step._replace(logits=cache)


class NumpyDecoder(TableDecoder):
    def step(self, token, state, training=False):
        step = super().step(token, state)
        return step._replace(logits=tf.numpy_function(np.tanh, [step.logits], tf.float32))


@pytest.mark.parametrize("decoder", [CachingDecoder, NumpyDecoder])
def test_a_step_without_a_gradient_asks_for_unroll(decoder):
    with pytest.raises(UsageError, match="step cannot be differentiated.*an unroll method"):
        rl_trainer("self_critical", decoder(), EditDistance()).train_on_batch(INPUTS, TARGETS)
