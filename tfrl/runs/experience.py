"""What a request hands an algorithm to learn from: an environment, a log or text. No TensorFlow."""

import os
from collections.abc import Mapping
from typing import Any, NamedTuple

from tfrl.configs.registry import Algorithm
from tfrl.errors import UsageError
from tfrl.runs.datasets import DATASETS, DEMO_SETTINGS, SOURCES, Dataset
from tfrl.runs.request import Request, split_settings


class Experience(NamedTuple):
    """A request, sorted by what it learns from.

    Attributes:
        kind: "env", "log" or "text".
        env: Where it learns; from a log, where it is evaluated.
        steps: The length that was asked for, if any.
        settings: The others that were given.
    """

    kind: str
    env: Any
    eval_env: Any
    steps: Any
    datasets: dict[str, Dataset]
    settings: dict[str, Any]


def new_experience(algorithm: Algorithm, request: Request) -> Experience:
    found = _sorted(_learns_from(algorithm, request), request)
    datasets, settings = _datasets(algorithm, found.kind, found.settings)
    return found._replace(datasets=datasets, settings=settings)


def resumed_experience(kind: str, stored: Mapping[str, Dataset], request: Request) -> Experience:
    """The `stored` datasets may have moved."""
    found, datasets = _sorted(kind, request), {}
    settings = found.settings
    for role, dataset in stored.items():
        about_dataset, settings = split_settings(settings, _setting_names(role))
        datasets[role] = dataset.resumed(about_dataset)
    return found._replace(datasets=datasets, settings=settings)


def _sorted(kind: str, request: Request) -> Experience:
    env, eval_env, steps, settings = (
        request.env,
        request.eval_env,
        request.steps,
        dict(request.settings),
    )
    if kind == "log":
        env, eval_env = eval_env if env is None else env, None
    if kind != "env" and "updates" in settings:
        if steps is not None:
            raise UsageError("Give either steps or updates: from a log or text they are the same.")
        steps = settings.pop("updates")
    return Experience(kind, env, eval_env, steps, {}, settings)


def _setting_names(role: str) -> Any:
    return DEMO_SETTINGS if role == "demos" else DATASETS[role].fields()


def _learns_from(algorithm: Algorithm, request: Request) -> str:
    """Which of the kinds of experience that the algorithm can use the request hands it."""
    name, kinds = algorithm.name, algorithm.config.learns_from
    about_log, _ = split_settings(request.settings, [*DATASETS["log"].fields(), "updates"])
    if algorithm.config.is_pretrained:
        given = request.arguments()
        if unused := [k for k in given if k in ("env", "eval_env", "torso")]:
            raise UsageError(f"{name} tunes a language model on prompts, and takes no {unused[0]}.")
        if not {"model", "init_from"} & set(given) or given.get("data") is None:
            raise UsageError(
                f"{name} needs a pretrained model and prompts: "
                "--model=hf://distilbert/distilgpt2 --data=prompts.txt."
            )
        return "text"
    if "text" in kinds:
        if not isinstance(about_log.get("data"), str | os.PathLike | None) or (
            "validation_data" in request.code
        ):
            raise UsageError(f"{name} reads its pairs from files. For prompts, give a model too.")
        if unused := [k for k in request.arguments() if k in ("env", "eval_env", "model", "torso")]:
            raise UsageError(f"{name} trains the stock decoder on text, and takes no {unused[0]}.")
        return "text"
    if request.settings.get("prefill") is not None:
        _check_prefill(algorithm, request)
        return "env"
    about_log.pop("prefill", None)
    if "prefill_share" in request.settings:
        raise UsageError("prefill_share has no effect without prefill.")
    has_demos = about_log.get("demos") is not None or about_log.get("demo_episodes")
    if has_demos and not algorithm.config.imitates:
        raise UsageError(
            f"{name} takes no demos or demo_episodes. Use gail or bc; ppo and trpo can start "
            "from a bc run with init_from."
        )
    if "log" in kinds and (about_log or "env" not in kinds):
        return "log"
    if about_log and not algorithm.config.imitates:
        raise UsageError(
            f"{name} needs an environment, and takes no {min(about_log)}. From a log, use iql, "
            "cql, dqn, parametric_dqn, td3_bc or bc."
        )
    if request.env is None:
        raise UsageError(
            "A new run needs an algorithm and an environment: --algo=ppo --env=CartPole-v1."
        )
    return "env"


def _check_prefill(algorithm: Algorithm, request: Request) -> None:
    if "prefill_share" not in algorithm.config.fields():
        raise UsageError(
            f"{algorithm.name} has no replay for prefill to join. Use dqn, sac, crossq or td3; "
            "ppo and trpo can start from a bc run with init_from."
        )
    if request.env is None:
        alone = ", or use data" if "log" in algorithm.config.learns_from else ""
        raise UsageError(f"prefill adds a log to a run in an environment. Give env{alone}.")
    for name in ("data", "demos", "updates", "held_out"):
        if request.settings.get(name) is not None:
            raise UsageError(f"A run with prefill learns in its environment, and takes no {name}.")


def _datasets(
    algorithm: Algorithm, kind: str, given: Mapping[str, Any]
) -> tuple[dict[str, Dataset], dict[str, Any]]:
    """What the `given` settings say to read, and the other settings."""
    imitates = algorithm.config.imitates
    if kind == "env" and given.get("prefill") is not None:
        kind = "prefill"
    elif kind == "env" and imitates:
        kind = "demos"
    elif kind == "env":
        return {}, split_settings(given, ["prefill"])[1]
    names = _setting_names(kind)
    about, others = split_settings(given, names)
    named = [name for name in SOURCES if about.get(name) is not None]
    if len(named) > 1:
        raise UsageError("Give either data or demos, not both.")
    if not named:
        example = "--algo=bc --demos=expert.npz" if imitates else "--algo=cql --data=log.csv"
        raise UsageError(
            {
                "demos": f"{algorithm.name} needs demonstrations: --demos=expert.npz.",
                "log": f"Training from a log needs an algorithm and data: {example}.",
                "text": f"{algorithm.name} needs a file of text pairs: --data=train.tsv.",
            }[kind]
        )
    return {kind: Dataset.resolve(named[0], DATASETS[kind], about)}, others
