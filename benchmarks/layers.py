"""Tries every class of `keras.layers` in a torso, and lists the exceptions for docs/support.md.

python -m benchmarks.layers [--seconds=240] [--layers=Dense,LSTM]

Each must step as under Keras's own training, train and resume with A2C, load into a freshly built
torso, and export. Layers share a torso, and are only tried apart where their group fails. Results
go into `layers.json` as they come, so the same command goes on where it stopped.
Delete that file to start anew.
"""

import argparse
import contextlib
import json
import logging
import shutil
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import gymnasium as gym
import keras
import numpy as np

import tfrl
from benchmarks.layer_cases import FEATURES, GROUPS, LEFT_OUT, classes, torso
from tfrl.serving import FORMATS

RESULTS = Path(__file__).with_name("layers.json")
SPACES = tfrl.Spaces(gym.spaces.Box(0, 1, (FEATURES,)), gym.spaces.Discrete(2))
OBSERVATIONS = np.random.default_rng(1).uniform(0, 1, (4, FEATURES)).astype(np.float32)
_A2C = {"num_envs": 2, "rollout_length": 2, "steps": 12, "learning_rate": 0.01}
_A2C |= {"shared_torso": True}
_RUN = {"checkpoint_every": 4, "eval_every": 0, "preset": "none", "progress": False}
_INTRODUCTION = """\
## Keras layers

`python -m benchmarks.layers` put {count} classes of `keras.layers` into [torsos](models.md).
Each took the steps that Keras's own training takes, trained and resumed bit for bit with A2C,
loaded into a freshly built torso, and was exported as a SavedModel, to LiteRT and to ONNX, with
these exceptions. A refusal names its cause.
"""
Results = dict[str, dict[str, str]]


class Noise(gym.Env):
    observation_space, action_space = SPACES.observation, SPACES.action

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        return self.step(0)[0], {}

    def step(self, action: int) -> Any:
        return self.np_random.random(FEATURES, np.float32), float(action), False, False, {}


class CopyMidway(tfrl.Callback):
    """Keeps the run's folder as a kill in the second update would leave it."""

    def __init__(self, folder: Path, copy: Path) -> None:
        self._folder, self._copy = folder, copy

    def on_update(self, trainer: tfrl.Trainer, metrics: dict[str, float]) -> None:
        if trainer.agent.updates == 2:
            shutil.copytree(self._folder, self._copy)


def steps_as_keras(names: Sequence[str]) -> None:
    """Two steps of behaviour cloning leave the weights and outputs that Keras's training does."""
    actions, theirs = np.int32([0, 1, 1, 0]), torso(names)
    settings = {"optimizer": keras.optimizers.SGD(0.1), "max_grad_norm": None}
    settings |= {"normalize_observations": False, "run_eagerly": True}
    ours = torso(names)
    agent = tfrl.BC(SPACES, torso=ours, **settings)
    agent.prepare(4)
    head = keras.layers.Dense(2)
    plain = keras.Model(theirs.input, head(theirs.output))
    head.set_weights(agent.model.logits.get_weights())
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    plain.compile(keras.optimizers.SGD(0.1), loss, run_eagerly=True)
    # Some layers draw at every call, and the two have been called a different number of times.
    for own, other in zip(ours.variables, theirs.variables, strict=True):
        if own.name == "seed_generator_state":
            other.assign(own)
    zeros, observation = np.zeros((1, 4), np.float32), OBSERVATIONS[None]
    batch = tfrl.Batch(
        observation=observation,
        action=actions[None],
        reward=zeros,
        next_observation=observation,
        terminated=zeros > 0,
        truncated=zeros > 0,
        valid=zeros == 0,
        log_prob=zeros,
    )
    for step in (
        lambda: agent.train_on_batch(batch),
        lambda: plain.train_on_batch(OBSERVATIONS, actions),
    ):
        keras.utils.set_random_seed(0)
        step(), step()
    _require_close(ours.get_weights(), theirs.get_weights())
    _require_close([agent.model(OBSERVATIONS)[0]], [plain(OBSERVATIONS, training=False)])


def trains_resumes_and_loads(names: Sequence[str]) -> None:
    """A resumed run ends with its twin's weights, and a fresh torso acts as the trained one."""

    def fresh() -> keras.Model:
        return torso(names, seed=1, adapt=False)

    tfrl.A2C(SPACES, torso=torso(names))  # It checks the copy that it makes for its critic.
    with tempfile.TemporaryDirectory() as folder:
        whole, killed = Path(folder, "whole"), Path(folder, "killed")
        given = {"torso": torso(names), "callbacks": [CopyMidway(whole, killed)]}
        model = tfrl.train("a2c", Noise, run_dir=whole, **given, **_A2C, **_RUN).agent.model
        resumed = tfrl.train(env=Noise, run_dir=killed, resume=True, torso=fresh(), progress=False)
        loaded = tfrl.load(whole, which="last", torso=fresh)
    for other in (resumed.agent.model, loaded.model):
        _require_close(other.get_weights(), model.get_weights(), tolerance=0)
        _require_close(other(OBSERVATIONS), model(OBSERVATIONS), tolerance=0)


def exports(format: str) -> Callable[[Sequence[str]], None]:
    def check(names: Sequence[str]) -> None:
        """`export` itself runs the file, and compares it with the model."""
        with tempfile.TemporaryDirectory() as folder:
            agent = tfrl.PPO(SPACES, torso=torso(names), shared_torso=True)
            tfrl.export(agent, folder, format=format)

    return check


STAGES = {"keras": steps_as_keras, "run": trains_resumes_and_loads}
STAGES |= {format: exports(format) for format in FORMATS}


def _require_close(ours: Any, theirs: Any, tolerance: float = 1e-5) -> None:
    for a, b in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(a, b, rtol=10 * tolerance, atol=tolerance)


def outcomes(stage: str, names: Sequence[str]) -> dict[str, str]:
    """For each layer "yes", "refused: ..." or "FAULT: ...". A group that fails is halved."""
    try:
        STAGES[stage](names)
        return dict.fromkeys(names, "yes")
    except Exception as error:
        if len(names) > 1:
            half = len(names) // 2
            return outcomes(stage, names[:half]) | outcomes(stage, names[half:])
        if isinstance(error, tfrl.UsageError):
            return {names[0]: f"refused: {error}"}
        traceback.print_exc(-4)
        return {names[0]: f"FAULT: {type(error).__name__}: {str(error).strip()[:200]}"}


def section() -> str:
    """For docs/support.md: what is refused at each stage, and the classes that were left out."""
    results: Results = json.loads(RESULTS.read_text())
    rows = [
        (f"Refused: `{stage}`", [name for name, own in results.items() if own[stage] != "yes"])
        for stage in STAGES
    ]
    for reason in dict.fromkeys(LEFT_OUT.values()):
        rows.append((f"Not tried: {reason}", [n for n, why in LEFT_OUT.items() if why == reason]))
    lines = [
        f"| {what} | {', '.join(f'`{n}`' for n in sorted(names))} |"
        for what, names in rows
        if names
    ]
    introduction = _INTRODUCTION.format(count=len(results))
    return "\n".join([introduction, "| | Layers |", "|---|---|", *lines, ""])


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--seconds", type=float, default=240, help="start nothing after this long")
    parser.add_argument("--layers", help="try these again, whatever is known of them")
    flags = parser.parse_args()
    logging.getLogger("tfrl").setLevel(logging.ERROR)
    if unknown := set(classes()) - set(LEFT_OUT).union(*GROUPS):
        sys.exit(f"layer_cases.py has no case for {', '.join(sorted(unknown))}.")
    results: Results = json.loads(RESULTS.read_text()) if RESULTS.exists() else {}
    for name in flags.layers.split(",") if flags.layers else ():
        results.pop(name, None)
    deadline = time.monotonic() + flags.seconds
    for stage in STAGES:
        # Every layer should pass these two, and much of their cost is the same for any torso.
        merged = 3 if stage in ("run", "saved_model") else 1
        for first in range(0, len(GROUPS), merged):
            group = [name for part in GROUPS[first : first + merged] for name in part]
            if not (due := [name for name in group if stage not in results.get(name, {})]):
                continue
            if time.monotonic() > deadline:
                sys.exit("Not finished. Run the same command again.")
            with contextlib.redirect_stdout(sys.stderr):
                found = outcomes(stage, due)
            for name, outcome in found.items():
                results.setdefault(name, {})[stage] = outcome
            print(
                stage, due[0], {n: o for n, o in found.items() if o != "yes"} or "yes", flush=True
            )
            lines = (f"{json.dumps(name)}: {json.dumps(own)}" for name, own in results.items())
            RESULTS.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    print(section())
    sys.exit("FAULT" in json.dumps(results))


if __name__ == "__main__":
    main()
