"""Finds the features that should not be features: ids, and leaks of the outcome."""

import re
from collections.abc import Iterator

import numpy as np

from tfrl.logs import Feature, Log
from tfrl.logs.schema import OTHER_CATEGORY

_MIN_ROWS, _MAX_ROWS, _MAX_CELLS = 100, 20_000, 10_000_000
_MIN_UNUSUAL_REWARDS = 10
_LEAK_SHARE = 0.75
_CLEAR_EFFECT = 4.0  # In standard errors.
_MIN_DISTINCT_IDS = 50
_ID_WORDS = {"id", "uid", "uuid", "guid", "userid", "user", "customer", "visitor", "session"}


def find_leaks(log: Log) -> dict[str, float]:
    """The features that alone explain most of the reward, each with the share that it explains.

    A feature of an episode's first step is also checked against the episode's return.
    """
    if log.schema.spaces is not None:
        return {}  # An environment wrote the observations, before it saw the action.
    leaks = _explained(log, log.state_index, log.reward)
    if log.num_episodes < len(log):
        leaks = _explained(log, log.state_index[log.step == 0], log.returns) | leaks
    return leaks


def find_ids(log: Log) -> list[str]:
    """The features whose values name a row or a user, and describe nothing."""
    states = log.states[_sample(log, log.state_index[log.step == 0])]
    if log.schema.spaces is not None or len(states) < _MIN_ROWS:
        return []
    features = zip(log.schema.features, states.T, strict=True)
    return [feature.name for feature, values in features if _is_id(feature, values)]


def suspect_warnings(log: Log, leaks: dict[str, float]) -> Iterator[str]:
    """A warning for each column with `leaks`, unless it behaves as a state does, and each id."""
    named = {_column(log, name): name for name in leaks if not _sets_the_reward(log, name)}
    for column, name in named.items():
        yield (
            f"{name!r} alone explains {leaks[name]:.0%} of the reward. If it was written after the "
            f"decision, it leaks the outcome: add ignore={column} to columns."
        )
    for name in find_ids(log):
        column = _column(log, name)
        remedy = f"Add ignore={column} to columns"
        if "episode" not in log.columns:
            remedy += f", or episode={column} if the rows that share a value form an episode"
        yield f"{name!r} looks like an id, but is read as a feature. {remedy}."


def _sets_the_reward(log: Log, name: str) -> bool:
    """Whether a feature that explains the reward shows that it was there before the decision."""
    values = log.states[log.state_index, [f.name for f in log.schema.features].index(name)]
    rows = _sample(log, np.arange(len(log)))
    rank = _ranks(log.reward[rows])
    share = _share(values[rows], rank)
    if share < _LEAK_SHARE:
        # It explains the return. An episode's total stays the same, and a state moves.
        return bool(np.mean((values != np.roll(values, 1))[log.step > 0]) > 0.5)
    # A state persists, so the row before foretells the reward too. No row foretells its luck.
    if _share(values[rows - 1], rank) > share / 2:
        return True
    if log.continuous:
        return False
    # An outcome carries the action's effect. A state is not moved by the action, whose effect on
    # the reward remains among rows of equal state.
    order = np.argsort(values[rows])
    rows, rank = rows[order], rank[order]
    action, foretold = log.action[rows], np.roll(rank, 1)
    weight = np.ones(len(rows)) if log.propensity is None else 1 / log.propensity[rows]
    return (
        _effect(action, weight, foretold) < _CLEAR_EFFECT < _effect(action, weight, rank - foretold)
    )


def _effect(action: np.ndarray, weight: np.ndarray, values: np.ndarray) -> float:
    """By how many standard errors the furthest action's weighted mean is from the overall one."""
    terms = weight * (values - np.average(values, weights=weight))
    share, own = np.bincount(action, weight) / weight.sum(), np.bincount(action, terms**2)
    # The overall mean is uncertain too, and may be all that varies.
    errors = np.sqrt((1 - share) ** 2 * own + share**2 * (own.sum() - own))
    return float(
        np.max(np.abs(np.bincount(action, terms))[errors > 0] / errors[errors > 0], initial=0)
    )


def _explained(log: Log, state_index: np.ndarray, outcome: np.ndarray) -> dict[str, float]:
    """The features that explain most of `outcome`, with their shares."""
    rows = _sample(log, np.arange(len(outcome)))
    usual = np.unique(outcome[rows], return_counts=True)[1].max()
    if len(rows) < _MIN_ROWS or len(rows) - usual < _MIN_UNUSUAL_REWARDS:
        return {}
    rank, columns = _ranks(outcome[rows]), log.states[state_index[rows]].T
    shares = {f.name: _share(x, rank) for f, x in zip(log.schema.features, columns, strict=True)}
    return {name: share for name, share in shares.items() if share >= _LEAK_SHARE}


def _ranks(outcome: np.ndarray) -> np.ndarray:
    """Ranks stand in for outcomes, so that a few large ones do not decide."""
    _, inverse, counts = np.unique(outcome, return_inverse=True, return_counts=True)
    return (np.cumsum(counts) - counts / 2)[inverse]


def _share(values: np.ndarray, outcome: np.ndarray) -> float:
    """Sorted by a feature, neighbours' outcomes differ only by what it leaves unexplained.

    So 1 - mean((y_i - y_i+1)^2) / (2 var y) estimates R^2 with no model to fit.
    """
    differences = np.diff(outcome[np.argsort(values)])
    return float(1 - np.mean(differences**2) / (2 * outcome.var())) if outcome.var() else 0.0


def _is_id(feature: Feature, values: np.ndarray) -> bool:
    """`values` holds one number or code for each episode."""
    values = values[~np.isnan(values)]
    distinct = np.unique(values)
    if len(distinct) < _MIN_DISTINCT_IDS or (distinct != np.round(distinct)).any():
        return False
    words = re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", feature.name)
    if words and words[-1].lower() in _ID_WORDS:
        return True
    if feature.categories is not None:
        return bool(len(distinct) + (values == OTHER_CATEGORY).sum() > len(values) / 2)
    # Counters and hashes never repeat, and are spread evenly. Amounts are not.
    even = np.linspace(distinct[0], distinct[-1], len(distinct))
    is_even = np.abs(distinct - even).max() < 0.1 * (even[-1] - even[0])
    return bool(is_even and len(distinct) > 0.95 * len(values))


def _sample(log: Log, rows: np.ndarray) -> np.ndarray:
    """Some of `rows`, shuffled, so that the file's order does not break ties."""
    count = min(_MAX_ROWS, _MAX_CELLS // max(len(log.schema.features), 1))
    return np.random.default_rng(0).permutation(rows)[:count]


def _column(log: Log, feature: str) -> str:
    """The column that holds a feature, which may be one key of a map or list."""
    columns = log.columns.get("state", ())
    if len(columns) == 1:
        return columns[0]
    return next((name for name in columns if feature.startswith(f"{name}.")), feature)
