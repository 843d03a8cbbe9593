"""Games through the commands, and the example."""

import json
import shlex
from pathlib import Path

import matplotlib.image
import pytest
from PIL import Image

import tfrl
from examples import connect_four
from tests.cli.commands import assert_short_error, call
from tfrl.cli import evaluate, export, plot, record, train

GAME = "--env=mpe2.simple_speaker_listener.simple_speaker_listener:parallel_env"
POLICIES = ["speaker_0", "listener_0"]


@pytest.mark.usefixtures("in_an_empty_folder")
def test_agents_that_differ_are_trained_scored_filmed_plotted_and_exported(capfd):
    settings = "--algo=a2c --steps=10 --num_envs=1 --hidden=4 --run_eagerly --eval_episodes=1"
    limit = '--env_kwargs={"max_cycles": 3}'
    status, out, _ = call(train, capfd, GAME, limit, "--run_dir=run", *settings.split())
    assert status == 0
    header = Path("run/episodes.csv").read_text().partition("\n")[0].split(",")
    assert header[-2:] == [f"return_{name}" for name in POLICIES]

    lines = map(shlex.split, out.partition("Next:\n")[2].splitlines())
    suggested = {command: arguments for _, command, *arguments in lines}
    scores = json.loads(call(evaluate, capfd, "run", GAME, "--episodes=2", "--json")[1])
    # Both are paid the same.
    assert scores["mean_return_speaker_0"] == pytest.approx(scores["mean_return"])
    assert call(record, capfd, *suggested["record"], "--width=32")[0] == 0
    assert Image.open("run/policy.gif").n_frames > 1
    assert call(plot, capfd, "run", "--out=a.png", "--metrics=return_listener_0")[0] == 0
    assert matplotlib.image.imread("a.png").ndim == 3
    panels = [panel.get_ylabel() for panel in tfrl.plot("run").axes]
    assert panels == ["episode return", *(f"episode return_{name}" for name in POLICIES)]

    assert call(export, capfd, *suggested["export"], "--format=litert")[0] == 0
    sizes = [tfrl.Policy.load(f"export/run/{name}").spaces.observation.shape for name in POLICIES]
    assert sizes == [(3,), (11,)]

    one = "run", GAME, "--episodes=1", "--policy=listener_0"
    assert_short_error(call(evaluate, capfd, *one), "cannot play speaker_0")
    assert "0 wins, 1 draws and 0 losses" in call(evaluate, capfd, *one, "--opponent=random")[1]
    assert_short_error(call(export, capfd, "run", "--out=x", "--policy=b"), "speaker_0, listener_0")
    assert_short_error(call(evaluate, capfd, "run"), "imports nothing")


def test_a_person_plays_connect_four_in_the_example(monkeypatch, capsys):
    typed = iter(["x", "9", *"1234567" * 21])
    monkeypatch.setattr("builtins.input", lambda prompt: next(typed))
    connect_four.main(steps=8, num_envs=2, rollout_length=4, eval_every=0, run_eagerly=True)
    printed = capsys.readouterr().out
    assert "X" in printed and "O" in printed
    assert printed.splitlines()[-1] in connect_four.VERDICTS.values()
