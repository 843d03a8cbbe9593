"""Training speed of tfrl beside Stable-Baselines3 (with sb3-contrib), SBX, RLtools and rejax.

benchmarks/install_peers.sh          # once: creates .peers
python -m benchmarks.speed [--cases='ppo-*,a2c'] [--peers=.peers]
python -m benchmarks.speed --table

Each library builds and warms up a case in a fresh process, so nothing is compiled yet. Then they
take turns at timed slices, and each round gives a ratio. A peer runs on one thread or on all cores,
whichever was faster in its warm-up; tfrl runs from Python, with nothing set. Run this on an
idle machine. Results replace those in speed.json and in the README's chart.
"""

import argparse
import contextlib
import fnmatch
import json
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from benchmarks import speed_report
from benchmarks.speed_bounds import bound
from benchmarks.speed_cases import CASES
from benchmarks.speed_report import NAMES, Result

ROOT = Path(__file__).parents[1]
RESULTS, CHART = ROOT / "benchmarks" / "speed.json", ROOT / "docs" / "images" / "speed.png"
# PyTorch's LSTM has two bias vectors where Keras has one.
WEIGHT_TOLERANCE = 0.01
PEER_SHORTENING = 6


class Worker(subprocess.Popen[str]):
    def __init__(self, library: str, python: Path | str, case: str, root: Path = ROOT) -> None:
        started = time.perf_counter()
        command = [str(python), "-m", "benchmarks.speed_worker", library, case]
        super().__init__(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, cwd=root
        )
        self.library = library
        self.version = self._reply()["version"]
        self.import_seconds = time.perf_counter() - started

    def ask(self, **request: Any) -> dict[str, Any]:
        print(json.dumps(request), file=self.stdin, flush=True)
        return self._reply()

    def _reply(self) -> dict[str, Any]:
        if not (line := self.stdout.readline()):
            sys.exit(f"The {NAMES[self.library]} process ended; its error is above.")
        return json.loads(line)


def compare(name: str, workers: list[Worker], rounds: int, seconds: float, short: bool) -> Result:
    """Times one case. Every slice goes to standard error."""
    case = CASES[name]
    starts = {worker.library: worker.ask(case=name) for worker in workers}
    weights = {library: start["weights"] for library, start in starts.items() if start["weights"]}
    if max(weights.values()) > min(weights.values()) * (1 + WEIGHT_TOLERANCE):
        sys.exit(f"{name}: the networks differ in size: {weights}.")
    steps = None if short or not case.steps else case.steps / rounds
    rates: dict[str, list[float]] = {library: [] for library in starts}
    for _ in range(rounds):
        for worker in workers:
            # A peer's rate is steady, and the whole length would take it many minutes.
            own = steps if worker.library == "tfrl" or not steps else steps / PEER_SHORTENING
            rates[worker.library].append(round(worker.ask(seconds=seconds, steps=own)["rate"], 1))
    for worker in workers:
        worker.ask(close=True)
        slices = " ".join(f"{rate:,.0f}" for rate in rates[worker.library])
        threads = starts[worker.library]["threads"] or "default"
        library = f"{NAMES[worker.library]} {worker.version}"
        about = f"imports in {worker.import_seconds:.1f} s, threads {threads}"
        print(f"  {name}, {library}, {about}: {slices}", file=sys.stderr)
    first = {library: round(start["first_update_seconds"], 2) for library, start in starts.items()}
    return {"rates": rates, "first_update_seconds": first, "bound": bound(case)}


def save(name: str, result: Result) -> None:
    results = speed_report.read(RESULTS) | {name: result}
    lines = (f"{json.dumps(key)}: {json.dumps(results[key])}" for key in CASES if key in results)
    RESULTS.write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")
    speed_report.draw_chart(results, CHART)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--cases", default="*", help=f"patterns of: {', '.join(CASES)}")
    parser.add_argument("--peers", type=Path, default=ROOT / ".peers", help="their environment")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=1.0, help="length of a slice")
    parser.add_argument("--short", action="store_true", help="such slices for Pong too")
    parser.add_argument("--no_peers", action="store_true", help="time tfrl alone")
    parser.add_argument("--table", action="store_true", help="print the results; time nothing")
    arguments = parser.parse_args()
    if arguments.table:
        rows = [speed_report.row(*item) for item in speed_report.read(RESULTS).items()]
        return print(speed_report.HEADER, *rows, sep="\n")
    cases: list[str] = []
    for pattern in arguments.cases.split(","):
        if not (matches := fnmatch.filter(CASES, pattern)):
            parser.error(f"no case matches {pattern!r}; cases: {', '.join(CASES)}")
        cases += [name for name in matches if name not in cases]
    python = arguments.peers.absolute() / "bin" / "python"
    if not (arguments.no_peers or python.exists()):
        parser.error(f"{python} does not exist; run benchmarks/install_peers.sh")
    print(speed_report.HEADER)
    for name in cases:
        with contextlib.ExitStack() as stack:
            workers = [stack.enter_context(Worker("tfrl", sys.executable, name))]
            for library in () if arguments.no_peers else CASES[name].peers:
                workers.append(stack.enter_context(Worker(library, python, name)))
            result = compare(name, workers, arguments.rounds, arguments.seconds, arguments.short)
        print(speed_report.row(name, result), flush=True)
        if not (arguments.no_peers or arguments.short):
            save(name, result)


if __name__ == "__main__":
    main()
