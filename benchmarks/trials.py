"""How often `tfrl serve --trial_share` decides rightly, in simulated trials.

python -m benchmarks.trials [--trials=500] [--seed=0]

Each episode goes to the new version by chance, and the server's own rule looks after every one.
The exit status is 1 if an equal version is promoted in over 5% of the trials of any row, or if at
an even share a fifth of a deviation is decided rightly in under 90%.
"""

import argparse
import sys
from typing import Any

import numpy as np

from tfrl.server.verdicts import PROMOTED, RISK, ROLLED_BACK, Results, judge

EPISODES, EFFECT, CLICK_RATE = 2000, 0.2, 0.1
CLICK_DEVIATION = (CLICK_RATE * (1 - CLICK_RATE)) ** 0.5
# From a generator, and each episode's shift of the mean in deviations.
RETURNS = {
    "Normal": lambda rng, shift: rng.normal(shift),
    "Clicks, 10%": lambda rng, shift: rng.random(len(shift)) < CLICK_RATE + shift * CLICK_DEVIATION,
    "Skewed: exponential losses": lambda rng, shift: shift - rng.exponential(size=len(shift)),
}


def trial(
    rng: np.random.Generator, draw: Any, share: float, effect: float
) -> tuple[str | None, int]:
    """The verdict, and the episodes of both versions until then."""
    is_new, new, current = rng.random(EPISODES) < share, Results(), Results()
    returns = draw(rng, effect * is_new).astype(float).tolist()
    for count, (own, earned) in enumerate(zip(is_new.tolist(), returns, strict=True), 1):
        (new if own else current).add(earned, {})
        if verdict := judge(new, current, {}):
            return verdict.outcome, count
    return None, EPISODES


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--trials", type=int, default=500)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    rng, is_sound = np.random.default_rng(arguments.seed), True
    print(
        "| Returns | Share | Equal: promoted | Better: promoted | Worse: rolled back "
        "| Median episodes, better |\n|---|" + "--:|" * 5
    )
    for name, draw in RETURNS.items():
        for share in (0.5, 0.2):
            equal, better, worse = (
                [trial(rng, draw, share, effect) for _ in range(arguments.trials)]
                for effect in (0, EFFECT, -EFFECT)
            )
            wanted = ((equal, PROMOTED), (better, PROMOTED), (worse, ROLLED_BACK))
            shares = [np.mean([outcome == own for outcome, _ in ends]) for ends, own in wanted]
            median = np.median([count for _, count in better])
            print(f"| {name} | {share} |", *(f"{x:.1%} |" for x in shares), f"{median:,.0f} |")
            is_sound &= shares[0] <= RISK and (share < 0.5 or min(shares[1:]) >= 0.9)
    sys.exit(not is_sound)


if __name__ == "__main__":
    main()
