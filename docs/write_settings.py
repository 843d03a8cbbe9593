"""Writes settings.md from the configs: python docs/write_settings.py"""

from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tfrl.configs.base import Config
from tfrl.configs.offline import DataConfig
from tfrl.configs.registry import ALGORITHMS
from tfrl.configs.run import RunConfig

PAGE = Path(__file__).with_name("settings.md")
INTRODUCTION = """\
# Settings

<!-- Generated from tfrl/configs by `python docs/write_settings.py`. Do not edit. -->

Each setting is a keyword argument of `tfrl.train` and a flag of `tfrl train`: `hidden=(256, 256)`
or `--hidden=256,256`, `max_grad_norm=None` or `--max_grad_norm=none`. What you give wins over a
[preset](getting-started.md#presets), and a preset over the defaults here. A default written
`a / b / c` is that of a [small, a medium and a large task](algorithms.md#defaults). Counts of
steps are environment steps, summed over all environments.
"""
LIMITS = {"minimum": "≥", "above": ">", "maximum": "≤", "below": "<"}


def render() -> str:
    # Algorithms that users register are classes, where tfrl's own are paths.
    own = {name: entry.config for name, entry in ALGORITHMS.items() if isinstance(entry.agent, str)}
    owners: dict[tuple[str, str], list[str]] = defaultdict(list)
    for algorithm, config in own.items():
        for name, field in config.fields().items():
            owners[name, describe(field.metadata)].append(algorithm)
    titles = ["The run", "Training from a log", "Every algorithm", "Several algorithms", *own]
    sections: dict[str, list[str]] = {title: [] for title in titles}
    for title, config in zip(titles, (RunConfig, DataConfig), strict=False):
        for name, field in config.fields().items():
            default = f"`{config.default_text(name)}`"
            sections[title].append(f"| `{name}` | {default} | {describe(field.metadata)} |")
    for (name, text), algorithms in owners.items():
        title = {1: algorithms[0], len(own): titles[2]}.get(len(algorithms), titles[3])
        cell = defaults(name, {key: own[key] for key in algorithms}, name_all=title == titles[3])
        sections[title].append(f"| `{name}` | {cell} | {text} |")
    return "\n".join([INTRODUCTION, *(section(*item) for item in sections.items() if item[1])])


def section(title: str, rows: list[str]) -> str:
    return "\n".join([f"## {title}\n", "| Setting | Default | Meaning |\n|---|---|---|", *rows, ""])


def defaults(name: str, configs: Mapping[str, type[Config]], *, name_all: bool) -> str:
    """Each default with its algorithms. The commonest comes first, bare unless `name_all`."""
    users: dict[str, list[str]] = defaultdict(list)
    for algorithm, config in configs.items():
        users[config.default_text(name)].append(algorithm)
    ranked = sorted(users.items(), key=lambda item: -len(item[1]))
    return "; ".join(
        f"`{value}` ({', '.join(names)})" if rank or name_all else f"`{value}`"
        for rank, (value, names) in enumerate(ranked)
    )


def describe(field: Mapping[str, Any]) -> str:
    allowed = [f"`{choice}`" for choice in field["choices"] or ()]
    allowed += [f"{sign} {field[key]}" for key, sign in LIMITS.items() if field[key] is not None]
    text = field["help"] + (f" ({', '.join(allowed)})" if allowed else "")
    return str(text).replace("|", r"\|")


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
