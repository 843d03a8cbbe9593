"""The state of a trainer or a learner, as formats 1 and 2 stored it."""

from collections.abc import Mapping
from typing import Any

from tfrl.formats.environments import migrate_rollouts
from tfrl.formats.positions import Part, name_variables, name_weights

State = dict[str, Any]
_CALLBACK_NAMES = {
    "Recorder": "logbook",
    "HeldOutSelection": "held_out",
    "StopOnPlateau": "plateau",
}


def is_first_format(trainer_state: Mapping[str, Any]) -> bool:
    return "unsettled_metrics" not in trainer_state.get("own", ())


def upgrade_trainer(
    old: Mapping[str, Any],
    present: Mapping[str, Any],
    parts: Mapping[str, Part],
    policy: Mapping[str, Any],
) -> State:
    """A trainer's state of format 1 in that of format 2, which trainers still have.

    Args:
        present: The state of the trainer that will load it.
        parts: Those of its learner.
        policy: That learner's policy.
    """
    if "progress" in old:
        return _decoder(old, present, parts, policy)
    best = old["own"]["best_weights"]
    return {
        "agent": old["agent"],
        "collector": _collector(old["collector"], present["collector"]),
        "episodes": old["episodes"],
        "callbacks": [[_CALLBACK_NAMES.get(name, name), own] for name, own in old["callbacks"]],
        "own": old["own"]
        | {"best_weights": best and name_weights(best, policy), "unsettled_metrics": None},
    }


def upgrade_agent(old: Mapping[str, Any], parts: Mapping[str, Part]) -> State:
    """An agent's state of format 1 or 2, for an agent that has these `parts`."""
    state = dict(old)
    if "variables" in state:
        state["parts"] = name_variables(state.pop("variables"), parts)
    stored = state["parts"]
    return state | {
        "parts": {name: _completed(own, parts.get(name), stored) for name, own in stored.items()}
    }


def _completed(own: Mapping[str, Any], part: Part | None, stored: Mapping[str, Any]) -> State:
    """With the present values of what these formats left out of a part."""
    if part is None:
        return dict(own)
    if part.weights:
        # A loss scale, and a target's copies of weights that are not float32.
        return {**part.state, **own}
    # A layer that only training calls was missing from the model, though an optimiser knew it.
    optimized = {name.rsplit("/", 2)[0] for other in stored.values() for name in other}
    late = {name: x for name, x in part.state.items() if name.rpartition("/")[0] in optimized}
    return {**late, **own}


def _collector(old: Mapping[str, Any], present: Mapping[str, Any]) -> State:
    if "variables" in old:  # Of an in-graph environment.
        returns, lengths = old["episodes"]
        variables = dict(zip(present["variables"], old["variables"], strict=False))
        return {
            "steps": old["steps"],
            "variables": variables,
            "returns": returns,
            "lengths": lengths,
        }
    if "workers" in old:
        return {**old, "workers": [migrate_rollouts(worker) for worker in old["workers"]]}
    return migrate_rollouts(old) if old else {}


def _decoder(
    old: Mapping[str, Any],
    present: Mapping[str, Any],
    parts: Mapping[str, Part],
    policy: Mapping[str, Any],
) -> State:
    progress, best = old["progress"], old["progress"]["best"]
    step, seconds = progress["step"], progress["seconds"]
    named = name_variables(old["variables"], parts)
    return {
        "agent": {"steps": step, "updates": old["updates"], "parts": named},
        "collector": {},
        "episodes": present["episodes"],
        "callbacks": [["logbook", {"sums": {}, "logged": {"step": step, "seconds": seconds}}]],
        "own": {
            "seconds": seconds,
            "time_spent": {},
            "evaluations": [(step, progress["scores"]["mean_return"])],
            "best_score": best["score"],
            "best_step": best["step"],
            "best_weights": name_weights(best["weights"], policy),
            "unsettled_metrics": None,
        },
    }
