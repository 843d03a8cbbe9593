"""Runs that start from a teacher, beside runs from scratch; and `dagger` beside `bc`.

    python -m benchmarks.teachers [--cases='inventory/ppo/*'] [--seeds=0,1,2] [--set='{"tau": 0.1}']
    python -m benchmarks.teachers --cases='distil/*' --teacher=runs/halfcheetah
    python -m benchmarks.teachers --table

The `distil` cases need a run on HalfCheetah-v5 with `hidden=(256, 256)`, such as that of

    tfrl train --algo=crossq --env=HalfCheetah-v5 --steps=30000 --run_dir=runs/halfcheetah

A score is the last policy's mean over fresh episodes. Each result is added to teachers.jsonl, and
one that is there already is not measured again.
"""

import argparse
import fnmatch
import functools
import json
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

import tfrl
from benchmarks.environments import inventory
from benchmarks.scores import FIRST_TEST_SEED, append, number, read_results

# The best order-up-to level, in steps of 50.
BASE_STOCK = 4700
LEVELS, LARGEST_ORDER = 11, 2500
# The lengths of the runs from scratch. One with a teacher has half as many steps.
STEPS = {"ppo": 100_000, "dqn": 60_000, "sac": 20_000}
DISTIL_ENV, DISTIL_STEPS, STUDENT = "HalfCheetah-v5", 100_000, (32, 32)
CASES = [f"inventory/{name}/{start}" for name in STEPS for start in ("scratch", "teacher")]
CASES += ["inventory/rule", "inventory/rule-in-levels"]
CASES += ["distil/teacher", "distil/dagger", "distil/bc"]


def base_stock(observation: np.ndarray) -> np.ndarray:
    """Orders what brings the stock and the orders under way up to one level."""
    return np.clip([BASE_STOCK - observation[:3].sum()], 0, LARGEST_ORDER)


def base_stock_in_levels(observation: np.ndarray) -> int:
    return round(float(base_stock(observation)[0]) / LARGEST_ORDER * (LEVELS - 1))


def on_inventory(name: str, start: str, seed: int, overrides: dict[str, Any]) -> dict[str, Any]:
    has_levels = name in ("dqn", "rule-in-levels")
    env = functools.partial(inventory, LEVELS if has_levels else None)
    rule = base_stock_in_levels if has_levels else base_stock
    if name not in STEPS:
        return {"score": tfrl.evaluate(rule, env, episodes=100, seed=FIRST_TEST_SEED).mean}
    steps, teacher = (STEPS[name] // 2, rule) if start == "teacher" else (STEPS[name], None)
    options = {"steps": steps, "teacher": teacher} | overrides
    run = tfrl.train(name, env, seed=seed, progress=False, **options)
    means = np.convolve(run.episodes.returns, np.full(20, 1 / 20), "valid")
    return {
        "steps": options["steps"],
        "score": tfrl.evaluate(run.agent, env, episodes=100, seed=FIRST_TEST_SEED).mean,
        "worst_20": round(means.min()),
        "curve": [round(mean) for mean in means[:: max(1, len(means) // 12)]],
    }


def distil(name: str, teacher: Path, seed: int, overrides: dict[str, Any]) -> dict[str, Any]:
    """`bc` learns from as many steps of the teacher's own episodes as `dagger` takes."""
    policy = tfrl.load(teacher)
    options = {"hidden": STUDENT, "seed": seed, "progress": False} | overrides
    if name == "dagger":
        options = {"steps": DISTIL_STEPS} | options
        policy = tfrl.train("dagger", DISTIL_ENV, teacher=policy, **options).agent
    elif name == "bc":
        with tempfile.TemporaryDirectory() as folder:
            log, episodes = Path(folder) / "teacher.parquet", DISTIL_STEPS // 1000
            tfrl.evaluate(policy, DISTIL_ENV, episodes=episodes, seed=seed * episodes, log=log)
            policy = tfrl.train("bc", DISTIL_ENV, demos=log, eval_episodes=1, **options).agent
    score = tfrl.evaluate(policy, DISTIL_ENV, episodes=20, seed=FIRST_TEST_SEED).mean
    return {"score": score} | ({} if name == "teacher" else {"steps": DISTIL_STEPS})


def table(path: Path) -> str:
    """The results that ran as their case says."""
    results = sorted((r for r in read_results(path) if not r["overrides"]), key=lambda r: r["seed"])
    lines = ["| Case | Steps | Score, by seed | Median | Worst 20 training episodes |"]
    lines += ["|---|--:|---|--:|---|"]
    for case in CASES:
        if done := [result for result in results if result["case"] == case]:
            scores = [result["score"] for result in done]
            worst = [result["worst_20"] for result in done if "worst_20" in result]
            cells = [case, f"{done[0].get('steps', 0):,}", " / ".join(map(number, scores))]
            cells += [number(statistics.median(scores)), " / ".join(map(number, worst))]
            lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", default="inventory/*", help="patterns of their names")
    parser.add_argument("--seeds", default="0,1,2")
    parser.add_argument("--set", type=json.loads, default={}, help="arguments of tfrl.train")
    parser.add_argument("--teacher", type=Path, help="the run that the distil cases copy")
    parser.add_argument("--results", type=Path, default=Path(__file__).with_name("teachers.jsonl"))
    parser.add_argument("--table", action="store_true", help="print the results; train nothing")
    flags = parser.parse_args()
    if flags.table:
        return print(table(flags.results))
    cases = [c for pattern in flags.cases.split(",") for c in fnmatch.filter(CASES, pattern)]
    if not cases:
        parser.error(f"no case matches {flags.cases!r}; cases: {', '.join(CASES)}")
    if flags.teacher is None and any(case.startswith("distil") for case in cases):
        parser.error("the distil cases need --teacher")
    flags.results.touch()
    done = [(r["case"], r["seed"], r["overrides"]) for r in read_results(flags.results)]
    for case in cases:
        task, name, *start = case.split("/")
        learns = name in (*STEPS, "dagger", "bc")
        for seed in map(int, flags.seeds.split(",")) if learns else [0]:
            if (case, seed, flags.set) in done:
                continue
            started = time.process_time()
            if task == "distil":
                result = distil(name, flags.teacher, seed, flags.set)
            else:
                result = on_inventory(name, "".join(start), seed, flags.set)
            result = {"case": case, "seed": seed, **result, "score": round(result["score"], 1)}
            result |= {"cpu_seconds": round(time.process_time() - started), "overrides": flags.set}
            append(flags.results, result)
            print(json.dumps(result), flush=True)


if __name__ == "__main__":
    main()
