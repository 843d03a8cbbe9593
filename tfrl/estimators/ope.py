"""`ope`: from whatever a user hands in as a log and as policies, to estimates and a verdict."""

import dataclasses
import functools
import logging
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from tfrl.configs.ope import LogConfig, OpeConfig
from tfrl.errors import UsageError
from tfrl.estimators.diagnostics import Doubt
from tfrl.estimators.estimate import estimate
from tfrl.estimators.policies import Policy, uniform
from tfrl.estimators.reading import OwnLog, arguments_for, differences, without_ignored
from tfrl.estimators.result import OpeResult
from tfrl.logs import Log, read_log
from tfrl.logs.fingerprint import fingerprint
from tfrl.logs.spaces import in_listed_order
from tfrl.origins import origin_of

COLUMN = "column:"


def ope(data: Any, policy: Any, *, baseline: Any = None, **settings: Any) -> OpeResult:
    """Estimates what `policy` would earn, from episodes of another policy, and if that is more.

    Args:
        data: A `Log`, or anything that `read_log` reads. It is read as the policy's own log was.
        policy: One of
            - an agent, as `tfrl.load` returns it;
            - "uniform";
            - "column:NAME", a column of `data` with the probability of each row's logged action,
              or with a list of the probabilities of all actions on offer;
            - the same as an array `[N]` or `[N, K]`, in the order of `data`;
            - a function from raw states `[n, F]` and the actions on offer `[n, K]` (-1 for none)
              to probabilities `[n, K]`, or to continuous actions `[n, A]`.
        baseline: A second policy to compare with, in place of the one that wrote the log.
        **settings: Fields of `OpeConfig`, such as `gamma`, `confidence` and `seed`; and arguments
            of `read_log`, such as `columns`, which win over those of the policy's own log.

    Returns:
        The `estimates`, the `gain` with its interval, and a `verdict` with its `reason`.

    Examples:
        >>> result = tfrl.ope("log.csv", "uniform")
        >>> verdict, least_gain = result.verdict, result.gain.low
    """
    reading = {name: settings.pop(name) for name in LogConfig.fields() if name in settings}
    reading = {name: value for name, value in reading.items() if value is not None}
    config = OpeConfig.from_dict(settings)
    given = [policy] if baseline is None else [policy, baseline]
    own_logs = [own for own in map(OwnLog.of, given) if own]
    columns = [name for name in map(_column_name, given) if name]
    if isinstance(data, Log):
        if reading or columns:
            what = ", ".join(reading) or f"{COLUMN}{columns[0]}"
            raise UsageError(f"{what} needs the log's file or table, and a Log is already read.")
        log = without_ignored(data, own_logs)
    else:
        reading = arguments_for(own_logs, reading, columns)
        log = read_log(data, **reading)
        logging.getLogger("tfrl").info("%s", log)
    digest = fingerprint(log)
    for item in given:
        log = in_listed_order(log, getattr(getattr(item, "model", item), "spaces", None))
    target, *other = (_as_policy(item, log, data, reading, config) for item in given)
    doubts = list(dict.fromkeys(doubt for own in own_logs for doubt in differences(log, own)))
    judge = functools.partial(
        estimate, policy=target, config=config, baseline=other[0] if other else None
    )
    origin = origin_of(policy)
    if origin.get("log", {}).get("fingerprint") == digest:
        return _on_its_training_log(judge, log, origin, doubts)
    if isinstance(data, str | os.PathLike) and _is_training_path(Path(data), origin):
        text = f"The policy learned from {data}. On rows that it held then, the gain is optimistic."
        doubts.append(Doubt(text))
    return judge(log, doubts=doubts)


def _is_training_path(path: Path, origin: Mapping[str, Any]) -> bool:
    stored = origin.get("log", {}).get("reading", {}).get("data")
    return stored is not None and Path(stored).resolve() == path.expanduser().resolve()


def _on_its_training_log(
    judge: Callable[..., OpeResult], log: Log, origin: Mapping[str, Any], doubts: list[Doubt]
) -> OpeResult:
    """A policy that fits a log's noise gains on it, so its held-out episodes must say so too."""
    warning = "The policy learned from this very log, so the gain is optimistic. Use a newer log."
    result = judge(log, doubts=[*doubts, Doubt(warning)])
    if result.verdict != "better":
        return result
    share = origin["log"]["reading"]["held_out"]
    if share and origin["run"]["eval_every"] and not origin["has_env"]:
        _, held_out = log.split(share, seed=origin["seed"])
        if judge(held_out, whole=log).verdict == "better":
            return result
    reason = "The policy learned from this log, and no held-out episodes confirm the gain."
    return dataclasses.replace(result, verdict="unknown", reason=reason)


def _column_name(policy: Any) -> str | None:
    is_column = isinstance(policy, str) and policy.startswith(COLUMN)
    return policy.removeprefix(COLUMN) if is_column else None


def _as_policy(
    policy: Any, log: Log, data: Any, reading: Mapping[str, Any], config: OpeConfig
) -> Policy:
    """Models need TensorFlow and columns pyarrow, so each is imported when it is needed."""
    if isinstance(policy, str) and policy == "uniform":
        return uniform
    if name := _column_name(policy):
        from tfrl.estimators.column_policy import from_column

        return from_column(log, data, reading, name)
    if hasattr(policy, "__array__") or isinstance(policy, list | tuple):
        from tfrl.estimators.column_policy import from_array

        return from_array(log, policy, by_transition=isinstance(data, Log))
    if hasattr(policy, "manifest"):
        raise UsageError("ope takes no tfrl.Policy. Give the agent behind it: tfrl.load(run_dir).")
    if hasattr(model := getattr(policy, "model", policy), "action_value"):
        from tfrl.estimators.agent_policy import ModelPolicy

        return ModelPolicy(model, log, stochastic=not config.deterministic)
    if not callable(policy):
        raise UsageError(
            f"A policy must be an agent from tfrl.load, 'uniform', '{COLUMN}NAME', an array of "
            f"probabilities or a function; got {policy!r:.80}."
        )
    return policy  # type: ignore[no-any-return]
