"""What holds for every learner, for every agent, and for those that learn from an environment."""

import csv
import functools
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import tfrl
from tests.agents.cases import CASES, DATA_CASES, INTERACTIVE, NUM_ENVS, STEPS, UPDATES, Recording
from tests.agents.probes import eager_agent, flat, rolled_back, trainable
from tfrl.configs.registry import ALGORITHMS, DECODER_ALGORITHMS

ON_POLICY = "policy_loss value_loss entropy_loss value advantage explained_variance"
Q_LEARNING = "q_loss q_value td_error epsilon"
CONTROL = "actor_loss critic_loss q_value td_error"
METRICS = {
    "a2c": ON_POLICY,
    "impala": ON_POLICY,
    "ppo": f"{ON_POLICY} kl clip_fraction",
    "trpo": f"{ON_POLICY} kl expected_improvement improvement line_search_failed",
    "gail": f"{ON_POLICY} discriminator_loss expert_accuracy policy_accuracy learned_reward",
    "acer": "q_loss policy_loss probability_loss bias_correction_loss kl value",
    "nstep_q": Q_LEARNING,
    "pqn": Q_LEARNING,
    "crossq": f"{CONTROL} temperature",
    "dqn": Q_LEARNING,
    "parametric_dqn": Q_LEARNING,
    "ddpg": CONTROL,
    "td3": CONTROL,
    "sac": f"{CONTROL} temperature",
    "bc": "cloning_loss",
    "dagger": "imitation_loss teacher_share",
    "cql": "q_loss q_value td_error",
    "td3_bc": CONTROL,
    "likelihood": "loss likelihood_loss",
    "reinforce": "policy_loss reward baseline entropy kl",
    "actor_critic": "policy_loss reward critic_loss entropy",
}
LEARNERS = CASES | DATA_CASES
AGENTS = [name for name, case in LEARNERS.items() if not case.is_decoder]
OBSERVATIONS = np.random.default_rng(0).uniform(999, 1001, (32, 3)).astype(np.float32)


@pytest.fixture(scope="module")
def run_of(tmp_path_factory):
    return functools.cache(lambda name: Recording(LEARNERS[name], tmp_path_factory.mktemp(name)))


@pytest.fixture(scope="module", params=CASES)
def run(request, run_of):
    return run_of(request.param)


@pytest.fixture(scope="module", params=AGENTS)
def agents_run(request, run_of):
    return run_of(request.param)


@pytest.fixture(scope="module", params=LEARNERS)
def any_run(request, run_of):
    return run_of(request.param)


def test_the_suite_has_every_stock_algorithm():
    stock = {name for name, algorithm in ALGORITHMS.items() if algorithm.is_stock}
    assert stock | set(DECODER_ALGORITHMS) <= set(LEARNERS)


def whole(run):
    """All of a run's batches as one."""
    return run.batches[0].map(lambda *parts: np.concatenate(parts), *run.batches[1:])


def table(path):
    with path.open() as file:
        rows = csv.DictReader(file)
        return [{k: v for k, v in row.items() if "second" not in k} for row in rows]


def test_metrics_are_finite_and_logged_by_name(any_run):
    run = any_run
    expected = {"grad_norm", "learning_rate", *METRICS.get(run.case.algorithm, "").split()}
    assert expected <= set(run.metrics[-1])
    assert expected <= set(table(run.folder / "metrics.csv")[-1])
    assert all(np.isfinite(list(metrics.values())).all() for metrics in run.metrics)
    assert run.metrics[-1]["grad_norm"] > 0


def test_schedules_move_without_a_second_trace(any_run):
    run = any_run
    rates = [metrics["learning_rate"] for metrics in run.metrics]
    np.testing.assert_allclose(rates, np.linspace(0.01, 0.005, len(rates), endpoint=False))
    assert run.traces == 1


def test_batches_have_one_shape(run):
    lead = (10, NUM_ENVS)
    assert len(run.batches) * 10 * NUM_ENVS == run.agent.steps == STEPS
    for batch in run.batches:
        assert batch.observation.shape == batch.next_observation.shape == (*lead, 3)
        assert batch.action.shape == ((*lead, 2) if run.case.continuous else lead)
        for part in batch.reward, batch.log_prob:
            assert (part.shape, part.dtype) == (lead, np.float32)
        for part in batch.terminated, batch.truncated, batch.valid:
            assert (part.shape, part.dtype) == (lead, bool)


def test_the_environment_gets_only_actions_that_it_allows(run):
    _, masks, actions, _ = map(np.array, zip(*run.logs[0], *run.logs[1], strict=True))
    if run.case.continuous:
        assert 10 <= actions.min() < 11 and 19 < actions.max() <= 20
    else:
        assert set(actions) == {-1, 0, 1}
        assert masks[np.arange(len(actions)), actions + 1].all()


def test_batches_hold_the_real_steps_in_the_policys_scale(run):
    steps = whole(run)
    for env, log in enumerate(run.logs):
        observation, mask, action, reward = map(np.array, zip(*log, strict=True))
        real = steps.map(lambda part, env=env: part[:, env][steps.valid[:, env]])
        np.testing.assert_array_equal(real.observation, observation)
        np.testing.assert_array_equal(real.reward, np.float32(reward))
        if run.case.continuous:
            np.testing.assert_allclose(15 + 5 * real.action.clip(-1, 1), action, rtol=1e-6)
        else:
            np.testing.assert_array_equal(real.action - 1, action)
            np.testing.assert_array_equal(real.action_mask, mask)


def test_the_normaliser_saw_exactly_the_real_training_steps(run):
    seen = np.float64([step[0] for log in run.logs for step in log])
    (normalizer,) = run.agent.model.normalizers
    assert normalizer.samples_seen == len(seen)
    assert (len(seen) == STEPS) == run.case.plain
    np.testing.assert_allclose(normalizer.mean.numpy(), seen.mean(0), atol=1e-3)
    np.testing.assert_allclose(normalizer.variance.numpy(), seen.var(0), rtol=1e-2)


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if not case.plain])
def test_filler_steps_change_nothing(run_of, name):
    run = run_of(name)
    agent, batch = run.agent, run.batches[-1]

    def spoiled(where):
        def change(part, value):
            rows = where.reshape(where.shape + (1,) * (part.ndim - 2))
            return np.where(rows, value, part).astype(part.dtype)

        return batch.replace(
            observation=change(batch.observation, 995),
            next_observation=change(batch.next_observation, 1005),
            action=change(batch.action, -batch.action if run.case.continuous else 2 - batch.action),
            reward=change(batch.reward, 50),
            log_prob=change(batch.log_prob, -3),
        )

    def outcome(batch):
        with rolled_back(agent):
            # Several times, so that a replay is sure to draw from it.
            metrics = [agent.train_on_batch(batch) for _ in range(3)]
            return metrics, flat(agent.model.weights).tolist()

    assert not batch.valid.all()
    clean = outcome(batch)
    assert outcome(spoiled(~batch.valid)) == clean
    assert outcome(spoiled(~batch.valid | batch.done)) != clean


def test_action_value_takes_one_observation_or_a_batch(agents_run):
    run = agents_run
    model = run.agent.model
    act = model.step if model.state_size else model.action_value
    action_shape = run.agent.spaces.action.shape
    for observation, lead in (OBSERVATIONS[0], ()), (OBSERVATIONS[:1], (1,)), (OBSERVATIONS, (32,)):
        action, value, *_ = act(observation)
        assert (np.shape(action), np.shape(value)) == ((*lead, *action_shape), lead)
    assert all(row in run.agent.spaces.action for row in action)


def test_the_fast_actor_equals_the_model_after_updates(run):
    for _ in range(2):  # With overlap, the first is a batch that waited.
        run.trainer.collect()
    model, actor = run.agent.model, run.trainer.collector.actor
    assert actor.backend == "litert"
    inputs = model.example_inputs(NUM_ENVS, masked=model.spaces.masked, sample=True)
    inputs["epsilon"] = np.zeros(NUM_ENVS, np.float32)
    for observation in OBSERVATIONS.reshape(-1, NUM_ENVS, 3)[:8]:
        inputs["observation"] = observation
        expected = model.serve({name: tf.constant(array) for name, array in inputs.items()}, False)
        outputs = actor.act([inputs[name] for name in actor.input_names])
        for name, output in zip(actor.output_names, outputs, strict=True):
            np.testing.assert_allclose(output, expected[name], rtol=1e-4, atol=1e-4)


def test_a_loaded_agent_acts_the_same(agents_run):
    run = agents_run
    loaded = tfrl.load(run.folder, which="last")
    ours, theirs = (a.model.step(OBSERVATIONS, deterministic=True) for a in (run.agent, loaded))
    np.testing.assert_array_equal(theirs.action, ours.action)
    np.testing.assert_array_equal(theirs.value, ours.value)
    np.testing.assert_array_equal(theirs.log_prob, ours.log_prob)
    # Cloning trains no critic, and a deterministic policy has no probabilities.
    assert len(set(ours.value + ours.log_prob)) > 8


@pytest.mark.parametrize("name", DECODER_ALGORITHMS)
def test_a_loaded_decoder_writes_the_same(run_of, name):
    run = run_of(name)
    loaded, _ = tfrl.sequence.load(run.folder, which="last")
    sources = run.batches[-1][0]
    ours, theirs = (model.generator.greedy(sources) for model in (run.agent.model, loaded))
    np.testing.assert_equal(
        tf.nest.map_structure(np.array, theirs), tf.nest.map_structure(np.array, ours)
    )


def test_an_export_acts_the_same(agents_run, tmp_path):
    run = agents_run
    model, inputs = run.agent.model, {}
    if model.spaces.masked:
        inputs["action_mask"] = whole(run).action_mask[:32, 0]
    if model.state_size:
        inputs["state"] = whole(run).state[:32, 0]
    expected = model.step(OBSERVATIONS, deterministic=True, **inputs)
    exported = tf.saved_model.load(str(tfrl.export(run.agent, tmp_path)))
    inputs = {k: tf.constant(v) for k, v in {**inputs, "observation": OBSERVATIONS}.items()}
    outputs = exported.signatures["serving_default"](**inputs)
    np.testing.assert_allclose(outputs["action"], expected.action, rtol=1e-4, atol=1e-5)
    np.testing.assert_allclose(outputs["value"], expected.value, rtol=1e-4, atol=1e-5)


def test_a_resumed_run_equals_the_uninterrupted_one(any_run):
    run = any_run

    class FirstStep(tfrl.Callback):
        def on_train_begin(self, trainer):
            self.step = trainer.agent.steps

    first = FirstStep()
    options = {"resume": True, "progress": False, "callbacks": [first], **run.case.handed_in()}
    resumed = tfrl.train(run_dir=run.killed, **options).agent
    assert first.step == run.agent.steps // 2
    np.testing.assert_equal(resumed.state_dict(), run.agent.state_dict())
    assert len(table(run.folder / "episodes.csv")) > 20 or run.case in DATA_CASES.values()
    for name in "episodes.csv", "evaluations.csv", "metrics.csv":
        assert table(run.killed / name) == table(run.folder / name)


def test_a_gradient_that_is_not_finite_moves_no_weight(any_run):
    run = any_run
    agent = run.agent
    weights = (agent.model.decoder if run.case.is_decoder else agent.model).trainable_variables
    with rolled_back(agent):
        for weight in weights:
            if weight.path.endswith("bias") and weight.shape != (8,):
                weight.assign(np.full(weight.shape, np.nan))
        before = flat(weights)
        message = (
            rf"gradient of the .* with respect to \S+/\w+ is not finite in update {UPDATES + 1}"
        )
        with pytest.raises(tfrl.DivergedError, match=message):
            agent.train_on_batch(run.batches[-1])
        np.testing.assert_array_equal(flat(weights), before)
        assert np.isfinite(before).any()


@pytest.mark.parametrize("name", INTERACTIVE)
def test_it_also_learns_eagerly(run_of, name):
    run = run_of(name)
    network = {key: x for key, x in run.agent.config.to_dict().items() if key == "dueling"}
    agent = eager_agent(name, run.agent.spaces, seed=run.agent.seed, **network | run.case.settings)
    agent.prepare(NUM_ENVS)
    agent.load_state_dict(run.agent.state_dict())
    metrics = agent.train_on_batch(run.batches[-1])
    assert set(metrics) == set(run.metrics[-1])
    assert (trainable(agent) != trainable(run.agent)).any()
    # XLA draws other random numbers, so only updates that draw none can agree.
    if name in ("a2c", "impala", "nstep_q"):
        with rolled_back(run.agent):
            assert run.agent.train_on_batch(run.batches[-1]) == pytest.approx(metrics, abs=1e-3)
            np.testing.assert_allclose(trainable(agent), trainable(run.agent), atol=1e-4)


def test_another_process_trains_and_loads_the_same_weights(run_of, tmp_path):
    names = ["ppo-lstm", "dqn-prioritized", "sac-box"]
    script = """if True:
        import sys, numpy as np, tfrl
        from tests.agents.cases import CASES
        from tests.agents.probes import flat
        out, folder, *names = sys.argv[1:]
        observations = np.load(f"{out}/observations.npy")
        step = tfrl.load(folder, which="last").model.step(observations, deterministic=True)
        weights = {name: flat(CASES[name].train().agent.model.weights) for name in names}
        np.savez(f"{out}/results.npz", action=step.action, **weights)
    """
    np.save(tmp_path / "observations.npy", OBSERVATIONS)
    command = [sys.executable, "-c", script, tmp_path, run_of("sac-box").folder, *names]
    environment = {**os.environ, "PYTHONHASHSEED": "random"}
    subprocess.run(command, check=True, cwd=Path(__file__).parents[2], env=environment)
    results = np.load(tmp_path / "results.npz")
    for name in names:
        np.testing.assert_array_equal(results[name], flat(run_of(name).agent.model.weights))
    expected = run_of("sac-box").agent.model.step(OBSERVATIONS, deterministic=True)
    np.testing.assert_array_equal(results["action"], expected.action)
