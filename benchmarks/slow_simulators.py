"""How much of a slow simulator's own rate training reaches. Each step sleeps for 5 ms.

python -m benchmarks.slow_simulators [--cases='ppo-*'] [--rounds=5]

A share of 100% is 200 steps a second from each copy. Rounds are timed after the warm-up and the
first update. Run it on an idle machine.
"""

import argparse
import fnmatch
import statistics
import time
from typing import Any

import gymnasium as gym

import tfrl

_SLEEP = 0.005
_SAC = {"hidden": (256, 256), "batch_size": 256, "learning_starts": 0}
# The algorithm, the copies, the updates in a round, and the settings.
CASES = {
    "sac": ("SAC", 1, 20, _SAC),
    "sac-in-turns": ("SAC", 1, 20, _SAC | {"overlap": False}),
    "ppo-8": ("PPO", 8, 1, {}),
    "ppo-32": ("PPO", 32, 1, {}),
}


class Sleeping(gym.Wrapper):
    def step(self, action: Any) -> Any:
        time.sleep(_SLEEP)
        return self.env.step(action)


def shares(name: str, rounds: int) -> list[float]:
    algorithm, copies, updates, settings = CASES[name]
    backend, found = "async" if copies > 1 else "sync", []
    with tfrl.make_env(
        "Hopper-v5", num_envs=copies, env_backend=backend, wrappers=[Sleeping]
    ) as env:
        agent = getattr(tfrl, algorithm)(env.spaces, schedule_steps=10**9, **settings)
        trainer = tfrl.Trainer(agent, env)
        trainer.train(updates=1)
        for _ in range(rounds):
            started, before = time.perf_counter(), agent.steps
            trainer.train(updates=agent.updates + updates)
            found.append((agent.steps - before) / copies * _SLEEP / (time.perf_counter() - started))
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", default="*", help="a pattern of their names")
    parser.add_argument("--rounds", type=int, default=5)
    flags = parser.parse_args()
    for name in fnmatch.filter(CASES, flags.cases):
        found = shares(name, flags.rounds)
        print(f"{name}: {statistics.median(found):.0%} ({min(found):.0%} to {max(found):.0%})")


if __name__ == "__main__":
    main()
