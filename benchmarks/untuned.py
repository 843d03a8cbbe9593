"""Scores with no setting but the length, on tasks in their own units and in others.

    python -m benchmarks.untuned [--cases='sac/*'] [--seeds=0,1,2] [--set='{"gamma": 0.9}']
    python -m benchmarks.untuned --table

A score is the last policy's mean over 100 episodes, in the task's original units. Each result is
added to untuned.jsonl.
"""

import argparse
import fnmatch
import functools
import json
import statistics
import time
from pathlib import Path
from typing import Any, NamedTuple

import tfrl
from benchmarks.environments import in_other_units, register
from benchmarks.scores import FIRST_TEST_SEED, append, number, read_results

_UNITS: dict[str, dict[str, float]] = {
    "plain": {},
    "observations-1e3": {"observations": 1e3},
    "rewards-1e6": {"rewards": 1e6},
    "rewards-1e-6": {"rewards": 1e-6},
}


class Case(NamedTuple):
    """With `measure`, the score is that number of `info` and not the return."""

    algorithm: str
    env: str
    steps: int
    units: dict[str, float] | None = None
    settings: dict[str, Any] | None = None
    measure: str | None = None


_RESCALED = [("ppo", "CartPole-v1", 100_000), ("dqn", "CartPole-v1", 100_000)]
_RESCALED += [("sac", "Pendulum-v1", 10_000)]
_HINDSIGHT = {"hindsight": True}
# The one case with settings of its own. They cost a fifth of the defaults' time, and five-step
# targets carry a goal's value round the wall.
_MAZE = _HINDSIGHT | {"hidden": [128, 128], "batch_size": 128, "n_step": 5}
_MAZE |= {"train_every": 20, "gradient_steps": 10}
_MAZE |= {"learning_rate": 1e-3, "learning_rate_schedule": "linear"}
CASES = {
    **{
        f"{algorithm}/{env}/{name}": Case(algorithm, env, steps, units)
        for algorithm, env, steps in _RESCALED
        for name, units in _UNITS.items()
    },
    "ppo/inventory": Case("ppo", "Inventory-v0", 100_000),
    "dqn/inventory": Case("dqn", "InventoryLevels-v0", 60_000),
    "sac/inventory": Case("sac", "Inventory-v0", 20_000),
    "crossq/Pendulum-v1": Case("crossq", "Pendulum-v1", 6000),
    "pqn/CartPole-v1": Case("pqn", "CartPole-v1", 500_000),
    "dqn/bits": Case("dqn", "BitFlip15-v0", 100_000, measure="is_success"),
    "dqn/bits/hindsight": Case("dqn", "BitFlip15-v0", 100_000, None, _HINDSIGHT, "is_success"),
    "sac/maze/hindsight": Case("sac", "PointMaze_UMaze-v3", 60_000, None, _MAZE, "success"),
    **{
        f"crossq/{env}": Case("crossq", env, 100_000)
        for env in ("HalfCheetah-v5", "Walker2d-v5", "Hopper-v5", "Ant-v5")
    },
    "sac/Walker2d-v5": Case("sac", "Walker2d-v5", 100_000),
}


def measure(case: Case, seed: int, overrides: dict[str, Any]) -> dict[str, Any]:
    register(case.env)
    env = functools.partial(in_other_units, case.env, **case.units) if case.units else case.env
    options = {"steps": case.steps, "preset": "none", **(case.settings or {}), **overrides}
    options |= {"eval_every": options["steps"] // 10, "eval_episodes": 5}
    started = time.process_time()
    run = tfrl.train(case.algorithm, env, seed=seed, progress=False, **options)
    seconds, unit = time.process_time() - started, (case.units or {}).get("rewards", 1.0)
    result = tfrl.evaluate(run.agent, env, episodes=100, seed=FIRST_TEST_SEED)
    score = result.info[case.measure].mean() if case.measure else result.mean / unit
    return {
        "seed": seed,
        "score": round(float(score), 2),
        "cpu_seconds": round(seconds),
        "curve": [round(mean / unit, 1) for _, mean in run.trainer.evaluations],
        "overrides": overrides,
    }


def table(path: Path) -> str:
    """The newest result of each case and seed that ran as the case says."""
    newest = {(r["case"], r["seed"]): r for r in read_results(path) if not r["overrides"]}
    lines = ["| Case | Steps | Score, by seed | Median | CPU seconds |", "|---|--:|---|--:|--:|"]
    for name, case in CASES.items():
        if done := [result for (own, _), result in sorted(newest.items()) if own == name]:
            scores = [result["score"] for result in done]
            seconds = statistics.median(result["cpu_seconds"] for result in done)
            cells = [name, f"{case.steps:,}", " / ".join(map(number, scores))]
            cells += [number(statistics.median(scores)), f"{seconds:.0f}"]
            lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", default="*", help="patterns of their names")
    parser.add_argument("--seeds", default="0,1,2")
    parser.add_argument("--set", type=json.loads, default={}, help="arguments of tfrl.train")
    parser.add_argument("--results", type=Path, default=Path(__file__).with_name("untuned.jsonl"))
    parser.add_argument("--table", action="store_true", help="print the results; train nothing")
    flags = parser.parse_args()
    if flags.table:
        return print(table(flags.results))
    for pattern in flags.cases.split(","):
        if not (names := fnmatch.filter(CASES, pattern)):
            parser.error(f"no case matches {pattern!r}; cases: {', '.join(CASES)}")
        for name in names:
            for seed in map(int, flags.seeds.split(",")):
                result = {"case": name, **measure(CASES[name], seed, flags.set)}
                append(flags.results, result)
                print(json.dumps(result), flush=True)


if __name__ == "__main__":
    main()
