"""`ope`: from whatever a user hands in as a log and as policies, to estimates and a verdict."""

import functools
import inspect
import logging
from collections.abc import Mapping, Sequence
from typing import Any

from tfrl.configs.ope import LogConfig, OpeConfig
from tfrl.errors import UsageError
from tfrl.estimators.estimate import estimate
from tfrl.estimators.learned_rows import LearnedRows
from tfrl.estimators.policies import Policy, uniform
from tfrl.estimators.reading import OwnLog, arguments_for, differences, without_ignored
from tfrl.estimators.result import OpeResult
from tfrl.estimators.unseen import LEARNED_LOGS, LearnedLog, judge_unseen
from tfrl.logs import Log, read_log
from tfrl.logs.spaces import in_listed_order

COLUMN = "column:"


def ope(
    data: Any,
    policy: Any,
    *,
    baseline: Any = None,
    learned_from: Any = None,
    fresh: bool = False,
    **settings: Any,
) -> OpeResult:
    """Estimates what `policy` would earn, from episodes of another policy, and if that is more.

    Episodes that an agent or its ancestors learned from are left out.

    Args:
        data: A `Log`, or anything that `read_log` reads. It is read as the policy's own log was.
        policy: One of
            - an agent, as `tfrl.load` returns it, or a `Policy`;
            - a rule: a function from one observation, and perhaps its `mask`, to an action;
            - "uniform";
            - "column:NAME", a column of `data` with the probability of each row's logged action,
              or with a list of the probabilities of all actions on offer;
            - the same as an array `[N]` or `[N, K]`, in the order of `data`;
            - a function of two arguments, from raw states `[n, F]` and the actions on offer
              `[n, K]` (-1 for none) to probabilities `[n, K]`, or to continuous actions `[n, A]`.
        baseline: A second policy to compare with, in place of the one that wrote the log.
        learned_from: The log, or a list of all logs, of an agent that does not know its own rows:
            a `Policy`, or one of an earlier release, from a `.keras` file, or trained by hand.
        fresh: Says that `data` was recorded after training, where tfrl cannot tell.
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
    for item in given:
        log = in_listed_order(log, getattr(getattr(item, "model", item), "spaces", None))
    beside = next((item for item in given if _model(item) is not None), None)
    target, *other = (_as_policy(item, beside, log, data, reading, config) for item in given)
    doubts = list(dict.fromkeys(doubt for own in own_logs for doubt in differences(log, own)))
    judge = functools.partial(
        estimate, policy=target, config=config, baseline=other[0] if other else None
    )
    models = [model for item in given if (model := _model(item)) is not None]
    earlier = _earlier_logs(learned_from, reading or arguments_for(own_logs, {}, []))
    if earlier and not models:
        raise UsageError("learned_from needs an agent. For another policy, take those rows out.")
    learned = [(one, model.spaces) for model in models for one in _learned_by(model, earlier)]
    return judge_unseen(judge, log, learned, doubts=doubts, fresh=fresh)


def _earlier_logs(sources: Any, reading: Mapping[str, Any]) -> list[Log]:
    if not isinstance(sources, list | tuple) or (sources and isinstance(sources[0], Mapping)):
        sources = [] if sources is None else [sources]
    return [item if isinstance(item, Log) else read_log(item, **reading) for item in sources]


def _learned_by(model: Any, given: Sequence[Log]) -> list[LearnedLog]:
    """The logs that were `given` stand in for those whose rows the model does not know."""
    logs = LEARNED_LOGS.get(model, [LearnedLog(None)])
    named = [LearnedLog(LearnedRows.of(log, model.spaces)) for log in given]
    return [log for log in logs if log.rows or not named] + named


def _model(policy: Any) -> Any:
    model = getattr(policy, "model", policy)
    return model if hasattr(model, "action_value") else None


def _column_name(policy: Any) -> str | None:
    is_column = isinstance(policy, str) and policy.startswith(COLUMN)
    return policy.removeprefix(COLUMN) if is_column else None


def _as_policy(
    policy: Any, beside: Any, log: Log, data: Any, reading: Mapping[str, Any], config: OpeConfig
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
    if (model := _model(policy)) is not None:
        from tfrl.estimators.agent_policy import ExportedPolicy, ModelPolicy

        kind = ExportedPolicy if hasattr(model, "manifest") else ModelPolicy
        return kind(model, log, stochastic=not config.deterministic)
    if not callable(policy):
        raise UsageError(
            f"A policy must be an agent from tfrl.load, a tfrl.Policy, 'uniform', '{COLUMN}NAME', "
            f"an array of probabilities or a function; got {policy!r:.80}."
        )
    if _takes_batches(policy):
        return policy  # type: ignore[no-any-return]
    from tfrl.estimators.agent_policy import RulePolicy

    return RulePolicy(policy, log, beside)


def _takes_batches(function: Any) -> bool:
    """Whether it is `f(states, offered)`. A rule's second parameter is a mask, or an option."""
    parameters = inspect.signature(function).parameters.values()
    positional = [x for x in parameters if x.kind in (x.POSITIONAL_ONLY, x.POSITIONAL_OR_KEYWORD)]
    return any(x.kind is x.VAR_POSITIONAL for x in parameters) or any(
        (x.default is x.empty or x.default is None) and "mask" not in x.name
        for x in positional[1:2]
    )
