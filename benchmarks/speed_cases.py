"""The work of each speed case, in tfrl's settings. speed_peers.py translates them."""

import dataclasses
from typing import Any

from benchmarks.environments import HIDDEN_VELOCITIES


@dataclasses.dataclass(frozen=True)
class Case:
    """With `steps`, tfrl's slices add up to that."""

    algorithm: str
    env: str
    peers: tuple[str, ...]
    settings: dict[str, Any]
    steps: int | None = None

    @property
    def in_graph(self) -> bool:
        return self.peers == _REJAX

    @property
    def batch_steps(self) -> int:
        """Environment steps from one update to the next."""
        settings = self.settings
        return settings.get("train_every") or settings["num_envs"] * settings["rollout_length"]


_BOTH, _SB3, _REJAX = ("sb3", "sbx"), ("sb3",), ("rejax",)
_RLTOOLS = ("rltools",)
_SMALL = {"hidden": [64, 64], "activation": "tanh"}
_ATARI = {"hidden": [512], "activation": "relu"}
_REPLAY = {
    "num_envs": 1,
    "hidden": [256, 256],
    "activation": "relu",
    "buffer_size": 100_000,
    "learning_starts": 256,
    "n_step": 1,
}
# A fixed epsilon makes every slice act through the network as often.
_DQN = _REPLAY | {"loss": "huber", "epsilon": 0.04, "final_epsilon": 0.04}
_DQN |= dict.fromkeys(("double", "dueling", "layer_norm"), False)  # The peers have none of these.
_CONTROL = _REPLAY | {"batch_size": 256, "train_every": 1, "gradient_steps": 1}
_CONTROL_SMALL = _CONTROL | {"hidden": [64, 64], "batch_size": 100}


def _ppo(num_envs: int, rollout_length: int, epochs: int, minibatch_size: int) -> dict[str, Any]:
    sizes = {"num_envs": num_envs, "rollout_length": rollout_length}
    sizes |= {"epochs": epochs, "minibatch_size": minibatch_size}
    return _SMALL | sizes | {"normalize_rewards": False}


def _dqn(batch_size: int, train_every: int, gradient_steps: int, target: int) -> dict[str, Any]:
    bursts = {"train_every": train_every, "gradient_steps": gradient_steps}
    return _DQN | bursts | {"batch_size": batch_size, "target_update_every": target}


def _bursts(size: int) -> dict[str, int]:
    return {"train_every": size, "gradient_steps": size}


_TD3 = _CONTROL | {"noise_std": 0.1}
_CROSSQ = _CONTROL | _bursts(30) | {"pessimism": 1.0, "categorical": False, "weight_norm": False}
# The peers have no such setting, and stay in float32.
_BFLOAT16 = {"precision": "bfloat16"}
_A2C = _SMALL | {"num_envs": 8, "rollout_length": 5}
_TRPO = _SMALL | {"num_envs": 2, "rollout_length": 1024, "critic_epochs": 15}
_TRPO |= {"critic_batch_size": 128, "cg_steps": 15}
_LSTM = _ppo(8, 32, 20, 256) | {"recurrent": "lstm", "recurrent_size": 64, "hidden": [64]}
_LSTM |= {"activation": "relu", "gamma": 0.98, "gae_lambda": 0.8, "learning_rate": 1e-3}
_LSTM |= {"normalize_observations": True, "normalize_rewards": True}

CASES = {
    "ppo-default": Case("ppo", "CartPole-v1", _BOTH, _ppo(1, 2048, 10, 64)),
    "ppo-small": Case("ppo", "CartPole-v1", _BOTH, _ppo(4, 128, 4, 128)),
    "ppo-zoo": Case("ppo", "CartPole-v1", _BOTH, _ppo(8, 32, 20, 256)),
    "ppo-mujoco": Case("ppo", "HalfCheetah-v5", _BOTH, _ppo(1, 2048, 10, 64)),
    "ppo-pendulum": Case(
        "ppo", "Pendulum-v1", _RLTOOLS, _ppo(4, 1024, 2, 256) | {"activation": "relu"}
    ),
    "ppo-lstm": Case("ppo", HIDDEN_VELOCITIES, _SB3, _LSTM),
    "a2c": Case("a2c", "CartPole-v1", _SB3, _A2C),
    "trpo": Case("trpo", "Pendulum-v1", _SB3, _TRPO),
    "dqn": Case("dqn", "CartPole-v1", _BOTH, _dqn(64, 256, 128, 256)),
    "td3": Case("td3", "Pendulum-v1", _BOTH, _TD3),
    "td3-bfloat16": Case("td3", "Pendulum-v1", _BOTH, _TD3 | _BFLOAT16),
    "sac": Case("sac", "Pendulum-v1", _BOTH, _CONTROL),
    "sac-bfloat16": Case("sac", "Pendulum-v1", _BOTH, _CONTROL | _BFLOAT16),
    "sac-small": Case("sac", "Pendulum-v1", _RLTOOLS, _CONTROL_SMALL),
    "sac-small-burst": Case("sac", "Pendulum-v1", _RLTOOLS, _CONTROL_SMALL | _bursts(32)),
    "crossq": Case("crossq", "Walker2d-v5", ("sbx",), _CROSSQ),
    "pong-dqn": Case(
        "dqn",
        "ALE/Pong-v5",
        _SB3,
        _dqn(32, 4, 1, 1000) | _ATARI | {"buffer_size": 20_000},
        20_000,
    ),
    "pong-ppo": Case("ppo", "ALE/Pong-v5", _SB3, _ppo(8, 128, 4, 256) | _ATARI, 20_000),
    "graph-ppo-default": Case("ppo", "CartPole-v1", _REJAX, _ppo(1, 2048, 10, 64)),
    "graph-ppo-small": Case("ppo", "CartPole-v1", _REJAX, _ppo(4, 128, 4, 128)),
    "graph-ppo-wide": Case("ppo", "CartPole-v1", _REJAX, _ppo(256, 32, 4, 1024)),
}
