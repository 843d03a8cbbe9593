"""Memory, a privileged critic and mixed actions, with default settings.

    python -m benchmarks.control [--rows='pendulum*'] [--seeds=0,1,2] [--set='{"burn_in": 0}']

A score is the last policy's mean over fresh episodes. Each run is appended to control.jsonl, and
those that are there already are not run again. limits.py and teachers.py have the other rows.
"""

import argparse
import dataclasses
import fnmatch
import json
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

import tfrl
from benchmarks.environments import HIDDEN_VELOCITIES, register
from benchmarks.scores import FIRST_TEST_SEED
from examples import water_tower

# The first evaluation that reaches this ends the race between the two recurrent PPOs.
_PENDULUM_GOAL = -250


def split_pendulum() -> gym.Env[Any, Any]:
    """Pendulum with its angle and its velocity under keys of their own."""
    space = gym.spaces.Dict(angle=gym.spaces.Box(-1, 1, (2,)), velocity=gym.spaces.Box(-8, 8, (1,)))
    return gym.wrappers.TransformObservation(
        gym.make("Pendulum-v1"), lambda seen: {"angle": seen[:2], "velocity": seen[2:]}, space
    )


def stepped_cheetah() -> gym.Env[Any, Any]:
    """HalfCheetah with seven levels from -1 to 1 for each joint."""
    levels = gym.spaces.MultiDiscrete([7] * 6)
    return gym.wrappers.TransformAction(
        gym.make("HalfCheetah-v5"), lambda level: np.float32(level) / 3 - 1, levels
    )


@dataclasses.dataclass(frozen=True)
class Row:
    algorithm: str
    env: str | Callable[[], Any]
    steps: int
    settings: dict[str, Any]
    episodes: int = 100


_BLIND = {"recurrent": "gru", "encode": {"velocity": "ignore"}}
_PRIVILEGED = {"recurrent": "gru", "critic_only": ["velocity"]}
_RACE = {"eval_every": 8192, "eval_episodes": 40}
_TOWER = {"teacher": water_tower.float_switch, "cost_limits": water_tower.LIMITS}
_TOWER |= {"recurrent": "gru", "critic_only": ["leak"]}
ROWS = {
    "pendulum/sac": Row("sac", split_pendulum, 30_000, _BLIND),
    "pendulum/ppo": Row("ppo", split_pendulum, 300_000, _BLIND | _RACE),
    "pendulum/ppo-privileged": Row("ppo", split_pendulum, 300_000, _PRIVILEGED | _RACE),
    "cartpole/dqn": Row("dqn", HIDDEN_VELOCITIES, 100_000, {"recurrent": "gru"}),
    "cheetah/dqn": Row("dqn", stepped_cheetah, 200_000, {}, episodes=10),
    "tower/sac": Row("sac", water_tower.WaterTower, 10_000, _TOWER),
    "tower/ppo": Row("ppo", water_tower.WaterTower, 100_000, _TOWER),
}


class Curve(tfrl.Callback):
    def __init__(self) -> None:
        self.points: list[tuple[int, float]] = []

    def on_evaluation(self, trainer: tfrl.Trainer, result: Any) -> None:
        self.points.append((trainer.agent.steps, round(result.mean, 1)))


def measure(row: Row, seed: int, changes: dict[str, Any]) -> dict[str, Any]:
    if isinstance(row.env, str):
        register(row.env)
    given = {"steps": row.steps, "seed": seed, "preset": "none", "progress": False}
    given |= row.settings | changes
    curve, started = Curve(), time.process_time()
    callbacks = [curve, *[tfrl.StopAtReturn(_PENDULUM_GOAL)] * (_RACE.items() <= given.items())]
    agent = tfrl.train(row.algorithm, row.env, callbacks=callbacks, **given).agent
    found = {"steps": agent.steps, "cpu_seconds": round(time.process_time() - started)}
    play = {"episodes": row.episodes, "seed": FIRST_TEST_SEED}
    result = tfrl.evaluate(agent, row.env, **play)
    found |= {"score": round(result.mean, 1), "curve": curve.points}
    found |= {key: round(float(cost.mean()), 2) for key, cost in result.costs.items()}
    if teacher := row.settings.get("teacher"):
        found["rule"] = round(tfrl.evaluate(teacher, row.env, **play).mean, 1)
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", default="*", help="patterns of their names")
    parser.add_argument("--seeds", default="0,1,2")
    parser.add_argument("--set", default="{}", help="other settings, as JSON")
    parser.add_argument("--out", type=Path, default=Path(__file__).with_suffix(".jsonl"))
    flags = parser.parse_args()
    changes, seeds = json.loads(flags.set), [int(seed) for seed in flags.seeds.split(",")]
    flags.out.touch()
    done = [json.loads(line) for line in flags.out.read_text(encoding="utf-8").splitlines()]
    for name, row in ROWS.items():
        if not any(fnmatch.fnmatch(name, pattern) for pattern in flags.rows.split(",")):
            continue
        runs = []
        for seed in seeds:
            key = {"row": name, "seed": seed, "changes": changes}
            if not (run := next((run for run in done if key.items() <= run.items()), None)):
                run = key | measure(row, seed, changes)
                with flags.out.open("a", encoding="utf-8") as file:
                    print(json.dumps(run), file=file)
            print(json.dumps(run), flush=True)
            runs.append(run)
        score, steps = (statistics.median(run[k] for run in runs) for k in ("score", "steps"))
        print(f"{name}: a median of {score:,.1f} after {steps:,.0f} steps", flush=True)


if __name__ == "__main__":
    main()
