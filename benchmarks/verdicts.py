"""Measures verdicts, and the gain that default training finds, on logs whose truth is known.

python benchmarks/verdicts.py [--part=judge,train,overlap,gain,discrete] [--minutes=M] [--out=FILE]

`judge` gives `tfrl.ope` a policy of known gain on each of 144 logs. `train` runs `cql` with its
defaults on each of 18 more. The other parts judge policies on logs that overlap those that they
learned from; see overlapping_logs.py.

Each result is appended to `--out`, and results that are there are not measured again, so a run
that `--minutes` cut short goes on where it stopped.
"""

import argparse
import itertools
import json
import logging
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import overlapping_logs
from simulated_logs import REWARDS, Policy, Service

import tfrl

SCALES = (0.001, 1.0, 1000.0)
# The steps of an episode, the number of actions, and the usual reward of a step.
SHAPES = ((1, 4, 0.1), (1, 2, 0.2), (3, 3, 0.2), (5, 2, 0.2))
# Half are not better. No gain at all is the hardest of those to tell apart.
GAINS = (0.2, 0.2, 0.2, 0.0, 0.0, -0.1)
EXPLORATION = {"good": 0.7, "poor": 0.005}
JUDGED_ROWS = 30_000
TRAINED_SHAPES = ((1, 4, 0.06), (1, 3, 0.2), (10, 2, 0.2))
TRAINED_ROWS = (15_000, 40_000, 100_000)

Row = dict[str, Any]


def judge(number: int, overlap: str, shape: tuple[int, int, float], gain: float) -> Row:
    """Takes the first service from this case's seeds in which a policy has that gain."""
    horizon, actions, rate = shape
    options = {"reward": REWARDS[number % 3], "scale": SCALES[number // 6 % 3], "rate": rate}
    for seed in itertools.count(10_000 + 1000 * number):
        service = Service(seed, horizon, actions, exploration=EXPLORATION[overlap], **options)
        if policy := service.policy_with_gain(gain):
            break
    log = service.log(JUDGED_ROWS // horizon)
    result = tfrl.ope(log, lambda states, offered: policy(states))
    return _row(service, policy, result) | {"overlap": overlap, "aim": gain}


def train(seed: int, shape: tuple[int, int, float], rows: int) -> Row:
    horizon, actions, rate = shape
    options = {"reward": REWARDS[(seed + seed // 3) % 3], "scale": SCALES[(seed // 2) % 3]}
    service = Service(seed, horizon, actions, numbers=6, rate=rate, **options)
    data = service.log(rows // horizon)
    run = tfrl.train("cql", data=data, seed=seed, progress=False)
    model = run.use_best().model

    def policy(states: np.ndarray) -> np.ndarray:
        return np.eye(actions)[model.step(states, deterministic=True).action]

    row = _row(service, policy, run.judgement)
    found = row["true_gain"] / (service.value() - row["logged"])
    return row | {"rows": rows, "found": found}


def _row(service: Service, policy: Policy, result: Any) -> Row:
    logged = service.value(service.logging_policy)
    return {
        **{name: getattr(service, name) for name in ("seed", "horizon", "reward", "scale")},
        "logged": logged,
        "true_gain": service.value(policy) - logged,
        "gain": result.gain.to_dict(),
        "verdict": result.verdict,
        "reason": result.reason,
    }


def cases(part: str) -> Iterator[tuple[str, Callable[..., Row], tuple[Any, ...]]]:
    if part == "judge":
        overlaps = ["good"] * 4 + ["poor"] * 2
        for number, case in enumerate(itertools.product(overlaps, SHAPES, GAINS)):
            yield f"judge {number}", judge, (number, *case)
    elif part in overlapping_logs.PARTS:
        trial, count = overlapping_logs.PARTS[part]
        yield from ((f"{part} {seed}", trial, (seed,)) for seed in range(count))
    else:
        for seed, (_, *case) in enumerate(
            itertools.product(range(2), TRAINED_SHAPES, TRAINED_ROWS)
        ):
            yield f"train {seed}", train, (seed, *case)


def report(rows: list[Row]) -> None:
    def share(name: str, chosen: list[Row], holds: Callable[[Row], bool]) -> None:
        if chosen:
            count = sum(map(holds, chosen))
            print(f"{name}: {count} of {len(chosen)}, {count / len(chosen):.1%}")

    def better(row: Row) -> bool:
        return bool(row["verdict"] == "better")

    judged, trained = ([row for row in rows if key in row] for key in ("aim", "found"))
    good = [row for row in judged if row["overlap"] == "good"]
    not_better = [row for row in judged + trained if row.get("aim", row["true_gain"]) <= 0]
    share("Called better, of those that are not", not_better, better)
    share(
        "Called better, of 20% gains with good overlap", [r for r in good if r["aim"] > 0], better
    )
    share(
        "Called worse, of 10% losses with good overlap",
        [r for r in good if r["aim"] < 0],
        lambda row: row["verdict"] == "worse",
    )
    poor = [row for row in judged if row["overlap"] == "poor"]
    share("Called unknown, with poor overlap", poor, lambda row: row["verdict"] == "unknown")
    share(
        "Intervals that hold the true gain, with good overlap",
        good,
        lambda row: row["gain"]["low"] <= row["true_gain"] <= row["gain"]["high"],
    )
    share("Called better at the end of training", trained, better)
    for kind in dict.fromkeys(kind for row in rows for kind in row.get("verdicts", ())):
        given = [{"verdict": r["verdicts"][kind]} for r in rows if kind in r.get("verdicts", ())]
        share(f"Called better, {kind}", given, better)
    groups = {"all logs": trained}
    for key in ("rows", "horizon", "scale"):
        for value in sorted({row[key] for row in trained}):
            groups[f"{key} {value:g}"] = [row for row in trained if row[key] == value]
    for name, group in groups.items() if trained else ():
        low, median, high = np.quantile([row["found"] for row in group], [0, 0.5, 1])
        print(f"Share of the gain found, {name}: median {median:.0%}, {low:.0%} to {high:.0%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--part", default="judge,train,overlap,gain,discrete")
    parser.add_argument("--minutes", type=float, default=np.inf, help="start no case after this")
    parser.add_argument("--out", type=Path, default=Path(__file__).with_suffix(".jsonl"))
    arguments = parser.parse_args()
    logging.getLogger("tfrl").setLevel(logging.ERROR)
    end = time.monotonic() + 60 * arguments.minutes
    arguments.out.touch()
    rows = [json.loads(line) for line in arguments.out.read_text().splitlines()]
    done = {row["case"] for row in rows}
    for name, measure, case in itertools.chain(*map(cases, arguments.part.split(","))):
        if name not in done and time.monotonic() < end:
            rows.append({"case": name, **measure(*case)})
            with arguments.out.open("a") as file:
                print(json.dumps(rows[-1]), file=file)
    report(rows)


if __name__ == "__main__":
    main()
