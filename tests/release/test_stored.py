"""Stored runs load and resume as they did in the release that wrote them."""

import functools
import json
import os
import platform
import shutil

import numpy as np
import pytest

import tfrl
from tests.release.catalogue import DECODERS, RUNS, VERSIONS, stored
from tests.release.observing import (
    assert_as_recorded,
    command,
    observe_agent,
    observe_decoder,
    observe_seed,
    read_record,
)
from tests.release.stored import SEARCHED_RATES
from tests.training.logs import rows
from tfrl.sweeps.migration import migrate_sweep

each_version = pytest.mark.parametrize("version", VERSIONS)
each_run = pytest.mark.parametrize("name", [*RUNS, *DECODERS])
ONLINE = [name for name, (_, _, settings) in RUNS.items() if "steps" in settings]
WITH_SEQUENCES = [name for name in ONLINE if RUNS[name][0] == "acer"]
WITH_REPLAY = [n for n in ONLINE if "buffer_size" in RUNS[n][2] and n not in WITH_SEQUENCES]


def learns_otherwise(version, name):
    """Whether today's rules draw other samples than its release did, or read its data otherwise."""
    draws_otherwise = name in RUNS and RUNS[name][0] in ("acer", "gail")
    # Release 0.1 left the statistics of a torso's layers where they were.
    changed = ("untidy_log", "atari_limit", "torso_function", "torso_instance")
    if version > 2:
        return False
    return draws_otherwise or name == "logged_continuous" or (version == 1 and name in changed)


ALIKE = [(v, n) for v in VERSIONS for n in (*RUNS, *DECODERS) if not learns_otherwise(v, n)]


def skip_where_environments_cannot_restore(version, name):
    written_by = json.loads(stored(version, f"{name}/run.json").read_text())["versions"]["python"]
    if name == "script_env" and platform.python_version_tuple()[:2] != (
        *written_by.split(".")[:2],
    ):
        pytest.skip(f"the checkpoint holds bytecode of Python {written_by}")
    if name == "atari_limit":
        pytest.importorskip("ale_py")
    if name == "wide_async" and os.cpu_count() < 2:
        pytest.skip("two worker processes saved the environments")


@pytest.fixture(scope="module")
def resumed(tmp_path_factory):
    """Resumes a copy of a run, once. Gives what was seen, what was recorded, and the copy."""

    @functools.cache
    def resume(version, name):
        skip_where_environments_cannot_restore(version, name)
        copy = shutil.copytree(stored(version, name), tmp_path_factory.mktemp(name) / "run")
        recorded = read_record(version, name)
        if name in DECODERS:
            return observe_decoder(version, copy), recorded, copy
        return observe_agent(version, name, copy, recorded), recorded, copy

    return resume


@each_version
@each_run
def test_the_best_and_the_last_policy_load(resumed, version, name):
    seen, recorded, _ = resumed(version, name)
    assert_as_recorded(seen, recorded, "loaded")


@each_version
@pytest.mark.parametrize("name", RUNS)
def test_weights_counters_and_scores_are_restored(resumed, version, name):
    seen, recorded, _ = resumed(version, name)
    if (version, name) == (1, "untidy_log"):  # Its log reads otherwise, so it is scored again.
        recorded = {
            "restored": recorded["restored"] | {"best score": seen["restored"]["best score"]}
        }
    assert_as_recorded(seen, recorded, "restored")


@each_version
@pytest.mark.parametrize("name", WITH_REPLAY)
def test_the_replay_holds_the_same_transitions(resumed, version, name):
    seen, recorded, _ = resumed(version, name)
    assert_as_recorded(seen, recorded, "replay")


@each_version
@pytest.mark.parametrize("name", WITH_SEQUENCES)
def test_a_replay_of_sequences_holds_the_same_steps(resumed, version, name):
    def steps(arrays):
        valid = np.array(arrays["restored: valid"], bool)
        fields = ("observation", "action", "reward", "next_observation", "terminated", "log_prob")
        columns = [np.array(arrays[f"restored: {field}"], float)[valid] for field in fields]
        return np.unique(np.column_stack(columns).astype(np.float32), axis=0)

    seen, recorded, _ = resumed(version, name)
    np.testing.assert_array_equal(steps(seen["replay"]), steps(recorded["replay"]))


@each_version
@pytest.mark.parametrize("name", ONLINE)
def test_environments_and_generators_give_the_same_batch(resumed, version, name):
    if (version, name) == (1, "atari_limit"):
        pytest.skip("its limit counted the frames of a reset too")
    seen, recorded, _ = resumed(version, name)
    first = {k: v for k, v in recorded["batches"].items() if k.startswith("update 0")}
    assert_as_recorded(seen, {"batches": first}, "batches")


@pytest.mark.parametrize(("version", "name"), ALIKE)
def test_slots_and_targets_are_restored(resumed, version, name):
    """They show only in the next updates."""
    seen, recorded, _ = resumed(version, name)
    assert_as_recorded(seen, recorded, "weight_changes")


@each_version
@each_run
def test_a_resumed_run_finishes_and_keeps_its_tables(resumed, version, name):
    seen, recorded, copy = resumed(version, name)
    if name in RUNS:
        assert seen["finished"]["steps"] == recorded["finished"]["steps"]
        earlier = recorded["restored"]["episode returns"]
        np.testing.assert_allclose(seen["finished"]["episode returns"][: len(earlier)], earlier)
    original = stored(version, name)
    assert len(rows(copy, "metrics")) > len(rows(original, "metrics"))
    for table in ("metrics", "episodes", "evaluations"):
        earlier = rows(original, table)
        for old, new in zip(earlier, rows(copy, table)[: len(earlier)], strict=True):
            assert old.items() <= new.items()


@each_version
def test_a_decoders_run_asks_where_its_data_now_is(version, tmp_path, capsys):
    copy = shutil.copytree(stored(version, "decoder"), tmp_path / "run")
    assert command("sequence", "train", f"--run_dir={copy}", "--resume", "--updates=61") == 2
    error = capsys.readouterr().err
    assert "which is gone" in error and "--data" in error


@each_version
def test_seeds_keep_the_finished_run_and_start_the_missing_one(version, tmp_path):
    original = stored(version, "seeds")
    copy = shutil.copytree(original, tmp_path / "seeds")
    assert command("train", f"--run_dir={copy}", "--resume") == 0

    assert_as_recorded(observe_seed(copy / "seed-0"), observe_seed(original / "seed-0"), "finished")
    assert rows(copy / "seed-0", "metrics") == rows(original / "seed-0", "metrics")
    assert tfrl.load(copy / "seed-1").config == tfrl.load(original / "seed-0").config
    returns = {s: float(rows(copy / f"seed-{s}", "evaluations")[-1]["mean_return"]) for s in "01"}
    assert json.loads((copy / "summary.json").read_text())["returns"] == pytest.approx(returns)


def trials_of(folder):
    optuna = pytest.importorskip("optuna")
    backend = optuna.storages.journal.JournalFileBackend(str(folder / "study.journal"))
    return optuna.load_study(
        study_name="tfrl", storage=optuna.storages.JournalStorage(backend)
    ).trials


def best_flags(folder):
    lines = (folder / "best.flags").read_text().splitlines()
    return dict(line.partition("=")[::2] for line in lines if line.startswith("--"))


@each_version
def test_a_study_keeps_its_trials_and_its_best_flags_and_goes_on(version, tmp_path):
    copy = shutil.copytree(stored(version, "study"), tmp_path / "study")
    earlier, flags = trials_of(copy), best_flags(copy)
    assert command("tune", f"--study_dir={copy}", "--resume", "--trials=3") == 0

    *kept, new = trials = trials_of(copy)
    assert len(earlier) == 2 and kept == earlier
    assert new.state.name == "COMPLETE"
    assert SEARCHED_RATES[0] <= new.params["learning_rate"] <= SEARCHED_RATES[1]
    if new.value == max(trial.value for trial in trials):
        flags["--learning_rate"] = str(new.user_attrs["changes"]["learning_rate"])
    assert best_flags(copy) == flags


def test_a_seed_of_the_first_release_gets_that_releases_defaults_and_preset(tmp_path):
    flags = {"algo": "sac", "env": "Pendulum-v1", "gamma": "0.5"}
    plans = {}
    for preset in ("auto", "none"):
        record = migrate_sweep({"seeds": [0], "flags": flags | {"preset": preset}}, tmp_path)
        plans[preset] = record["plan"]["settings"]
        assert (
            not plans[preset]["normalize_observations"] and not plans[preset]["normalize_rewards"]
        )
        assert plans[preset]["gamma"] == 0.5
    assert (plans["none"]["train_every"], plans["none"]["learning_rate"]) == (1, 3e-4)
    assert plans["auto"]["learning_rate"] == 2e-3


@each_version
def test_a_log_of_episodes_reads_whole(version):
    log = tfrl.read_log(stored(version, "episodes.parquet"))
    # CartPole pays 1 a step, and these episodes fell before the time limit.
    assert log.num_episodes == log.terminated.sum() == 2
    assert log.reward.sum() == log.lengths.sum() > 10
