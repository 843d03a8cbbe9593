"""The tasks of time_to_score.py, and who runs them with which settings. The peers import this too.

The settings of Stable-Baselines3 and SBX are RL Baselines3 Zoo's, from its folder `hyperparams`.
Its entries are for LunarLander-v2 and for MuJoCo's v3 and v4 tasks. RLtools keeps its defaults.
"""

from typing import Any, NamedTuple


class Task(NamedTuple):
    """A run gives up after `limit` seconds. `tfrl` and `zoo` have each algorithm's settings."""

    score: float
    eval_every: int
    limit: int
    tfrl: dict[str, dict[str, Any]]
    zoo: dict[str, dict[str, Any]]
    rltools: tuple[str, ...] = ()

    def contenders(self) -> list[tuple[str, str]]:
        """Each library with each of its algorithms. Of the two peers, only SBX has CrossQ."""
        own = {"tfrl": self.tfrl, "sb3": self.zoo.keys() - {"crossq"}, "sbx": self.zoo}
        own |= {"rltools": self.rltools}
        return [(library, name) for library, names in own.items() for name in sorted(names)]


EPISODES = 20
_MILLION = {"steps": 1_000_000}
_DQN = {"steps": 100_000, "learning_rate": 6.3e-4, "batch_size": 128, "buffer_size": 50_000}
_DQN |= {"learning_starts": 0, "target_update_interval": 250, "train_freq": 4, "gradient_steps": 4}
_DQN |= {"exploration_fraction": 0.12, "exploration_final_eps": 0.1}
_DQN |= {"policy_kwargs": {"net_arch": [256, 256]}}
_PPO_CARTPOLE = {"steps": 100_000, "n_envs": 8, "n_steps": 32, "batch_size": 256, "n_epochs": 20}
_PPO_CARTPOLE |= {"gamma": 0.98, "gae_lambda": 0.8}
_PPO_CARTPOLE |= {"learning_rate": lambda left: 1e-3 * left, "clip_range": lambda left: 0.2 * left}
_PPO_ACROBOT = _MILLION | {"normalize": True, "n_envs": 16, "n_steps": 256, "n_epochs": 4}
_PPO_ACROBOT |= {"gae_lambda": 0.94}
_PPO_LANDER = _MILLION | {"n_envs": 16, "n_steps": 1024, "n_epochs": 4, "ent_coef": 0.01}
_PPO_LANDER |= {"gamma": 0.999, "gae_lambda": 0.98}
_RELU = {"log_std_init": -2, "ortho_init": False, "activation_fn": "relu", "net_arch": [256, 256]}
_PPO_MUJOCO = _MILLION | {"normalize": True, "n_steps": 512, "policy_kwargs": _RELU}
_PPO_HOPPER = _PPO_MUJOCO | {"batch_size": 32, "n_epochs": 5, "gamma": 0.999, "gae_lambda": 0.99}
_PPO_HOPPER |= {"learning_rate": 9.80828e-05, "ent_coef": 0.00229519}
_PPO_HOPPER |= {"max_grad_norm": 0.7, "vf_coef": 0.835671}
_MUJOCO = {
    "sac": _MILLION | {"learning_starts": 10_000},
    "crossq": {"steps": 5_000_000, "learning_rate": 1e-3, "learning_starts": 5000}
    | {"policy_delay": 3, "policy_kwargs": {"net_arch": {"pi": [256, 256], "qf": [2048, 2048]}}},
}
# tfrl gets no setting but a length, and that only where its usual 100,000 steps may be too few.
_LONGER = {"steps": 200_000}

TASKS = {
    "Pendulum-v1": Task(
        -200, 500, 300, {"sac": {}}, {"sac": {"steps": 20_000, "learning_rate": 1e-3}}, ("sac",)
    ),
    "Acrobot-v1": Task(-100, 2500, 300, {"dqn": {}, "ppo": {}}, {"dqn": _DQN, "ppo": _PPO_ACROBOT}),
    "CartPole-v1": Task(500, 2500, 300, {"ppo": {}}, {"ppo": _PPO_CARTPOLE}),
    "LunarLander-v3": Task(
        200, 10_000, 200, {"dqn": _LONGER, "ppo": _MILLION}, {"dqn": _DQN, "ppo": _PPO_LANDER}
    ),
    "Hopper-v5": Task(
        2500, 10_000, 240, {"crossq": _LONGER, "ppo": _MILLION}, _MUJOCO | {"ppo": _PPO_HOPPER}
    ),
    "HalfCheetah-v5": Task(6000, 10_000, 400, {"crossq": _LONGER}, _MUJOCO),
}
