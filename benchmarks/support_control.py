"""The features for real control, all that an algorithm has at once, so that every pair meets."""

import functools
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium as gym
import keras
import numpy as np

import tfrl
from tfrl.configs.registry import ALGORITHMS

_DIAL = gym.spaces.Box(10.0, 20.0, (1,))
# The first that an algorithm takes is used.
_ACTIONS = [
    gym.spaces.Dict(on=gym.spaces.Discrete(2), speed=_DIAL),
    gym.spaces.MultiDiscrete([3, 2]),
    gym.spaces.Discrete(3),
    _DIAL,
]
_STEPS = 64
_SMALL = {"hidden": (4,), "recurrent_size": 3, "num_envs": 2, "rollout_length": 8, "epochs": 1}
_SMALL |= {"batch_size": 4, "sequence_length": 2, "burn_in": 1, "buffer_size": 64}
_SMALL |= {"learning_starts": 8, "train_every": 16, "gradient_steps": 1, "critic_epochs": 1}
_SMALL |= {"discriminator_updates": 1, "generator_updates": 1, "discriminator_batch_size": 4}
_SMALL |= {"cg_steps": 2, "replay_ratio": 1, "hold_steps": 16, "release_steps": 32}


class Tank(gym.Env[Any, Any]):
    """Five steps of a random `level` and `leak`, with a cost in `info["wear"]`."""

    observation_space = gym.spaces.Dict(
        leak=gym.spaces.Box(0, 9, (1,)), level=gym.spaces.Box(0, 9, (2,))
    )

    def __init__(self, action_space: gym.Space[Any]) -> None:
        self.action_space = action_space

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.time = 0
        return self._observe(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if not self.action_space.contains(action):
            raise AssertionError(f"{action} is outside {self.action_space}.")
        self.time += 1
        effort = float(gym.spaces.flatten(self.action_space, action)[-1])
        return self._observe(), effort * self.time, False, self.time == 5, {"wear": effort}

    def _observe(self) -> dict[str, np.ndarray]:
        values = self.np_random.uniform(0, 9, 3).astype(np.float32)
        return {"leak": values[:1], "level": values[1:]}


def torso() -> keras.Layer:
    inputs = {
        key: keras.Input(space.shape, name=key) for key, space in Tank.observation_space.items()
    }
    joined = keras.layers.concatenate(list(inputs.values()))
    return keras.Model(inputs, keras.layers.Dense(4, "tanh")(joined))


class Rule:
    """Picks one of two fixed actions by the leak, which a student may not see."""

    def __init__(self, space: gym.Space[Any]) -> None:
        space.seed(0)
        self._actions = space.sample(), space.sample()

    def __call__(self, observation: Any) -> Any:
        return self._actions[int(observation["leak"][0] > 4)]


class Interruption(tfrl.Callback):
    """Copies the run as a kill would leave it, just after its middle checkpoint."""

    def __init__(self, folder: Path, copy: Path) -> None:
        self._folder, self._copy = folder, copy

    def on_update(self, trainer: tfrl.Trainer, metrics: dict[str, float]) -> None:
        if trainer.agent.steps > _STEPS // 2 and not self._copy.exists():
            shutil.copytree(self._folder, self._copy)


def features_of(algorithm: str) -> tuple[gym.Space[Any], dict[str, Any], dict[str, str | None]]:
    """The richest action space that it takes, the settings that it takes, and each refusal."""
    config, kind = ALGORITHMS[algorithm].config, ALGORITHMS[algorithm].agent_class()

    def refusal(action: gym.Space[Any], **given: Any) -> str | None:
        if not given.keys() <= config.fields().keys():
            return "It has no such setting."
        try:
            agent = kind(tfrl.Spaces(Tank.observation_space, action), teacher=Rule(action), **given)
            if agent.limits:
                agent.prepare(1)
        except tfrl.UsageError as error:
            return str(error)
        return None

    action = next(space for space in _ACTIONS if not refusal(space))
    wanted = {"cost_limits": {"wear": 2.0}, "critic_only": ["leak"], "recurrent": "gru"}
    refusals = {name: refusal(action, **{name: value}) for name, value in wanted.items()}
    settings = {name: value for name, value in wanted.items() if not refusals[name]}
    refusals |= {"teacher": None, "mixed actions": refusal(_ACTIONS[1])}
    return action, settings | {"teacher": Rule(action)}, refusals


def run_together(algorithm: str, folder: Path, **given: Any) -> dict[str, str | None]:
    """Trains, resumes, evaluates and exports with all its features. Returns each one's refusal."""
    action, features, refusals = features_of(algorithm)
    env, fields = functools.partial(Tank, action), ALGORITHMS[algorithm].config.fields()
    code = {"teacher": features["teacher"], "torso": given.pop("torso", None)}
    if algorithm == "gail":
        tfrl.evaluate(code["teacher"], env, episodes=4, log=folder / "demos.parquet")
        code["demos"] = folder / "demos.parquet"
    given |= {name: value for name, value in _SMALL.items() if name in fields} | features | code
    given |= {"steps": _STEPS, "checkpoint_every": _STEPS // 2, "eval_every": _STEPS // 2}
    stop = Interruption(folder / "whole", folder / "killed")
    run: Callable[..., Any] = functools.partial(tfrl.train, env=env, progress=False)
    whole = run(algorithm, run_dir=folder / "whole", eval_episodes=2, callbacks=[stop], **given)
    resumed = run(run_dir=folder / "killed", resume=True, **code)
    np.testing.assert_equal(resumed.agent.state_dict()["parts"], whole.agent.state_dict()["parts"])

    loaded = tfrl.load(folder / "killed", which="last", torso=code["torso"])
    policy = tfrl.Policy.load(tfrl.export(loaded, folder / "export"))
    live, shipped = (tfrl.evaluate(x, env, episodes=2, seed=1) for x in (whole.agent, policy))
    np.testing.assert_allclose(shipped.returns, live.returns, rtol=1e-4)
    if "critic_only" in features and policy.step({"level": [1.0, 2.0]}).value is not None:
        raise AssertionError("The export gives a value without the critic's key.")
    return refusals
