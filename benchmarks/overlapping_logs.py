"""Trials for verdicts.py: a policy is judged on logs that hold rows which it learned from.

Each trial gives one verdict for each kind of log. Those "unguarded" are of the same policy as a
plain function, which knows no rows.
"""

import functools
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import tfrl
from tfrl.configs.ope import OpeConfig
from tfrl.estimators.estimate import estimate
from tfrl.estimators.learned_rows import LearnedRows
from tfrl.estimators.policies import ColumnPolicy
from tfrl.estimators.unseen import LearnedLog, judge_unseen
from tfrl.logs.spaces import spaces_for

OLD_ROWS, NEW_ROWS, FEATURES, UPDATES = 2000, 500, 40, 1500
# Training takes most of the time, so trials share a policy. Each has new rows of its own.
TRIALS_PER_POLICY = 5
SEGMENTS = (3, 30, 300)
# They trade a little precision for time, since the trials make thousands of estimates.
QUICK = {"resamples": 400, "folds": 3}


def overlapping(old: pd.DataFrame, new: pd.DataFrame, folder: str, seed: int) -> dict[str, Any]:
    """The four kinds of log. Each has all of the `new` rows."""
    grown = pd.concat([old, new])
    partial = pd.concat([old.sample(frac=0.5, random_state=seed), new])
    text = Path(folder, "log.csv")
    converted = grown.sample(frac=1, random_state=seed + 1)[grown.columns[::-1]]
    converted.to_csv(text, sep=";", decimal=",", float_format="%.3f", index=False)
    return {
        "grown": grown,
        "reordered": grown.sample(frac=1, random_state=seed),
        "partial": partial.sample(frac=1, random_state=seed),
        "converted": text,
    }


@functools.lru_cache(maxsize=1)
def _policy(seed: int, gain: float) -> tuple[pd.DataFrame, Any]:
    old = _noise(OLD_ROWS, gain, np.random.default_rng([seed, gain > 0, 0]))
    settings = {"updates": UPDATES, "eval_every": 0, "progress": False}
    return old, tfrl.train("cql", data=old, seed=seed, **settings).agent


def _noise(rows: int, gain: float, rng: np.random.Generator) -> pd.DataFrame:
    features = pd.DataFrame(rng.normal(size=(rows, FEATURES))).add_prefix("x")
    return _with_outcomes(features, gain, rng)


def trained(seed: int, gain: float) -> dict[str, Any]:
    """`cql` on noise features. Action 1 pays `gain` more than action 0, with noise of 1."""
    old, agent = _policy(seed // TRIALS_PER_POLICY, gain)
    new = _noise(NEW_ROWS, gain, np.random.default_rng([seed, gain > 0, 1]))

    def function(states: np.ndarray, offered: np.ndarray) -> np.ndarray:
        return np.eye(2)[agent.model.step(states, deterministic=True).action]

    with tempfile.TemporaryDirectory() as folder:
        logs = overlapping(old, new, folder, seed)
        results = {kind: tfrl.ope(log, agent, **QUICK) for kind, log in logs.items()}
    if gain:
        results["new rows alone, unguarded"] = tfrl.ope(new, function, **QUICK)
    elif seed % TRIALS_PER_POLICY == 0:
        results["grown, unguarded"] = tfrl.ope(logs["grown"], function, **QUICK)
    name = "cql with a gain" if gain else "cql without a gain"
    return {
        "verdicts": {f"{name}, {kind}": result.verdict for kind, result in results.items()},
        "episodes": [result.episodes for result in results.values()],
    }


def discrete(seed: int) -> dict[str, Any]:
    """The only feature is a segment, so new rows equal old ones by chance.

    The policy takes the action with the higher old mean in each segment: none fits noise more.
    """
    rng, verdicts = np.random.default_rng([seed, 2, 2]), {}
    segments = SEGMENTS[seed % len(SEGMENTS)]
    for gain in (0.0, 0.2, 0.4):
        features = pd.DataFrame({"segment": rng.integers(segments, size=2 * OLD_ROWS)})
        table = _with_outcomes(features, gain, rng)
        old, new = table[:OLD_ROWS], table[OLD_ROWS:]
        judge = functools.partial(_table_verdict, old, segments)
        if gain:
            found = {"grown": judge(table), "new rows alone": judge(new)}
            found["new rows alone, fresh=True"] = judge(new, fresh=True)
        else:
            with tempfile.TemporaryDirectory() as folder:
                logs = overlapping(old, new[:NEW_ROWS], folder, seed)
                found = {kind: judge(log) for kind, log in logs.items()}
            found["reordered, unguarded"] = judge(logs["reordered"], fresh=True)
        verdicts |= {f"table with a gain of {gain}, {kind}": v for kind, v in found.items()}
    return {"verdicts": verdicts, "segments": segments}


def _table_verdict(old: pd.DataFrame, segments: int, data: Any, fresh: bool = False) -> str:
    means = old.groupby(["segment", "action"]).reward.mean().unstack().reindex(range(segments))
    best = means.fillna(0).to_numpy().argmax(axis=1)
    learned, log = tfrl.read_log(old), tfrl.read_log(data)
    spaces, chosen = spaces_for(learned, parametric=False), np.zeros(len(log.states))
    chosen[log.state_index] = best[log.observation[:, 0].astype(int)] == log.action
    judge = functools.partial(estimate, policy=ColumnPolicy(chosen), config=OpeConfig(**QUICK))
    rows = LearnedLog(LearnedRows.of(learned, spaces))
    return judge_unseen(judge, log, [(rows, spaces)], fresh=fresh).verdict


def _with_outcomes(features: pd.DataFrame, gain: float, rng: np.random.Generator) -> pd.DataFrame:
    action = rng.integers(2, size=len(features))
    reward = gain * action + rng.normal(size=len(features))
    return features.assign(action=action, propensity=0.5, reward=reward)


PARTS: dict[str, tuple[Callable[[int], dict[str, Any]], int]] = {
    "overlap": (functools.partial(trained, gain=0.0), 200),
    "gain": (functools.partial(trained, gain=0.4), 40),
    "discrete": (discrete, 200),
}
