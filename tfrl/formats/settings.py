"""An algorithm's settings, as formats 1 and 2 stored them.

A setting that a run lacks takes today's default. So this writes out the value that the run had
wherever that default has changed since, and turns switches that are gone into what they meant.
"""

from typing import Any

Settings = dict[str, Any]
_NEVER = 10**9
_RATES = ("learning_rate", "critic_learning_rate")


def upgrade_settings(description: dict[str, Any]) -> dict[str, Any]:
    settings = upgrade_options(description["settings"])
    if description["kind"] == "agent":
        _keep_average_unused(settings, description["settings"].get("like_keras_fit", False))
        if "batch_size" in settings and "buffer_size" in settings:
            settings.setdefault("max_scaled_return", None)
            settings.setdefault("overlap", False)
        if "pessimism" in settings:
            settings = {"categorical": False, "weight_norm": False} | settings
        if settings.get("recurrent"):
            settings.setdefault("previous_action", False)
        # Format 1 had no such switch, and learned from a log's rewards as they are.
        scale_rewards = description["settings"].get("scale_rewards", False)
        if "log" in description:
            settings |= _from_a_log(settings, scale_rewards, bool(description["user_code"]))
        if "penalty" in settings:
            settings |= _penalty(settings, description)
    return description | {"settings": settings}


def upgrade_options(old: Settings) -> Settings:
    """Some or all of the settings under today's names."""
    settings = {name: value for name, value in old.items() if name != "like_keras_fit"}
    if settings.pop("scale_rewards", None) is False:
        settings.setdefault("normalize_rewards", False)
    schedules = {name: own for name in _RATES if (own := settings.pop(f"custom_{name}", None))}
    return settings | ({"schedules": schedules} if schedules else {})


def _keep_average_unused(settings: Settings, like_keras_fit: bool) -> None:
    """Without `ema_overwrite_frequency`, an average of the weights was stored but never read."""
    options = settings.get("optimizer_kwargs", {})
    if not like_keras_fit and options.get("use_ema") and not options.get("ema_overwrite_frequency"):
        settings["optimizer_kwargs"] = options | {"ema_overwrite_frequency": _NEVER}


def _from_a_log(settings: Settings, scale_rewards: bool | None, is_own_network: bool) -> Settings:
    """Observations were always standardised by the log. Rewards were in most runs."""
    if "buffer_size" not in settings:  # Cloning has no critic, so no units to keep.
        return {"normalize_observations": True, "normalize_rewards": True}
    in_reward_units = _has_reward_units(settings) if scale_rewards is None else not scale_rewards
    is_scaled = bool(scale_rewards or not (in_reward_units or is_own_network))
    found: Settings = {"normalize_observations": True, "normalize_rewards": is_scaled}
    if "quantiles" in settings and settings.get("shrinkage") is None and is_own_network:
        found["shrinkage"] = 0.0
    if "penalty" in settings and in_reward_units:
        found["relative_penalty"] = None
        found["loss"] = settings["loss"] or "huber"
    return found


def _has_reward_units(settings: Settings) -> bool:
    return (
        settings.get("loss") == "huber"
        or settings.get("td_error_clip") is not None
        or settings.get("penalty") is not None
        or settings.get("temperature", 1) != 1
        or not settings.get("tune_temperature", True)
    )


def _penalty(settings: Settings, description: dict[str, Any]) -> Settings:
    """The conservative penalty and its loss, where they were left to defaults of that release."""
    is_parametric, from_log = "target" in settings, "log" in description
    penalty, relative = settings["penalty"], settings.get("relative_penalty")
    if from_log and penalty is None and relative is not None:
        loss = settings["loss"] or (None if is_parametric else "mse")
        return {"relative_penalty": None if relative == 0.05 else relative, "loss": loss}
    if from_log and penalty is None and settings.get("target") != "sarsa":
        penalty = 0.5 if is_parametric else 0.25
    # Online, a penalty was in the units that the network learned in.
    is_relative = not from_log and settings["normalize_rewards"]
    given, other = (
        ("relative_penalty", "penalty") if is_relative else ("penalty", "relative_penalty")
    )
    return {given: penalty, other: None, "loss": settings["loss"] or "huber"}
