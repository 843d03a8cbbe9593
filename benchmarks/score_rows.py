"""What the score benchmark trains, and the returns that it has to reach."""

import dataclasses
from typing import Any

from benchmarks.environments import HIDDEN_VELOCITIES

MUJOCO = ("Hopper-v5", "Walker2d-v5", "HalfCheetah-v5")


@dataclasses.dataclass(frozen=True)
class Row:
    """`target` is for the median seed's best checkpoint; a row without one is a control."""

    algorithm: str
    env: str
    steps: int
    target: float | None
    variant: str = ""
    settings: dict[str, Any] = dataclasses.field(default_factory=dict)
    seeds: tuple[int, ...] = (0, 1, 2)
    plays_export: bool = False

    @property
    def name(self) -> str:
        return f"{self.algorithm}{self.variant and '-'}{self.variant}/{self.env}"

    @property
    def periodic_episodes(self) -> int:
        return 5 if self.env in MUJOCO else 10

    @property
    def final_episodes(self) -> int:
        return 20 if self.env in MUJOCO else 100


_FIVE_SEEDS = (100, 101, 102, 103, 104)
_BFLOAT16 = {"precision": "bfloat16"}
_LSTM = {"recurrent": "lstm"}
_NO_PRESET = {"preset": "none"}
# A greedy policy on Acrobot now and then takes long, which ten episodes often fail to show.
_MORE_EPISODES = {"eval_episodes": 40}

ROWS = [
    Row("a2c", "CartPole-v1", 500_000, 500),
    Row("a2c", "Acrobot-v1", 500_000, -88),
    Row("a2c", "Pendulum-v1", 1_000_000, -190),
    Row("ppo", "CartPole-v1", 100_000, 500),
    Row("ppo", "Acrobot-v1", 1_000_000, -80),
    Row("ppo", "MountainCar-v0", 1_000_000, -112),
    Row("ppo", "LunarLander-v3", 1_000_000, 245),
    Row("ppo", "Pendulum-v1", 200_000, -175),
    Row("ppo", "Hopper-v5", 1_000_000, 2600, seeds=_FIVE_SEEDS),
    Row("ppo", "Walker2d-v5", 1_000_000, 3500, seeds=_FIVE_SEEDS),
    Row("ppo", "HalfCheetah-v5", 1_000_000, 5000, seeds=_FIVE_SEEDS),
    Row("ppo", "Taxi-v4", 100_000, 7),
    Row("ppo", "MinAtar/Breakout-v1", 300_000, 6),
    Row("ppo", HIDDEN_VELOCITIES, 200_000, 475, "lstm", _LSTM, (0, 1, 2, 3, 4), plays_export=True),
    Row("ppo", HIDDEN_VELOCITIES, 200_000, None, "feedforward"),
    Row("trpo", "CartPole-v1", 100_000, 500),
    Row("trpo", "Pendulum-v1", 200_000, -180),
    Row("trpo", "Hopper-v5", 1_000_000, 3000),
    Row("acer", "CartPole-v1", 500_000, 500),
    Row("acer", "Acrobot-v1", 500_000, -90),
    Row("acer", "LunarLander-v3", 1_000_000, 185),
    Row("impala", "CartPole-v1", 1_000_000, 475, settings={"num_workers": 2}),
    Row("impala", "Acrobot-v1", 1_000_000, -95, settings={"num_workers": 2}),
    Row("nstep_q", "CartPole-v1", 500_000, 475),
    Row("nstep_q", "Acrobot-v1", 500_000, -95, settings=_MORE_EPISODES),
    Row("dqn", "CartPole-v1", 50_000, 500),
    Row("dqn", "Acrobot-v1", 100_000, -80, settings=_MORE_EPISODES),
    Row("dqn", "MountainCar-v0", 120_000, -105),
    Row("dqn", "LunarLander-v3", 100_000, 160),
    Row("dqn", "Taxi-v4", 100_000, 7),
    Row("dqn", "MinAtar/Breakout-v1", 200_000, 6),
    # On one core of an AMD EPYC, each of these takes about five minutes or less.
    Row("pqn", "MinAtar/Breakout-v1", 9_000_000, 12),
    Row("pqn", "MinAtar/SpaceInvaders-v1", 3_000_000, None),
    Row("dqn", "MinAtar/Breakout-v1", 700_000, None, "longer"),
    Row("dqn", "MinAtar/SpaceInvaders-v1", 700_000, None),
    Row("ddpg", "Pendulum-v1", 20_000, -160),
    Row("td3", "Pendulum-v1", 20_000, -160),
    Row("td3", "MountainCarContinuous-v0", 100_000, 90),
    Row("sac", "Pendulum-v1", 20_000, -160),
    Row("sac", "HalfCheetah-v5", 150_000, 4000, seeds=(0,)),
    Row("sac", "Pendulum-v1", 20_000, -160, "bfloat16", _BFLOAT16),
    Row("sac", "HalfCheetah-v5", 60_000, 4000, "bfloat16", _BFLOAT16, seeds=(0,)),
    Row("sac", "CartPole-v1", 100_000, 475),
    Row("sac", "LunarLander-v3", 300_000, 200, seeds=(0, 1, 2, 3, 4)),
    Row("ppo", "CartPole-v1", 200_000, 475, "defaults", _NO_PRESET),
    Row("ppo", "LunarLander-v3", 1_000_000, 200, "defaults", _NO_PRESET),
]

# Score and steps of RL Baselines3 Zoo's one run, from its benchmark.md at commit 0088472. It used
# LunarLander-v2 and MuJoCo's v3 tasks.
ZOO = {
    "a2c/CartPole-v1": (500, 500_000),
    "a2c/Acrobot-v1": (-83.4, 500_000),
    "a2c/Pendulum-v1": (-163.0, 1_000_000),
    "ppo/CartPole-v1": (500, 100_000),
    "ppo/Acrobot-v1": (-73.5, 1_000_000),
    "ppo/MountainCar-v0": (-110.4, 1_000_000),
    "ppo/LunarLander-v3": (242.1, 1_000_000),
    "ppo/Pendulum-v1": (-172.2, 100_000),
    "ppo/Hopper-v5": (2410.4, 1_000_000),
    "ppo/Walker2d-v5": (3478.8, 1_000_000),
    "ppo/HalfCheetah-v5": (5819.1, 1_000_000),
    "trpo/CartPole-v1": (500, 100_000),
    "trpo/Pendulum-v1": (-174.6, 100_000),
    "trpo/Hopper-v5": (3618.4, 1_000_000),
    "dqn/CartPole-v1": (500, 50_000),
    "dqn/Acrobot-v1": (-76.6, 100_000),
    "dqn/MountainCar-v0": (-100.8, 120_000),
    "dqn/LunarLander-v3": (154.4, 100_000),
    "ddpg/Pendulum-v1": (-152.1, 20_000),
    "td3/Pendulum-v1": (-151.9, 20_000),
    "td3/MountainCarContinuous-v0": (93.5, 300_000),
    "sac/Pendulum-v1": (-157.0, 20_000),
    "sac/HalfCheetah-v5": (9535.5, 1_000_000),
}
