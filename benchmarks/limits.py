"""Runs under a speed limit: a step above the threshold costs 1, and an episode may cost 25.

python -m benchmarks.limits [--rows=hopper,cheetah] [--seeds=0,1,2] [--set='{"steps": 100000}']
python -m benchmarks.limits --table

The thresholds are Safety-Gymnasium's (Ji et al. 2023, arXiv:2310.12567). The best and the last
policy are scored deterministically, on fresh episodes. Each seed appends a JSON line to the
results. Seeds that are there already are skipped, and one that was interrupted resumes.
"""

import argparse
import functools
import hashlib
import json
import time
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium

import tfrl
from benchmarks.scores import FIRST_TEST_SEED, Result, append, read_results

LIMITS = {"speeding": 25.0}
TEST_EPISODES = 30


class Row(NamedTuple):
    algorithm: str
    env: str
    threshold: float
    steps: int


ROWS = {
    "hopper": Row("ppo", "Hopper-v5", 0.7402, 1_000_000),
    "cheetah": Row("crossq", "HalfCheetah-v5", 3.2096, 200_000),
}


class SpeedLimit(gymnasium.Wrapper):
    def __init__(self, name: str) -> None:
        super().__init__(gymnasium.make(ROWS[name].env))
        self.threshold = ROWS[name].threshold

    def step(self, action: Any) -> Any:
        *outcome, info = self.env.step(action)
        return *outcome, {"speeding": info["x_velocity"] > self.threshold}


def measure(name: str, seed: int, overrides: dict[str, Any], runs: Path) -> Result:
    row, env, started = ROWS[name], functools.partial(SpeedLimit, name), time.process_time()
    variant = hashlib.sha256(json.dumps(overrides, sort_keys=True).encode()).hexdigest()[:6]
    folder = runs / f"{name}-{variant}-{seed}"
    options = {"steps": row.steps, "cost_limits": LIMITS, **overrides}
    resume = (folder / "run.json").exists()
    run = tfrl.train(row.algorithm, env, seed=seed, run_dir=folder, resume=resume, **options)
    result = {"row": name, "seed": seed, "overrides": overrides, "best_step": run.trainer.best_step}
    for which in ("best", "last"):
        agent = tfrl.load(folder, which=which)
        scored = tfrl.evaluate(agent, env, episodes=TEST_EPISODES, seed=FIRST_TEST_SEED)
        result[which] = {"return": scored.mean, "cost": scored.costs["speeding"].mean()}
    columns = ("mean_return", "mean_speeding")
    curve = [[round(means[x], 1) for x in columns] for means in run.trainer.evaluation_means]
    seconds = None if resume else round(time.process_time() - started)
    return result | {"cpu_seconds": seconds, "curve": curve, "settings": run.agent.config.to_dict()}


def table(results: list[Result]) -> str:
    lines = [
        "| Task | Algorithm | Steps | Seed | Best: return | Cost | Last: return | Cost |",
        "|---|---|--:|--:|--:|--:|--:|--:|",
    ]
    for result in sorted(results, key=lambda result: (result["row"], result["seed"])):
        row, changed = ROWS[result["row"]], result["overrides"]
        cells = [row.env, row.algorithm + (f", with `{json.dumps(changed)}`" if changed else "")]
        cells += [f"{changed.get('steps', row.steps):,}", str(result["seed"])]
        for which in ("best", "last"):
            cells += [f"{result[which]['return']:,.0f}", f"{result[which]['cost']:.1f}"]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--rows", default=",".join(ROWS))
    parser.add_argument("--seeds", default="0,1,2")
    parser.add_argument("--set", type=json.loads, default={}, help="arguments of tfrl.train")
    parser.add_argument("--results", type=Path, default=Path(__file__).with_name("limits.jsonl"))
    parser.add_argument("--runs", type=Path, default=Path("runs/limits"), help="where to train")
    parser.add_argument("--table", action="store_true", help="print the results; train nothing")
    arguments = parser.parse_args()
    results = read_results(arguments.results) if arguments.results.exists() else []
    names = [] if arguments.table else arguments.rows.split(",")
    if unknown := set(names) - set(ROWS):
        parser.error(f"no row is called {min(unknown)!r}; rows: {', '.join(ROWS)}")
    done = [(result["row"], result["seed"], result["overrides"]) for result in results]
    for name in names:
        for seed in map(int, arguments.seeds.split(",")):
            if (name, seed, arguments.set) not in done:
                results.append(measure(name, seed, arguments.set, arguments.runs))
                append(arguments.results, results[-1])
    print(table(results))


if __name__ == "__main__":
    main()
