"""Against MLflow's local store and the offline mode of Weights & Biases."""

import json
import os
import pickle
import random
import sys
import threading

import gymnasium
import pytest

import tfrl
from tests.training.logs import column, rows
from tfrl.runs.trackers import clients, tracking
from tfrl.sweeps import seeds

QUICK = {"hidden": (4,), "rollout_length": 16, "num_envs": 1, "log_every": 16, "preset": "none"}
QUICK |= {"eval_every": 32, "eval_episodes": 1, "progress": False}
ODD_NAMES = ["cost($)", "cost(%)", "/odom/speed", "odom/speed", "../up", "dir/", "x" * 300]
SECRET = {"env_kwargs": {"render_mode": None, "password": "hunter2"}}


def locked_cartpole(render_mode, password):
    return gymnasium.make("CartPole-v1", render_mode=render_mode).unwrapped


gymnasium.register("LockedCartPole-v0", locked_cartpole, max_episode_steps=20)


@pytest.fixture(autouse=True)
def local_only(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    for name in ("WANDB_DIR", "WANDB_DATA_DIR", "WANDB_CACHE_DIR", "WANDB_CONFIG_DIR"):
        monkeypatch.setenv(name, str(tmp_path))


@pytest.fixture
def mlflow(tmp_path, tmp_path_factory, monkeypatch):
    database = tmp_path_factory.getbasetemp() / "mlflow.db"
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{database}")
    import mlflow

    name = mlflow.create_experiment(tmp_path.name, str(tmp_path / "artifacts"))
    monkeypatch.setenv("MLFLOW_EXPERIMENT_ID", name)
    return mlflow, lambda: mlflow.MlflowClient().search_runs([name])


class OddName(tfrl.Callback):
    def on_update(self, trainer, metrics):
        metrics |= {name: float(number) for number, name in enumerate(ODD_NAMES)}


def test_mlflow_gets_the_whole_run_once_over_a_resume(tmp_path, mlflow):
    mlflow, tracked_runs = mlflow
    own = {"run_dir": "a", "callbacks": OddName()}
    tfrl.train("a2c", "CartPole-v1", steps=32, trackers=["mlflow"], **own, **QUICK)
    tfrl.train(resume=True, steps=64, learning_rate=1e-5, progress=False, **own)
    (run,), client = tracked_runs(), mlflow.MlflowClient()
    assert (run.info.status, run.info.run_name) == ("FINISHED", "a")
    assert (run.data.params["algorithm"], run.data.params["hidden"]) == ("a2c", "[4]")
    assert (run.data.params["steps"], run.data.tags["steps"]) == ("32", "64")
    odd = [run.data.metrics[clients._mlflow_name(f"train/{name}")] for name in ODD_NAMES]
    assert odd == list(range(len(ODD_NAMES)))
    for table, name, tag in [
        ("metrics", "value_loss", "train/value_loss"),
        ("evaluations", "mean_return", "evaluation/mean_return"),
    ]:
        sent = sorted((m.step, m.value) for m in client.get_metric_history(run.info.run_id, tag))
        written = column(tmp_path / "a", table, "step"), column(tmp_path / "a", table, name)
        assert len(sent) > 1 and sent == list(zip(*written, strict=True))
    (stored,) = (tmp_path / "artifacts").rglob("last.npz")
    assert stored.read_bytes() == (tmp_path / "a" / "last.npz").read_bytes()
    assert mlflow.active_run() is None


def test_the_users_own_mlflow_run_is_used_and_left_open(mlflow):
    mlflow, tracked_runs = mlflow
    with mlflow.start_run(run_name="mine"):
        tfrl.train("a2c", "CartPole-v1", steps=16, trackers=["mlflow"], **QUICK)
        (run,) = tracked_runs()
    assert (run.info.status, run.info.run_name) == ("RUNNING", "mine")
    assert run.data.metrics["train/updates"] == 1


def test_wandb_gets_the_rows_and_goes_on_under_the_same_id(tmp_path, monkeypatch):
    import wandb

    sent, log = [], wandb.Run.log
    monkeypatch.setattr(wandb.Run, "log", lambda run, row: (sent.append(row), log(run, row)))
    tfrl.train("a2c", "CartPole-v1", steps=32, trackers=["wandb"], run_dir="a", **QUICK)
    tfrl.train(resume=True, steps=64, run_dir="a", progress=False)
    wandb.teardown()
    run_id = (tmp_path / "a" / "wandb.id").read_text().strip()
    files = list(tmp_path.glob("wandb/offline-run-*/*.wandb"))
    assert {file.name for file in files} == {f"run-{run_id}.wandb"}
    written = b"".join(file.read_bytes() for file in files)
    assert all(word in written for word in (b"train/value_loss", b"CartPole-v1", b"last.npz"))
    losses = [row["train/value_loss"] for row in sent if "train/value_loss" in row]
    assert len(losses) == 4 and losses == column(tmp_path / "a", "metrics", "value_loss")


def test_any_names_become_distinct_names_that_mlflow_takes():
    from mlflow.utils.validation import _validate_metric

    rng = random.Random(0)
    names = {"".join(rng.choices("a./ $%é\n_", k=rng.choice([1, 2, 4, 300]))) for _ in range(2000)}
    sent = set(map(clients._mlflow_name, names))
    assert len(sent) == len(names) and clients._mlflow_name("train/q.1") == "train/q.1"
    for name in sent:
        _validate_metric(name, 1.0, 0, 0)


def test_no_tracker_gets_the_values_of_env_kwargs(tmp_path, mlflow, monkeypatch):
    import wandb

    _, tracked_runs = mlflow
    monkeypatch.setattr(sys, "argv", ["tfrl", f"--env_kwargs={SECRET['env_kwargs']}"])
    given = {"trackers": ["mlflow", "wandb"], "run_dir": "a", "run_eagerly": True}
    tfrl.train("a2c", "LockedCartPole-v0", steps=16, **given, **SECRET, **QUICK)
    wandb.teardown()
    (run,) = tracked_runs()
    assert run.data.params["algorithm"] == "a2c" and "hunter2" not in str(run.to_dictionary())
    # W&B's debug logs stay on this machine.
    files = [file for file in tmp_path.rglob("*") if file.is_file() and file.suffix != ".log"]
    assert [file for file in files if b"hunter2" in file.read_bytes()] == [tmp_path / "a/run.json"]
    (sent,) = (tmp_path / "artifacts").rglob("run.json")
    with pytest.raises(tfrl.UsageError, match="env_kwargs.*Hand them in again"):
        tfrl.train(run_dir=sent.parent, resume=True)


def test_each_trial_is_a_run_of_its_own_below_the_users(mlflow, monkeypatch):
    import wandb

    mlflow, tracked_runs = mlflow
    started, init = [], wandb.init
    given = {"trackers": ["mlflow", "wandb"], "space": {"gamma": [0.5]}, "run_eagerly": True}
    with mlflow.start_run(run_name="mine") as mine, init(project="ours", name="mine"):
        monkeypatch.setattr(wandb, "init", lambda **k: started.append(init(**k)) or started[-1])
        tfrl.tune("a2c", "CartPole-v1", steps=16, trials=2, study_dir="s", **given, **QUICK)
    wandb.teardown()
    runs = {run.info.run_name: run.data for run in tracked_runs()}
    assert not runs.pop("mine").params
    assert {name: data.params["gamma"] for name, data in runs.items()} == {
        "s/trial-0": "0.99",
        "s/trial-1": "0.5",
    }
    assert {data.tags["mlflow.parentRunId"] for data in runs.values()} == {mine.info.run_id}
    assert len({run.id for run in started}) == 2
    assert {(run.project, run.group) for run in started} == {("ours", "mine")}


def test_seeds_that_start_together_on_a_new_store_are_all_tracked(tmp_path, monkeypatch):
    import mlflow

    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path / 'new.db'}")
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "new")
    given = {"trackers": ["mlflow"], "run_eagerly": True, "run_dir": "many"}
    tfrl.train_seeds("a2c", "CartPole-v1", seeds=[0, 1], parallel=2, steps=16, **given, **QUICK)
    client = mlflow.MlflowClient()
    runs = client.search_runs([client.get_experiment_by_name("new").experiment_id])
    assert sorted(run.info.run_name for run in runs) == ["many/seed-0", "many/seed-1"]


def test_a_job_takes_the_senders_tracker_along_to_a_node_without_its_variables(mlflow, monkeypatch):
    mlflow, tracked_runs = mlflow

    def on_a_bare_node(jobs, *_):
        mlflow.end_run()
        for name in [name for name in os.environ if name.startswith("MLFLOW_")]:
            monkeypatch.delenv(name)
        monkeypatch.setenv(clients._MLFLOW_PARENT, "")
        pickle.loads(jobs[0].work)()
        yield 0, 0

    monkeypatch.setattr(seeds, "run_jobs", on_a_bare_node)
    given = {"trackers": ["mlflow"], "run_eagerly": True, "run_dir": "many"}
    with mlflow.start_run() as mine:
        tfrl.train_seeds("a2c", "CartPole-v1", seeds=[0], steps=16, **given, **QUICK)
    (run,) = (run for run in tracked_runs() if run.info.run_name == "many/seed-0")
    assert run.data.tags["mlflow.parentRunId"] == mine.info.run_id


@pytest.mark.parametrize("failing", ["start", "log", "finish", "hang"])
def test_a_failing_tracker_warns_once_and_training_finishes(monkeypatch, caplog, failing):
    released = threading.Event()

    class Broken:
        def __getattr__(self, name):
            def call(*_):
                if name == failing:
                    raise ConnectionError("no route")
                return released.wait() if failing == "hang" else "id"

            return call

    monkeypatch.setitem(clients.CLIENTS, "mlflow", Broken)
    monkeypatch.setattr(tracking, "PATIENCE_SECONDS", 0.1 if failing == "hang" else 60)
    run = tfrl.train("a2c", "CartPole-v1", steps=32, trackers=["mlflow"], **QUICK)
    released.set()
    (warning,) = [message for message in caplog.messages if "tracker" in message]
    assert run.agent.steps == 32 and ("no answer" if failing == "hang" else "no route") in warning


def test_an_unknown_tracker_is_refused():
    with pytest.raises(tfrl.UsageError, match="'neptune'.*on_log"):
        tfrl.train("a2c", "CartPole-v1", trackers=["neptune"])


def test_on_log_gets_each_row_of_the_files_with_or_without_a_directory(tmp_path):
    def logged(**options):
        tables = {"metrics": [], "evaluations": [], "episodes": []}
        listener = tfrl.Callback()
        listener.on_log = lambda trainer, table, row: tables[table].append(row)
        tfrl.train("a2c", "CartPole-v1", steps=64, callbacks=listener, **QUICK, **options)
        return tables

    stored, unstored = logged(run_dir="a"), logged()
    for table, seen in stored.items():
        written = [
            {k: json.loads(v) for k, v in r.items() if v} for r in rows(tmp_path / "a", table)
        ]
        assert seen and seen == written
        assert [row["step"] for row in unstored[table]] == [row["step"] for row in seen]
