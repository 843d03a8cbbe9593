import ast
import re
import subprocess
import sys
from pathlib import Path

import nbclient
import nbformat
import numpy as np
import pytest
import tensorflow as tf

import tfrl
from examples import (
    auxiliary_head,
    curiosity,
    custom_algorithm,
    custom_model,
    inventory,
    recommender,
    water_tower,
)
from tests.release.surface import MODULES
from tests.training.logs import column
from tfrl.configs.registry import ALGORITHMS

# Importing the example registered it; other tests run over every registered algorithm.
AWR = ALGORITHMS.pop("awr")


def scores(capsys):
    return [int(score) for score in re.findall(r"(\d+) out of 500", capsys.readouterr().out)]


@pytest.fixture
def registered(monkeypatch):
    monkeypatch.setitem(ALGORITHMS, "awr", AWR)


def test_a_hand_written_model_learns_cartpole(capsys):
    custom_model.main()
    before, after = scores(capsys)
    assert before < 50
    assert after >= 200


def test_a_new_algorithm_learns_cartpole(capsys, registered):
    custom_algorithm.main()
    (after,) = scores(capsys)
    assert after >= 200


def test_a_new_algorithm_resumes_exactly_and_exports(registered, tmp_path):
    options = {"epochs": 2, "rollout_length": 8, "eval_episodes": 1, "progress": False}
    whole = tfrl.train("awr", "CartPole-v1", steps=256, **options).agent
    tfrl.train("awr", "CartPole-v1", steps=128, run_dir=tmp_path / "run", **options)
    tfrl.train(run_dir=tmp_path / "run", resume=True, steps=256, progress=False)
    resumed = tfrl.load(tmp_path / "run", which="last")
    np.testing.assert_equal(resumed.model.get_weights(), whole.model.get_weights())

    observation = np.float32([[0, 1, 0.1, -1]])
    served = tf.saved_model.load(str(tfrl.export(resumed, tmp_path / "export")))
    value = served.signatures["serving_default"](observation=observation)["value"]
    np.testing.assert_allclose(value, whole.model.action_value(observation)[1], atol=1e-5)


def test_the_recommender_goes_round_twice_over_http(capsys, tmp_path):
    recommender.main(tmp_path, short=True)
    printed = capsys.readouterr().out
    earned = dict(re.findall(r"Version (\d) earns ([\d.]+)", printed))
    assert list(earned) == ["1", "2", "3"]
    # A mean of 1,000 sessions has a standard error of 0.09.
    assert (np.diff(np.float64([*earned.values()])) > 0.4).all()
    assert "a good match: [2 " in printed


def test_the_inventory_follows_its_curriculum_and_keeps_the_best_service(capsys, tmp_path):
    run = inventory.main(tmp_path / "run", steps=6000)
    service = column(tmp_path / "run", "evaluations", "mean_service_level")
    assert (
        run.trainer.best_score == max(service) and "best policy serves" in capsys.readouterr().out
    )
    deviations = column(tmp_path / "run", "episodes", "deviation")
    assert deviations[0] == 50 < deviations[-1] and (tmp_path / "run" / "service.png").exists()


def test_pronunciation_reports_every_method():
    script = Path(__file__).parents[1] / "examples" / "g2p.py"
    done = subprocess.run([sys.executable, script, "--short"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    methods = re.findall(r"^(\S+) +validation PER", done.stdout, re.MULTILINE)
    assert methods == ["checkpoint", "likelihood", "self-critical", "actor-critic"]


def test_the_notebook_runs_in_a_kernel(tmp_path):
    notebook = nbformat.read(Path(__file__).parents[1] / "examples" / "quickstart.ipynb", 4)
    nbclient.execute(notebook, cwd=tmp_path)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    printed = "".join(output.get("text", "") for output in outputs)
    assert int(re.search(r"CartPole: (\d+)", printed)[1]) > 200
    assert "At 15 degrees the heater is on.\nAt 25 degrees the heater is off." in printed
    assert sum("image/png" in output.get("data", {}) for output in outputs) == 2


def test_auxiliary_heads_learn_what_only_info_shows(capsys):
    auxiliary_head.main(steps=16_000)
    estimate = float(re.search(r"outside: ([\d.]+) kW", capsys.readouterr().out)[1])
    assert estimate == pytest.approx(2.0, abs=0.2)


ROLLOUTS = {"rollout_length": 8, "num_envs": 2, "epochs": 1}
REPLAY = {"learning_starts": 16, "train_every": 16, "gradient_steps": 2, "batch_size": 8}
OWN_LOSSES = {"env": auxiliary_head.Room, "model": auxiliary_head.Forecaster}


@pytest.mark.parametrize(
    ("algorithm", "code", "settings"),
    [
        ("ppo", {"transforms": [curiosity.Curiosity]}, ROLLOUTS),
        ("dqn", {"transforms": [curiosity.Curiosity]}, REPLAY),
        ("ppo", OWN_LOSSES, ROLLOUTS | {"step_info": ["heat_loss"]}),
    ],
)
def test_the_seams_examples_resume_exactly_and_export(algorithm, code, settings, tmp_path):
    options = {"env": "MountainCar-v0", "progress": False, "eval_every": 0} | code
    first = options | settings | {"hidden": (8,), "schedule_steps": 96, "preset": "none"}
    whole = tfrl.train(algorithm, steps=96, **first).agent
    tfrl.train(algorithm, steps=48, run_dir=tmp_path / "run", **first)
    resumed = tfrl.train(run_dir=tmp_path / "run", resume=True, steps=96, **options).agent
    np.testing.assert_equal(resumed.state_dict(), whole.state_dict())

    loaded = tfrl.load(tmp_path / "run", model=code.get("model"))
    policy = tfrl.Policy.load(tfrl.export(loaded, tmp_path / "export"))
    observation = np.float32([[-0.5, 0.001]])
    expected = whole.model.action_value(observation, deterministic=True)
    for ours, theirs in zip(
        policy.action_value(observation, deterministic=True), expected, strict=True
    ):
        np.testing.assert_allclose(ours, theirs, atol=1e-4)


@pytest.mark.parametrize(
    "path", ["examples/curiosity.py", "examples/auxiliary_head.py", "tfrl/agents/iql.py"]
)
def test_the_seams_need_only_public_names(path):
    tree = ast.parse((Path(__file__).parents[1] / path).read_text())
    imports = [n for n in ast.walk(tree) if isinstance(n, ast.ImportFrom) and "tfrl" in n.module]
    assert imports
    for node in imports:
        for name in (alias.name for alias in node.names):
            assert name in tfrl.__all__ or name in MODULES[node.module]
    members = {node.attr for node in ast.walk(tree) if isinstance(node, ast.Attribute)}
    assert not [member for member in members if re.match("_[a-z]", member)]


def test_the_water_tower_starts_at_its_rules_level_and_ships_without_the_leak(tmp_path, capsys):
    water_tower.main(tmp_path / "run", "ppo", steps=6_000, episodes=2)
    printed = capsys.readouterr().out
    rule, learned = map(float, re.findall(r"pays ([\d.]+)", printed))
    assert learned < 1.1 * rule
    assert "'speed'" in printed
    assert "float_switch" in (tmp_path / "run" / "report.html").read_text(encoding="utf-8")
