"""Plans a format-1 `seeds.json` or `study.json`, which held flags as typed. No TensorFlow."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tfrl.configs.flag_text import parse_value
from tfrl.configs.offline import DataConfig
from tfrl.configs.registry import stored_algorithm
from tfrl.configs.run import RunConfig
from tfrl.configs.tuning import TuneConfig
from tfrl.formats.logs import upgrade_datasets
from tfrl.formats.spaces import upgrade_environment
from tfrl.formats.sweeps import first_release_preset
from tfrl.runs.directory import RunDirectory
from tfrl.runs.json_values import settings_to_json
from tfrl.runs.planning import EVALUATIONS_PER_RUN, new_plan
from tfrl.runs.request import Request, split_settings

_OWN_FLAGS: dict[str, Any] = dict.fromkeys(
    ("algo", "env", "init_from", "preset", "model", "torso"), str
)
_OWN_FLAGS |= dict.fromkeys(("steps", "updates", "seed", "threads"), int)


def migrate_sweep(old: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    config = stored_algorithm(old["flags"]["algo"], "agent").config
    kinds = (
        _OWN_FLAGS | config.types() | RunConfig.types() | DataConfig.types() | TuneConfig.types()
    )
    options = {
        k: v if isinstance(v, int) else parse_value(k, v, kinds[k]) for k, v in old["flags"].items()
    }
    search, options = split_settings(options, TuneConfig.fields())
    record = {name: old[name] for name in ("seeds", "space") if name in old}
    record |= {"threads": options.pop("threads", None), "search": settings_to_json(search)}
    if not options.get("num_workers"):
        record["ray_address"] = options.pop("ray_address", None)
    # A seed that has begun knows the defaults and presets of its release.
    begun = min(folder.glob("seed-*/run.json"), default=None)
    plan = RunDirectory(begun.parent).description() if begun else _plan(options, "space" in old)
    plan["steps"] = options.get("steps") or options.get("updates") or plan["steps"]
    return record | {"plan": plan, "options": settings_to_json(options)}


def _plan(options: Mapping[str, Any], is_study: bool) -> dict[str, Any]:
    plan = new_plan(
        Request.of(**{**options, "preset": first_release_preset(dict(options))}), is_stored=True
    )
    stored = plan.describe()
    if is_study and not options.get("eval_every"):
        stored["run"]["eval_every"] = -(-plan.steps // EVALUATIONS_PER_RUN)
    return upgrade_datasets(upgrade_environment(stored))
