"""What a notebook needs: a cell that runs twice, pictures, and a quiet start."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest
from IPython.core.formatters import DisplayFormatter

import tfrl
from tests.envs.toys import SeededLength
from tfrl.runs.directory import RunDirectory

pytestmark = pytest.mark.usefixtures("in_an_empty_folder")
QUICK = {"hidden": (4,), "rollout_length": 8, "num_envs": 1, "steps": 8, "progress": False}


def train(**options):
    return tfrl.train("a2c", SeededLength, run_eagerly=True, eval_episodes=1, **QUICK | options)


def test_overwriting_keeps_every_old_run_and_plots_only_the_new(tmp_path):
    for seed in range(3):
        train(seed=seed, run_dir="runs/a", overwrite=True, init_from="runs/a" if seed else None)
    records = sorted(tmp_path.rglob("run.json"))
    seeds = {
        str(r.parent.relative_to(tmp_path)): json.loads(r.read_text())["seed"] for r in records
    }
    assert seeds == {"runs/.replaced/a-1": 0, "runs/.replaced/a-2": 1, "runs/a": 2}
    assert [row.path for row in tfrl.compare("runs").rows] == ["runs/a"]
    assert tfrl.load("runs/.replaced/a-1").seed == 0


def test_overwriting_moves_nothing_if_it_is_no_run_is_in_use_or_the_call_is_wrong(tmp_path):
    (tmp_path / "thesis").mkdir()
    (tmp_path / "thesis" / "draft.txt").touch()
    with pytest.raises(tfrl.UsageError, match="not empty"):
        train(run_dir="thesis", overwrite=True)
    train(run_dir="a")
    with RunDirectory("a"), pytest.raises(tfrl.UsageError, match="Another process"):
        train(run_dir="a", overwrite=True)
    with pytest.raises(tfrl.UsageError, match="Discrete"):
        tfrl.train("td3", "CartPole-v1", run_dir="a", overwrite=True)
    with pytest.raises(tfrl.UsageError, match="resume or overwrite"):
        train(run_dir="a", overwrite=True, resume=True)
    assert sorted(os.listdir()) == ["a", "thesis"]


@pytest.mark.parametrize("run_dir", [None, "a"])
def test_a_plot_shows_inline_and_holds_the_runs_returns(tmp_path, run_dir):
    run = train(run_dir=run_dir, steps=16, eval_every=8)
    figure = tfrl.plot(run, "curve.svg", smooth=1)
    training, evaluation = (line.get_xydata() for line in figure.axes[0].lines)
    np.testing.assert_array_equal(training.T, [run.episodes.steps, run.episodes.returns])
    np.testing.assert_array_equal(evaluation, run.trainer.evaluations)
    by_update = tfrl.plot(run, x="updates", smooth=1).axes[0].lines[0]
    np.testing.assert_allclose(by_update.get_xdata(), run.episodes.steps / 8)
    shown, _ = DisplayFormatter().format(figure)
    assert "image/png" in shown and (tmp_path / "curve.svg").exists()


def test_the_first_cell_prints_nothing_of_tensorflows():
    code = f"import tfrl; tfrl.train('a2c', 'CartPole-v1', preset='none', **{QUICK})"
    variables = {k: v for k, v in os.environ.items() if k != "TF_CPP_MIN_LOG_LEVEL"}
    done = subprocess.run(
        [sys.executable, "-c", code], env=variables, capture_output=True, text=True
    )
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


@pytest.mark.parametrize(
    ("env", "expected"), [("MinAtar/Breakout-v1", "1"), ("CartPole-v1", "None")]
)
def test_a_first_run_on_images_turns_onednn_on_before_tensorflow_is_imported(env, expected):
    # It ends at the import, and so sees the variable as TensorFlow would.
    code = f"""if True:
        import os, sys, tfrl
        class Refuser:
            def find_spec(self, name, *_):
                if name in ("tensorflow", "keras"):
                    print(os.environ.get("TF_ENABLE_ONEDNN_OPTS"), flush=True)
                    os._exit(0)
        sys.meta_path.insert(0, Refuser())
        tfrl.train("ppo", {env!r})
    """
    variables = {k: v for k, v in os.environ.items() if k != "TF_ENABLE_ONEDNN_OPTS"}
    printed = subprocess.check_output([sys.executable, "-c", code], env=variables, text=True)
    assert printed.splitlines()[-1] == expected
