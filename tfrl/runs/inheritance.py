"""What a run takes over from the one that it starts from (`init_from`). No TensorFlow."""

import re
from collections.abc import Mapping
from typing import Any

from tfrl.configs.registry import Algorithm
from tfrl.errors import UsageError
from tfrl.runs.directory import RunDirectory, is_finetuning

# The log deviation with which a policy from a log starts to explore. Its own measures its fit.
_LOG_STD_AFTER_A_LOG = -1.0


def inherited_settings(
    parent: RunDirectory,
    algorithm: Algorithm,
    learns_from: str,
    preset: Mapping[str, Any],
    given: Mapping[str, Any],
    code: Mapping[str, Any],
) -> dict[str, Any]:
    """The settings under which the parent's weights compute what they did. Refuses a conflict."""
    config = algorithm.config
    stored = parent.description(kind="sequence" if "text" in config.learns_from else "agent")
    if is_finetuning(stored) != config.is_pretrained:
        raise UsageError(
            f"Of {parent} and this run, only one tunes a pretrained model. To go on from a "
            "fine-tuning run, give its model too."
        )
    fields, theirs = config.fields(), dict(stored["settings"])
    own_network = [name for name in stored["user_code"] if name in ("model", "torso")]
    if own_network and not {"model", "torso"} & set(code):
        raise UsageError(
            f"{parent} used your own {own_network[0]}. To start from it, hand that in too: "
            f"--{own_network[0]}=module:name, or {own_network[0]}= in Python."
        )
    policy = parent.stored_policy("best") or parent.stored_policy("last")
    counts = [x for name, x in policy.items() if re.fullmatch(r"normalizers/\d+/count", name)]
    if "log" in stored and counts and not any(counts) and not stored["spaces"].get("features"):
        # It started from a network on raw inputs, and so never took the log's statistics.
        theirs["normalize_observations"] = False
    # Where the parent's algorithm lacks a setting, its network has none of what that adds.
    fixed = {k: theirs.get(k, fields[k].default) for k in config.fixed_by_parent if k in fields}
    if theirs.get("normalize_observations") is False:
        fixed["normalize_observations"] = False
    if "encode" in fields:
        # Its spaces also hold the choices that came with its environment or its log.
        fixed["encode"] = stored["spaces"].get("encode", {})
    for name, value in fixed.items():
        applies = name in ("normalize_observations", "encode") or not own_network
        if (
            applies
            and name in given
            and config.coerce(name, given[name]) != config.coerce(name, value)
        ):
            raise UsageError(
                f"{name} is {value} in init_from, so its weights would compute something else "
                f"with {given[name]}. Leave {name} out."
            )
    log_std = preset.get("log_std_init", _LOG_STD_AFTER_A_LOG) if "log" in stored else None
    inherited = {name: theirs[name] for name in config.inherited if name in theirs}
    if learns_from != "env":
        # Only episodes of the policy itself show what it costs.
        inherited.pop("cost_limits", None)
    elif theirs.get("cost_limits") and "cost_limits" not in fields:
        raise UsageError(
            f"{parent} keeps cost_limits, which {algorithm.name} cannot. Go on with "
            f"{stored['algorithm']}. To drop the limits, give model=tfrl.load(RUN).model in place "
            "of init_from."
        )
    # A preset's other settings were tuned for its discount.
    inherited |= {"gamma": preset["gamma"]} if "gamma" in preset else {}
    return inherited | {"log_std_init": log_std if "env" in config.learns_from else None} | fixed
