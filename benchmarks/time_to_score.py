"""Wall time from a cold command to the first evaluation that reaches a task's score.

    python -m benchmarks.time_to_score [--tasks='Pendulum*'] [--who='tfrl/*,sbx/*'] [--seeds=0,1]
    python -m benchmarks.time_to_score --table

tfrl runs `tfrl train` with no preset, and the peers have their tuned settings. Each run is a new
process with empty caches. For each seed all take their turn, and evaluate as often on the same 20
start states. A result is appended to time_to_score.jsonl at once, and runs that are there are
skipped, so the command can be stopped and repeated. Whoever has missed the score with most of the
seeds is spared the rest, which could not change the median. Run it on an idle machine.
"""

import argparse
import contextlib
import csv
import fnmatch
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from typing import Any

from benchmarks.scores import append, read_results
from benchmarks.time_to_score_tasks import EPISODES, TASKS
from tfrl.training.rollouts import environment_seed

ROOT = Path(__file__).parents[1]
Result = dict[str, Any]


def command(task: str, who: str, seed: int, peers: Path, folder: Path) -> list[Any]:
    library, algorithm = who.split("/")
    if library != "tfrl":
        first_seed = environment_seed(seed) + 2**30  # That of tfrl's evaluations.
        arguments = [library, algorithm, task, seed, first_seed, folder / "evaluations.jsonl"]
        return [peers / "bin" / "python", "-m", "benchmarks.time_to_score_peers", *arguments]
    flags = {"algo": algorithm, "env": task, "seed": seed, "preset": "none"}
    flags |= {"run_dir": folder / "run", "stop_at_return": TASKS[task].score}
    flags |= {"eval_every": TASKS[task].eval_every, "eval_episodes": EPISODES}
    flags |= TASKS[task].tfrl[algorithm]
    return [sys.executable, "-m", "tfrl", "train", *(f"--{k}={v}" for k, v in flags.items())]


def evaluations(folder: Path) -> tuple[list[Any], Path]:
    """Each one's steps and score, and the file that was last written when the best was found."""
    if (notes := folder / "evaluations.jsonl").exists():
        return read_results(notes), notes
    rows = []
    with contextlib.suppress(FileNotFoundError), (folder / "run/evaluations.csv").open() as file:
        rows = [[int(row["step"]), float(row["mean_return"])] for row in csv.DictReader(file)]
    return rows, folder / "run" / "best.npz"


def measure(task: str, who: str, seed: int, peers: Path) -> Result:
    """`seconds` is `None` for a run that ended, or ran out of time, below the score."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        # RLtools keeps what it compiles in the temporary folder.
        variables = os.environ | {"TMPDIR": scratch, "TFRL_CACHE_DIR": str(folder / "cache")}
        arguments = list(map(str, command(task, who, seed, peers, folder)))
        started = time.time()
        with contextlib.suppress(subprocess.TimeoutExpired):
            options = {"cwd": ROOT, "env": variables, "timeout": TASKS[task].limit}
            done = subprocess.run(arguments, capture_output=True, text=True, **options)
            if done.returncode:
                sys.exit(f"{who} failed on {task}:\n{done.stderr}")
        curve, stamped = evaluations(folder)
        is_reached = bool(curve) and curve[-1][1] >= TASKS[task].score
        seconds = round(stamped.stat().st_mtime - started, 1) if is_reached else None
    curve = [[steps, round(score, 1)] for steps, score in curve]
    return {"task": task, "who": who, "seed": seed, "seconds": seconds, "curve": curve}


def table(results: list[Result]) -> str:
    """A run that did not reach the score counts as endless."""
    lines = ["| Task, score | Who | Runs | Seconds | Range | Steps | Of tfrl's best |"]
    lines += ["|---|---|--:|--:|---|--:|--:|"]
    for name, task in TASKS.items():
        seconds, steps = defaultdict(list), defaultdict(list)
        for result in (own for own in results if own["task"] == name):
            seconds[result["who"]].append(result["seconds"] or math.inf)
            steps[result["who"]].append(result["curve"][-1][0] if result["seconds"] else math.inf)
        medians = {who: statistics.median(own) for who, own in seconds.items()}
        best = min((x for who, x in medians.items() if who.startswith("tfrl/")), default=math.nan)
        for who in sorted(medians, key=medians.get):
            cells = [f"{name}, {task.score:,}", who, str(len(seconds[who])), f"{medians[who]:.1f}"]
            cells += [f"{min(seconds[who]):.1f} to {max(seconds[who]):.1f}"]
            cells += [f"{statistics.median(steps[who]):,.0f}", f"{medians[who] / best:.1f}x"]
            lines.append(f"| {' | '.join(cells)} |".replace("infx", "-").replace("inf", "never"))
    return "\n".join(lines)


def matches(name: str, patterns: str) -> bool:
    return any(fnmatch.fnmatchcase(name, pattern) for pattern in patterns.split(","))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--tasks", default="*", help="patterns of their ids")
    parser.add_argument("--who", default="*", help="patterns of library/algorithm")
    parser.add_argument("--seeds", default="0,1,2,3,4")
    parser.add_argument("--peers", type=Path, default=ROOT / ".peers")
    parser.add_argument("--results", type=Path, default=Path(__file__).with_suffix(".jsonl"))
    parser.add_argument("--table", action="store_true", help="print the results; run nothing")
    flags = parser.parse_args()
    seeds = [int(seed) for seed in flags.seeds.split(",")]
    runs = [
        (task, f"{library}/{algorithm}", seed)
        for task in TASKS
        for seed in seeds
        for library, algorithm in TASKS[task].contenders()
        if matches(task, flags.tasks) and matches(f"{library}/{algorithm}", flags.who)
    ]
    if not runs:
        parser.error(f"nothing matches; tasks: {', '.join(TASKS)}")
    flags.results.touch()
    done = {(x["task"], x["who"], x["seed"]) for x in read_results(flags.results)}
    runs = [] if flags.table else [run for run in runs if run not in done]
    if not flags.peers.exists() and any(not who.startswith("tfrl/") for _, who, _ in runs):
        parser.error(f"{flags.peers} does not exist; run benchmarks/install_peers.sh")
    for task, who, seed in runs:
        own = [x for x in read_results(flags.results) if (x["task"], x["who"]) == (task, who)]
        if sum(x["seconds"] is None and x["seed"] in seeds for x in own) > len(seeds) / 2:
            continue
        append(flags.results, result := measure(task, who, seed, flags.peers.absolute()))
        print(task, who, seed, result["seconds"], flush=True)
    print(table(read_results(flags.results)))


if __name__ == "__main__":
    main()
