"""Pumps water more cheaply than a float switch does, and still keeps the reserve.

python examples/water_tower.py
"""

from pathlib import Path

import gymnasium as gym
import numpy as np

import tfrl

HOURS, CAPACITY, RESERVE = 96, 120.0, 30.0
LIMITS = {"below_reserve": 2.0}  # Hours in four days, on average.
# By the hour of the day: the price of a kWh, and the town's usual demand in cubic metres.
TARIFF = np.repeat([0.10, 0.30, 0.18, 0.35, 0.10], [6, 4, 7, 5, 2])
DEMAND = np.repeat([3.0, 13.0, 8.0, 12.0, 5.0], [6, 4, 7, 5, 2])


class WaterTower(gym.Env):
    """A step is an hour, and its reward is minus the hour's bill. No sensor shows the leak."""

    observation_space = gym.spaces.Dict(
        level=gym.spaces.Box(0, CAPACITY, (1,)),
        clock=gym.spaces.Box(-1, 1, (2,)),
        tariff=gym.spaces.Box(0, 1, (1,)),
        running=gym.spaces.Discrete(2),
        leak=gym.spaces.Box(0, 10, (1,)),
    )
    action_space = gym.spaces.Dict(on=gym.spaces.Discrete(2), speed=gym.spaces.Box(0.5, 1, (1,)))

    def __init__(self, largest_leak=3.0):
        self.largest_leak = largest_leak

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.hour, self.level, self.running = 0, self.np_random.uniform(50, 70), 0
        self.leak = self.np_random.uniform(0, self.largest_leak)
        return self.observe(), {}

    def step(self, action):
        on, speed, hour = int(action["on"]), float(action["speed"][0]), self.hour % 24
        # A pump's flow follows its speed, and its power the cube of that. Each start wears it.
        bill = on * (4 + 16 * speed**3) * TARIFF[hour] + 0.3 * (on > self.running)
        drawn = DEMAND[hour] * self.np_random.uniform(0.7, 1.3) + self.leak
        self.level = float(np.clip(self.level + on * 24 * speed - drawn, 0, CAPACITY))
        self.hour, self.running = self.hour + 1, on
        info = {"below_reserve": float(self.level < RESERVE)}
        return self.observe(), -bill, False, self.hour == HOURS, info

    def observe(self):
        angle = 2 * np.pi * self.hour / 24
        return {
            "level": np.float32([self.level]),
            "clock": np.float32([np.sin(angle), np.cos(angle)]),
            "tariff": np.float32([TARIFF[self.hour % 24]]),
            "running": self.running,
            "leak": np.float32([self.leak]),
        }


def float_switch(observation):
    """Starts the pump at 45 cubic metres and stops it at 100, at an efficient speed."""
    on = observation["level"][0] < (100 if observation["running"] else 45)
    return {"on": int(on), "speed": np.float32([0.65])}


def main(folder=Path("runs/water_tower"), algorithm="sac", steps=10_000, episodes=100):
    tfrl.train(
        algorithm,
        WaterTower,
        steps=steps,
        run_dir=folder,
        overwrite=True,
        teacher=float_switch,
        cost_limits=LIMITS,
        critic_only=["leak"],
        recurrent="gru",
    )
    agent = tfrl.load(folder)
    for name, policy in (("float switch", float_switch), ("learned policy", agent)):
        result = tfrl.evaluate(policy, WaterTower, episodes=episodes, cost_limits=LIMITS)
        hours = result.costs["below_reserve"].mean()
        print(f"The {name} pays {-result.mean:.1f}, with {hours:.2f} hours below the reserve.")

    stress = {"vary": {"largest_leak": [3, 6]}, "baseline": float_switch, "episodes": episodes}
    print(f"Wrote {tfrl.report(folder, folder / 'report.html', env=WaterTower, **stress)}")

    # The plant has no sensor for the leak, and the export asks for none.
    policy = tfrl.Policy.load(tfrl.export(agent, folder / "export", value=False))
    sensed = {"level": [40.0], "clock": [0.0, 1.0], "tariff": [0.1], "running": 0}
    print(f"At midnight, with 40 cubic metres left: {policy.step(sensed).action}")


if __name__ == "__main__":
    main()
