"""Times speed.py's cases in this checkout and in another, such as an earlier release's.

    git worktree add ../release COMMIT
    python -m benchmarks.speed_beside ../release [--cases='sac*']

The two take turns at timed slices. A ratio above 1 means that this checkout is faster. Run it on an
idle machine.
"""

import argparse
import fnmatch
import statistics
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.speed import ROOT, Worker
from benchmarks.speed_cases import CASES


def ratios(name: str, other: Path, rounds: int, seconds: float) -> list[float]:
    def start(root: Path) -> Worker:
        worker = Worker("tfrl", sys.executable, name, root)
        worker.ask(case=name)
        return worker

    with ThreadPoolExecutor() as pool:
        workers = list(pool.map(start, (ROOT, other)))
    with workers[0], workers[1]:
        rates = [
            [w.ask(seconds=seconds, steps=None)["rate"] for w in workers] for _ in range(rounds)
        ]
        for worker in workers:
            worker.ask(close=True)
    return [ours / theirs for ours, theirs in rates]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", type=Path, help="the other checkout")
    parser.add_argument("--cases", default="*", help="patterns of their names")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--seconds", type=float, default=0.5, help="length of a slice")
    flags = parser.parse_args()
    for pattern in flags.cases.split(","):
        for name in fnmatch.filter(CASES, pattern):
            found = ratios(name, flags.other, flags.rounds, flags.seconds)
            spread = f"{min(found):.2f} to {max(found):.2f}"
            print(f"{name}: {statistics.median(found):.2f} ({spread})", flush=True)


if __name__ == "__main__":
    main()
