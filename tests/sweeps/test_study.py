"""Studies of a stand-in for `train`, whose return is highest at a learning rate of 0.001."""

import math
from pathlib import Path
from types import SimpleNamespace

import pytest

import tfrl
from tfrl.configs.algorithms import PPOConfig
from tfrl.configs.registry import ALGORITHMS
from tfrl.configs.tuning import Range, TuneConfig, check_space, default_space
from tfrl.sweeps.study import Study

SPACE = {"learning_rate": Range(1e-5, 1.0, log=True), "hidden": [(4,), (4, 4)]}


def closeness(rate):
    return -abs(math.log10(rate) + 3)


def train(*, seed, callbacks, learning_rate=1e-7, hidden=()):
    if learning_rate > 0.05:
        raise tfrl.DivergedError("The gradient is not finite.")
    trainer = SimpleNamespace(position=0, target=10, evaluations=[], stop_reason=None)
    trainer.stop = lambda reason: setattr(trainer, "stop_reason", reason)
    while trainer.position < 10 and not trainer.stop_reason:
        trainer.position += 1
        trainer.last_score = closeness(learning_rate) + trainer.position
        trainer.evaluations.append((trainer.position, trainer.last_score))
        callbacks[0].on_evaluation(trainer, SimpleNamespace(within_limits=True))
    trainer.evaluation_means = [{"mean_return": mean} for _, mean in trainer.evaluations]
    return SimpleNamespace(trainer=trainer, agent=None)


def work(folder, trials, train=train, **options):
    study = Study(folder, SPACE, TuneConfig(trials=trials, **options), seed=0)
    study.work(train, lambda best: None)
    return study


def attributes(study, name):
    return [trial.user_attrs[name] for trial in study.ended()]


def test_a_study_prunes_goes_on_after_divergence_and_finds_the_optimum(tmp_path):
    study = work(tmp_path, 25)
    outcomes, changes = attributes(study, "outcome"), attributes(study, "changes")
    assert len(outcomes) == 25 and set(outcomes) == {"complete", "pruned", "diverged"}
    assert changes[0] == {} and len(set(attributes(study, "seed"))) == 25
    assert [o == "diverged" for o in outcomes[1:]] == [
        c["learning_rate"] > 0.05 for c in changes[1:]
    ]
    pruned = study.ended()[outcomes.index("pruned")]
    assert len(pruned.intermediate_values) == 3
    rate = study.best().user_attrs["changes"]["learning_rate"]
    assert 5e-4 < rate < 2e-3 and study.best().value == pytest.approx(closeness(rate) + 9)


def test_a_resumed_study_equals_one_that_never_stopped(tmp_path):
    work(tmp_path / "parts", 4)
    parts, whole = work(tmp_path / "parts", 11), work(tmp_path / "whole", 11)
    assert attributes(parts, "changes") == attributes(whole, "changes")


def test_an_interrupted_trial_does_not_count(tmp_path):
    def interrupted(**arguments):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        work(tmp_path, 2, interrupted)
    study = work(tmp_path, 2)
    assert [trial.number for trial in study.ended()] == [1, 2]
    assert attributes(study, "changes")[0] == {}


def test_a_second_process_leaves_a_running_trial_alone_and_shares_the_count(tmp_path):
    def with_company(**arguments):
        assert [trial.number for trial in work(tmp_path, 3).ended()] == [1, 2]
        return train(**arguments)

    study = work(tmp_path, 3, with_company)
    assert len(study.ended()) == 3 and attributes(study, "outcome")[0] == "complete"


def test_a_study_in_which_nothing_works_ends_with_the_error(tmp_path):
    with pytest.raises(tfrl.UsageError, match="5 trials failed in a row.*ZeroDivisionError"):
        work(tmp_path, 30, lambda **arguments: 1 / 0)


@pytest.mark.parametrize("name", [n for n, a in ALGORITHMS.items() if isinstance(a.agent, str)])
def test_each_algorithm_has_a_valid_default_space(name):
    config = ALGORITHMS[name].config
    assert len(check_space(default_space(config), config(), ("learning_rate",))) >= 1


def test_a_space_takes_the_types_of_its_settings():
    written = {"epochs": {"low": 1.0, "high": 9}, "gamma": {"low": 0, "high": 1}}
    written |= {"hidden": [8, [4, 4]], "target_kl": ["none", 1], "sde": [True]}
    space = check_space(written, PPOConfig(), ("sde",))
    assert [type(space[name].low) for name in ("epochs", "gamma")] == [int, float]
    assert (space["hidden"], space["target_kl"], len(space)) == ([(8,), (4, 4)], [None, 1.0], 4)


def test_a_study_whose_journal_was_cut_in_a_write_goes_on(tmp_path, caplog):
    first = attributes(work(tmp_path, 3), "changes")
    journal = tmp_path / "study.journal"
    journal.write_bytes(journal.read_bytes()[:-20])
    study = work(tmp_path, 5)
    assert len(study.ended()) == 5 and attributes(study, "changes")[:2] == first[:2]
    assert "cut short" in caplog.text and len(work(tmp_path, 5).ended()) == 5


def test_a_lock_that_a_killed_process_left_does_not_hold_a_study_up(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    work(Path("study"), 1)
    Path("study/study.journal.lock").symlink_to("study/study.journal")
    assert len(work(Path("study"), 2).ended()) == 2
