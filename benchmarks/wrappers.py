"""Tries each of Gymnasium's wrappers and vector wrappers, and prints what it finds.

python -m benchmarks.wrappers [--wrappers=TimeLimit,vector.ClipReward]

The wrapped instance, and the copy that evaluation gets, must give the observations, rewards, ends
and masks of a plain Gymnasium loop. A2C must then train on it, resume to the same weights as an
unbroken run, and load. Anything but that, a warning or a refusal is a fault. `RecordVideo` needs
moviepy, and `ArrayConversion` array-api-compat.
"""

import argparse
import logging
import logging.handlers
import os
import sys
import tempfile
import traceback
import warnings
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

import tfrl
from benchmarks.wrapper_cases import names, wrapped
from tfrl.envs.copies import faithful_copy
from tfrl.spaces.layout import leaves_of

_STEPS, _SEED = 20, 3
_RUN = {"hidden": (4,), "cnn": "none", "rollout_length": 5, "run_eagerly": True, "preset": "none"}
_RUN |= {"eval_episodes": 2, "eval_every": 10, "progress": False}

SUPPORT = """\
## Gymnasium's wrappers

`python -m benchmarks.wrappers` steps each class of `gymnasium.wrappers` and its `vector` module
beside a plain loop, masks included, and then trains, resumes bit for bit and loads. The exceptions,
in their single and vector forms:

| Wrapper | Result |
|---|---|
| `NormalizeObservation`, `NormalizeReward` | They train, with a warning: each copy has its own statistics. A policy that learned behind `NormalizeObservation` is not exported. Use `normalize_observations` and `normalize_rewards`. |
| `JaxToNumpy`, `JaxToTorch`, `NumpyToTorch` | Not tried: they need JAX or PyTorch. |
"""  # noqa: E501


def plain_steps(env: Any, actions: list[Any]) -> list[Any]:
    """What Gymnasium's own loop gives for `actions`, each a batch."""
    is_vector = isinstance(env, gym.vector.VectorEnv)
    env.reset(seed=_SEED)
    seen, ended = [], False
    for action in actions:
        *outcome, info = env.step(action if is_vector else action[0])
        if is_vector:
            # The step after an end only resets, and earns nothing whatever a wrapper makes of it.
            outcome[1], ended = np.where(ended, 0, outcome[1]), outcome[2] | outcome[3]
        rows = [one.get("action_mask") for one in info] if isinstance(info, list) else None
        mask = rows or info.get("action_mask", [])
        seen.append(_flat([*outcome, mask]))
        if not is_vector and (outcome[2] or outcome[3]):
            env.reset()
    return seen


def tfrl_steps(env: Any, actions: list[Any]) -> list[Any]:
    envs, seen = tfrl.make_env(env, seed=_SEED), []
    arrays = envs.arrays
    for action in actions:
        envs.step([action])
        ends = [arrays.terminated, arrays.truncated]
        seen.append(_flat([arrays.next_observation, arrays.reward, *ends, arrays.next_mask]))
    return seen


def check_steps(name: str) -> None:
    env = wrapped(name)
    is_vector = isinstance(env, gym.vector.VectorEnv)
    space = env.action_space if is_vector else gym.vector.utils.batch_space(env.action_space)
    space.seed(0)
    actions = [space.sample() for _ in range(_STEPS)]
    expected = plain_steps(wrapped(name), actions)
    for one in (faithful_copy(env), env):
        np.testing.assert_equal(tfrl_steps(one, actions), expected)


def resumes_exactly(name: str, folder: Path) -> bool:
    """Also checks that the stored policy is the trained one."""
    whole = tfrl.train("a2c", wrapped(name), steps=20, **_RUN)
    tfrl.train("a2c", wrapped(name), steps=10, run_dir=folder, **_RUN)
    resumed = tfrl.train(env=wrapped(name), steps=20, run_dir=folder, resume=True, progress=False)
    weights = resumed.agent.model.get_weights()
    loaded = tfrl.load(folder, which="last")
    np.testing.assert_equal(loaded.model.get_weights(), weights)
    scores = [tfrl.evaluate(one, wrapped(name), episodes=2) for one in (loaded, resumed.agent)]
    np.testing.assert_equal(scores[0].returns, scores[1].returns)
    return all(map(np.array_equal, whole.agent.model.get_weights(), weights))


def try_wrapper(name: str) -> str:
    """That it works, with any warnings, or why it was refused or not run. A fault raises."""
    try:
        wrapped(name).close()
    except (ImportError, gym.error.DependencyNotInstalled):
        return "not run: it needs a package that is not installed"
    heard = logging.handlers.BufferingHandler(1000)
    heard.setLevel(logging.WARNING)
    logging.getLogger("tfrl").addHandler(heard)
    try:
        with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
            warnings.simplefilter("ignore")
            check_steps(name)
            is_exact = resumes_exactly(name, Path(folder))
    except tfrl.UsageError as error:
        return f"refused: {error}"
    finally:
        logging.getLogger("tfrl").removeHandler(heard)
    messages = dict.fromkeys(record.getMessage() for record in heard.buffer)
    said = " ".join(message for message in messages if "run is longer" not in message)
    if not is_exact and "episodes restart" not in said:
        raise AssertionError("The resumed run differs from the unbroken one, without a word.")
    return f"works, with a warning: {said}" if said else "works"


def _flat(parts: list[Any]) -> np.ndarray:
    return np.concatenate([np.ravel(leaf) for leaf in leaves_of(parts)] or [[]]).astype(np.float32)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--wrappers", help="try only these")
    chosen, faults = parser.parse_args().wrappers, 0
    os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
    for name in chosen.split(",") if chosen else names():
        try:
            print(f"{name}: {try_wrapper(name)}", flush=True)
        except Exception:
            print(f"{name}: FAULT\n{traceback.format_exc(-3)}", flush=True)
            faults += 1
    sys.exit(faults > 0)


if __name__ == "__main__":
    main()
