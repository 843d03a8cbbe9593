"""What runs, evaluations, plots, studies and exports say about `cost_limits`."""

import functools
import types

import gymnasium
import numpy as np
import pytest

import tfrl
from tests.cli.commands import call
from tests.limits.toys import Hurry
from tfrl.cli import train
from tfrl.configs.tuning import TuneConfig
from tfrl.runs.tables import read_sheet
from tfrl.sweeps.study import Study, costs_of
from tfrl.training.cost_report import cost_report, limits_warning
from tfrl.training.evaluation import EvaluationResult

TINY = {"num_envs": 1, "rollout_length": 10, "epochs": 1, "hidden": (4,), "run_eagerly": True}


def scored(score, *costs):
    costs = np.array(costs, float)
    returns = np.full(len(costs), float(score))
    return EvaluationResult(returns, returns, info={"wear": costs}, cost_limits={"wear": 2.0})


def scripted_run(results, **options):
    env = tfrl.make_env(Hurry)
    agent = tfrl.PPO(env.spaces, cost_limits={"wear": 2}, **TINY)
    trainer = tfrl.Trainer(agent, env, evaluator=iter(results).__next__, eval_every=10, **options)
    trainer.train(steps=10 * len(results))
    return trainer


def test_evaluation_sums_each_episode():
    limits = {"wear": 3, "noise": 1}
    evaluator = tfrl.Evaluator(
        lambda _: 1, tfrl.make_env(Hurry, num_envs=2), episodes=3, seed=0, cost_limits=limits
    )
    result = evaluator()
    np.testing.assert_equal(result.costs, {"wear": [4, 4, 4], "noise": [1, 1, 1]})
    assert not result.within_limits
    assert result.means().items() >= {("mean_wear", 4), ("limit_wear", 3), ("within_limits", 0)}


def test_a_run_that_starts_from_another_keeps_its_limits_and_its_discount(tmp_path):
    task, short = {"cost_limits": {"wear": 2.0}, "gamma": 0.7}, {"steps": 10, **TINY}
    tfrl.train("ppo", Hurry, run_dir=tmp_path, **task, **short)

    def task_of(agent):
        return {name: getattr(agent.config, name) for name in task}

    assert task_of(tfrl.train("ppo", Hurry, init_from=tmp_path, **short).agent) == task
    with tfrl.Online(init_from=tmp_path, run_eagerly=True) as learner:
        assert task_of(learner.agent) == task
    lifted = {"init_from": tmp_path, "cost_limits": {}, "preset": {"gamma": 0.8}}
    assert task_of(tfrl.train("ppo", Hurry, **lifted, **short).agent) == {
        "cost_limits": {},
        "gamma": 0.8,
    }
    with pytest.raises(tfrl.UsageError, match="which a2c cannot. Go on with ppo"):
        tfrl.train("a2c", Hurry, init_from=tmp_path, steps=10)
    model = tfrl.load(tmp_path).model
    assert tfrl.train("a2c", Hurry, model=model, steps=10, run_eagerly=True).agent.model is model


def test_the_best_policy_is_the_best_within_the_limits(caplog):
    results = [scored(9, 3), scored(1, 0), scored(2, 2), scored(8, 0, 3), scored(7, 2.5)]
    trainer = scripted_run(results)
    assert (trainer.best_step, trainer.best_score) == (30, 2)
    assert "The last policy is over its cost_limits: wear 2.5 (limit 2)" in caplog.text
    assert "not within" in limits_warning(trainer.agent)
    trainer.agent.load_policy_state(trainer.best_weights)
    assert limits_warning(trainer.agent) is None
    trainer.agent.train_on_batch(trainer.collect())
    assert "did not evaluate" in limits_warning(trainer.agent)


def test_stopping_rules_wait_for_the_limits():
    results = [scored(9, 5), scored(8, 4), scored(7, 3), scored(6, 1), scored(6, 1)]
    trainer = scripted_run(results, callbacks=[tfrl.StopAtReturn(5), tfrl.StopOnPlateau(1)])
    assert (trainer.agent.steps, trainer.stop_reason) == (40, "the return reached 6")


def test_a_run_that_never_keeps_its_limit_says_so_and_so_does_its_export(tmp_path, capfd, caplog):
    flags = [f"--{name}={value}" for name, value in TINY.items() if name != "hidden"]
    flags += ["--algo=ppo", "--env=tests.limits.toys:Hurry-v0", "--steps=30", "--eval_episodes=1"]
    status, _, err = call(train, capfd, *flags, "--cost_limits=wear=-1", f"--run_dir={tmp_path}/a")
    assert status == 0 and "No policy was within cost_limits" in err

    evaluations = read_sheet(tmp_path / "a/evaluations.csv").numbers
    agent = tfrl.load(tmp_path / "a")
    assert cost_report(agent).means == {"wear": evaluations["mean_wear"].min()}
    assert read_sheet(tmp_path / "a/episodes.csv").numbers["wear"].max() > 1  # No single step's.
    tfrl.export(agent, tmp_path / "export")
    assert "was not within its cost_limits" in caplog.text

    panel = tfrl.plot(tmp_path / "a").axes[1]
    lines = {line.get_label(): line.get_ydata() for line in panel.lines}
    assert list(lines["limit"]) == [-1, -1]
    np.testing.assert_array_equal(lines["evaluation"], evaluations["mean_wear"])


def test_a_study_picks_the_best_trial_within_the_limits(tmp_path):
    results = iter([scored(9, 3), scored(4, 1), scored(5, 2), scored(8, 2.5)])

    def run(**_):
        trainer = types.SimpleNamespace(evaluation_means=[next(results).means()])
        config = types.SimpleNamespace(cost_limits={"wear": 2.0})
        return types.SimpleNamespace(trainer=trainer, agent=types.SimpleNamespace(config=config))

    study = Study(tmp_path, {"epochs": [1, 2]}, TuneConfig(trials=4), seed=0)
    study.work(run, lambda best: None)
    assert (study.best().value, str(costs_of(study.best()))) == (5, "wear 2 (limit 2)")


class Breaking(gymnasium.Wrapper):
    """Its `wear` is NaN from the 26th step on."""

    def __init__(self):
        super().__init__(Hurry())
        self.steps = 0

    def step(self, action):
        self.steps += 1
        *outcome, info = self.env.step(action)
        return *outcome, info | ({"wear": np.nan} if self.steps > 25 else {})


def test_a_missing_or_broken_cost_is_named_and_no_work_is_lost(tmp_path):
    run = functools.partial(tfrl.train, "ppo", steps=40, eval_every=0, progress=False, **TINY)
    with pytest.raises(tfrl.TfrlError, match=r"without 'tear', .*cost_limits.* at step 1\."):
        run(Hurry, cost_limits={"tear": 1})
    with pytest.raises(tfrl.TfrlError, match=r"'wear'.* not one finite number at step 26"):
        run(Breaking, cost_limits={"wear": 1}, run_dir=tmp_path / "a")
    assert (tmp_path / "a/checkpoints/000000000020.npz").exists()
    evaluator = tfrl.Evaluator(
        lambda _: 0, tfrl.make_env(Hurry), episodes=1, seed=0, cost_limits={"tear": 1}
    )
    with pytest.raises(tfrl.TfrlError, match=r"without 'tear'.* in evaluation"):
        evaluator()


def test_an_update_that_ignores_the_limits_is_refused():
    class Careless(tfrl.PPO):
        def update(self, batch, knobs, seed):
            return {}

    with pytest.raises(tfrl.UsageError, match="Careless cannot keep cost_limits"):
        tfrl.train(Careless, Hurry, cost_limits={"wear": 1}, **TINY | {"run_eagerly": False})
