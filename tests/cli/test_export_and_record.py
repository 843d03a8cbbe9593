"""From a trained run to an export that plays without tfrl, and to a video."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image, ImageSequence

import tfrl
from tests.cli.commands import call
from tfrl.cli import export, record

PLAYER = Path(__file__).parents[2] / "examples" / "serve_export.py"
WITHOUT_TFRL = (
    "import runpy, sys; sys.modules['tfrl'] = None; del sys.argv[0];"
    "runpy.run_path(sys.argv[0], run_name='__main__')"
)


@pytest.fixture(scope="module")
def run_dir(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cartpole") / "run"
    stop = tfrl.StopAtReturn(500)
    tfrl.train("ppo", "CartPole-v1", seed=1, run_dir=folder, callbacks=[stop], progress=False)
    return folder


def test_a_trained_export_plays_cartpole_to_500_without_tfrl(run_dir, tmp_path, capfd):
    status, out, _ = call(export, capfd, run_dir, f"--out={tmp_path}", "--which=last", "--json")
    path = json.loads(out)["path"]
    assert (status, path) == (0, str(tmp_path / "1"))
    command = [sys.executable, "-c", WITHOUT_TFRL, PLAYER, path, "CartPole-v1", "--episodes=3"]
    assert subprocess.check_output(command, text=True) == "return 500\n" * 3


def test_record_shows_each_step_of_each_episode(run_dir, capfd):
    status, out, _ = call(record, capfd, run_dir, "--episodes=2", "--max_steps=12", "--width=300")
    assert status == 0 and out.count("Return 12.00 in 12 steps (--max_steps).") == 2
    with Image.open(run_dir / "policy.gif") as gif:
        assert gif.size == (300, 200)
        assert sum(frame.info["duration"] for frame in ImageSequence.Iterator(gif)) == 2 * 13 * 20


@pytest.mark.parametrize(
    ("command", "flags", "message"),
    [
        (export, [], "--out=FOLDER"),
        (export, ["--out=a", "--format=tflite"], "saved_model|litert|onnx"),
        (record, ["--out=a.avi"], "must end in .gif or .mp4"),
        (record, ["--out=a.gif", "--env=Acrobot-v1"], "observation space"),
    ],
)
def test_a_mistake_is_one_line(run_dir, tmp_path, monkeypatch, capfd, command, flags, message):
    monkeypatch.chdir(tmp_path)
    status, _, err = call(command, capfd, run_dir, *flags)
    (line,) = err.splitlines()
    assert status == 2 and message in line
    assert not list(tmp_path.iterdir())
