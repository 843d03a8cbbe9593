"""Stable-Baselines3, sb3-contrib and SBX on a speed case. Runs in the peers' environment."""

from typing import Any

import gymnasium as gym
import numpy as np
import stable_baselines3 as sb3
import torch
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.noise import NormalActionNoise
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import VecNormalize

from benchmarks.environments import make_env
from benchmarks.speed_cases import Case
from benchmarks.speed_worker import CORES, confine_threads

RENAMED = {
    "rollout_length": "n_steps",
    "epochs": "n_epochs",
    "minibatch_size": "batch_size",
    "critic_epochs": "n_critic_updates",
    "critic_batch_size": "batch_size",
    "cg_steps": "cg_max_steps",
    "n_step": "n_steps",
    "train_every": "train_freq",
    "target_update_every": "target_update_interval",
    "epsilon": "exploration_initial_eps",
    "final_epsilon": "exploration_final_eps",
}
_TFRL_ONLY = ("double", "dueling", "layer_norm", "categorical", "weight_norm")


class DenseFeatures(BaseFeaturesExtractor):
    """A layer before the LSTM, where tfrl has its dense layers."""

    def __init__(self, space: gym.spaces.Box, units: int, activation: type) -> None:
        super().__init__(space, units)
        self.layer = torch.nn.Sequential(torch.nn.Linear(space.shape[0], units), activation())

    def forward(self, observation: torch.Tensor) -> torch.Tensor:
        return self.layer(observation)


class StableBaselines:
    """Episodes go through `Monitor`, and nothing is written: less logging than tfrl's side does."""

    thread_counts = tuple({1, len(CORES)})

    @staticmethod
    def load(case: Case) -> str:
        return f"{sb3.__version__}, PyTorch {torch.__version__}"

    def __init__(self, case: Case) -> None:
        settings = dict(case.settings)
        env = make_vec_env(lambda: make_env(case.env), settings.pop("num_envs"), seed=0)
        normalize = [settings.pop(f"normalize_{x}", False) for x in ("observations", "rewards")]
        if any(normalize):
            env = VecNormalize(env, norm_obs=normalize[0], norm_reward=normalize[1])
        if extras := [name for name in _TFRL_ONLY if settings.pop(name, False)]:
            raise ValueError(f"The peers have no {extras[0]}.")
        # Stable-Baselines3 always takes the Huber loss, and SBX the squared error.
        settings.pop("loss", None)
        settings.pop("precision", None)
        if std := settings.pop("noise_std", None):
            zeros = np.zeros(env.action_space.shape)
            settings["action_noise"] = NormalActionNoise(zeros, zeros + std)
        hidden, activation = settings.pop("hidden"), self.activation(settings.pop("activation"))
        policy, network = "MlpPolicy", {"net_arch": hidden, "activation_fn": activation}
        algorithm = case.algorithm.upper()
        if case.env.startswith("ALE/"):
            (units,) = hidden
            policy = "CnnPolicy"
            network = {"net_arch": [], "features_extractor_kwargs": {"features_dim": units}}
        elif case.algorithm == "crossq":
            algorithm, network["batch_norm_actor"] = "CrossQ", False
            if settings.pop("pessimism") != 1:
                raise ValueError("The peer always takes the lowest critic.")
        elif settings.pop("recurrent", None):
            (units,) = hidden
            algorithm, policy = "RecurrentPPO", "MlpLstmPolicy"
            network = {
                "net_arch": [],
                "lstm_hidden_size": settings.pop("recurrent_size"),
                "share_features_extractor": False,
                "features_extractor_class": DenseFeatures,
                "features_extractor_kwargs": {"units": units, "activation": activation},
            }
        settings = {RENAMED.get(name, name): value for name, value in settings.items()}
        self.model = self.algorithm(algorithm)(
            policy, env, policy_kwargs=network, seed=0, device="cpu", **settings
        )
        self.model.set_logger(Logger(None, []))

    def algorithm(self, name: str) -> Any:
        if hasattr(sb3, name):
            return getattr(sb3, name)
        import sb3_contrib

        return getattr(sb3_contrib, name)

    def activation(self, name: str) -> Any:
        return {"tanh": torch.nn.Tanh, "relu": torch.nn.ReLU}[name]

    def train(self, steps: int) -> int:
        before = self.model.num_timesteps
        self.model.learn(steps, reset_num_timesteps=False)
        return self.model.num_timesteps - before

    def weights(self) -> int:
        named = self.model.policy.named_parameters()
        return sum(weight.numel() for name, weight in named if "target" not in name)

    def use_threads(self, count: int) -> None:
        torch.set_num_threads(count)

    def close(self) -> None:
        self.model.env.close()


class Sbx(StableBaselines):
    @staticmethod
    def load(case: Case) -> str:
        import jax
        import sbx

        # SBX keeps only its buffers in PyTorch, whose idle threads would spin against XLA's.
        torch.set_num_threads(1)
        return f"{sbx.__version__}, JAX {jax.__version__}"

    def algorithm(self, name: str) -> Any:
        import sbx

        return getattr(sbx, name)

    def activation(self, name: str) -> Any:
        import flax.linen

        return getattr(flax.linen, name)

    def weights(self) -> int:
        import jax

        names = ("actor_state", "vf_state", "qf_state")
        states = [getattr(self.model.policy, name, None) for name in names]
        return sum(x.size for state in states if state for x in jax.tree.leaves(state.params))

    def use_threads(self, count: int) -> None:
        confine_threads(count)
