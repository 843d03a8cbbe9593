"""Which logs each model has learned from, and a verdict in which their rows do not count."""

import dataclasses
import math
import statistics
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tfrl.estimators.diagnostics import Doubt
from tfrl.estimators.learned_rows import LearnedRows
from tfrl.estimators.result import Estimate, OpeResult
from tfrl.logs import Log
from tfrl.spaces.description import Spaces

_REMEDY = "If this log was recorded after training, say so with fresh=True (--fresh)."
_UNKNOWN_ROWS = Doubt(
    "The policy does not know which rows it learned from, as it learned online, or comes from an "
    "earlier release or from no run. Give its logs as learned_from (--learned_from), and their "
    f"rows are left out. {_REMEDY}",
    "the policy may have learned from these rows",
)
_NOTHING_LEFT = Doubt(
    "The policy learned from every one of these episodes, so the estimates are optimistic. Use a "
    "newer log.",
    "the policy learned from every episode",
)
_MAYBE_COPIES = Doubt(
    "Many rows equal rows that the policy learned from. The features take few values, so that may "
    f"be chance, or they may be the same rows in another order. {_REMEDY}",
    "Rows that the policy learned from may be among these, and could explain the result.",
)


@dataclasses.dataclass(frozen=True)
class LearnedLog:
    """A log that a model or one of its ancestors has learned from.

    Attributes:
        rows: All of them, as held-out ones pick the best policy. `None` if they are not known.
        fingerprint: The log's, if the model's own run read it, and not an ancestor.
        held_out: How many rows that run held out.
    """

    rows: LearnedRows | None
    fingerprint: str | None = None
    held_out: int = 0


# By model. One that no run has trained or loaded is absent.
LEARNED_LOGS: weakref.WeakKeyDictionary[Any, list[LearnedLog]] = weakref.WeakKeyDictionary()


def judge_unseen(
    judge: Callable[..., OpeResult],
    log: Log,
    learned: Sequence[tuple[LearnedLog, Spaces]],
    *,
    held_out: tuple[Log, Spaces] | None = None,
    doubts: Sequence[Doubt] = (),
    fresh: bool = False,
) -> OpeResult:
    """Calls `judge(part, doubts=...)` on the episodes of `log` that have no `learned` row.

    Args:
        learned: Each log, with the spaces of the model that learned from it.
        held_out: A selection from `log`, and the spaces of a model that learned from the rest.
            Only its episodes are judged, less those that `log` holds twice.
        doubts: Those that the caller has already.
        fresh: The user says that the log is newer, so only a proven copy is left out.
    """
    pairs = [(x.rows, LearnedRows.of(log, spaces, x.rows)) for x, spaces in learned if x.rows]
    doubts = [*doubts, _UNKNOWN_ROWS] if len(pairs) < len(learned) and not fresh else [*doubts]
    episode, unseen, among = log.episode, np.ones(len(log), bool), held_out[0] if held_out else log
    for old, new in pairs:
        unseen &= ~np.isin(episode, episode[old.copies(new)])
    judged = np.isin(log.state_index, among.state_index)
    if held_out:
        repeats = LearnedRows.of(log, held_out[1]).repeats(episode, learned=~judged)
        if count := len(np.unique(episode[repeats & judged])):
            doubts.append(Doubt(f"{count:,} held-out episodes are copies of others in the log."))
        judged &= ~np.isin(episode, episode[repeats])
    judged &= unseen
    if not judged.any():
        result = judge(among, doubts=[*doubts, _NOTHING_LEFT])
        return dataclasses.replace(result, gain=Estimate(math.nan, math.nan, math.nan))
    part = among if judged.sum() == len(among) else log.keeping(judged)
    if left_out := among.num_episodes - part.num_episodes:
        doubts.append(Doubt(f"The policy learned from {left_out:,} episodes, which are left out."))
    result = judge(part, doubts=doubts)
    if fresh or result.verdict == "unknown":
        return result
    optimism = max((old.optimism(new, episode, unseen) for old, new in pairs), default=0.0)
    low, high = result.gain.low, result.gain.high
    error = (high - low) / (2 * statistics.NormalDist().inv_cdf((1 + result.confidence) / 2))
    if min(abs(low), abs(high)) > optimism * error:
        return result
    assert _MAYBE_COPIES.reason
    warnings = (*result.warnings, _MAYBE_COPIES.warning)
    return dataclasses.replace(
        result, verdict="unknown", reason=_MAYBE_COPIES.reason, warnings=warnings
    )
