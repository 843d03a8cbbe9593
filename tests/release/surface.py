"""The public surface as facts. `python -m tests.release.surface` adds new ones to the record.

Public are the names in `MODULES`, those of their members that the manual or an example mentions,
every setting and every flag.
"""

import importlib
import inspect
import json
import re
from pathlib import Path

from tfrl.cli.main import COMMANDS
from tfrl.configs.base import Config
from tfrl.configs.offline import DataConfig
from tfrl.configs.registry import ALGORITHMS
from tfrl.configs.run import RunConfig
from tfrl.configs.sequence import TRAINER_CONFIGS

ROOT = Path(__file__).parents[2]
RECORD = Path(__file__).with_name("surface.json")
# None stands for the module's `__all__`.
MODULES = {
    "tfrl": None,
    "tfrl.sequence": None,
    "tfrl.analysis.plot": ["plot_runs"],
    "tfrl.analysis.statistics": ["bootstrap_iqm"],
    "tfrl.agents.on_policy": ["OnPolicyAgent"],
    "tfrl.configs.agent": ["AgentConfig", "JointLossConfig", "OffPolicyConfig", "OnPolicyConfig"],
    "tfrl.configs.base": ["setting"],
    "tfrl.configs.offline": ["IQLConfig"],
    "tfrl.ops.control": ["fold", "merge_leading", "repeat"],
    "tfrl.ops.losses": ["clipped_surrogate_loss", "standardize", "td_loss", "weighted_mean"],
    "tfrl.ops.returns": ["generalized_advantages", "n_step_returns", "retrace_targets", "vtrace"],
}
# Classes that users get as results, under the call that returns them.
RESULTS = {
    "tfrl.evaluate()": "tfrl.training.evaluation:EvaluationResult",
    "tfrl.make_env()": "tfrl.envs.vector:Envs",
    "tfrl.read_log()": "tfrl.logs.log:Log",
    "tfrl.ope()": "tfrl.estimators.result:OpeResult",
    "tfrl.Run.episodes": "tfrl.training.episodes:Episodes",
    "tfrl.ActorCriticModel.step()": "tfrl.models.inputs:PolicyStep",
}


def call_facts(function):
    """What a caller relies on. A new optional parameter adds a fact, and changes none."""
    facts, required = [], []
    for position, parameter in enumerate(inspect.signature(function).parameters.values()):
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            facts.append("*" if parameter.kind == parameter.VAR_POSITIONAL else "**")
            continue
        fact = parameter.name
        if parameter.default is parameter.empty:
            required.append(parameter.name)
        elif isinstance(parameter.default, bool | int | float | str | tuple | None):
            fact += f"={parameter.default!r}"
        facts.append(fact if parameter.kind == parameter.KEYWORD_ONLY else f"{position}:{fact}")
    return [f"needs({','.join(required)})", *facts]


def class_facts(name, kind, is_public):
    """A class's attributes, and the calls of its methods under their own names."""
    own = [base for base in kind.__mro__ if base.__module__.startswith("tfrl.")]
    members = {member for base in own for member in (*vars(base), *inspect.get_annotations(base))}
    for base in own:
        # A docstring's example sets attributes of its own subclass.
        source = re.sub(r"(?m)^ *(>>>|\.\.\.) .*$", "", inspect.getsource(base))
        members.update(re.findall(r"self\.(\w+)", source))
    members = sorted(member for member in members if member[0] != "_" and is_public(member))
    facts = {name: [f".{member}" for member in members]}
    facts[name] += [
        f"is {base.__name__}" for base in kind.__mro__[1:] if issubclass(base, Exception)
    ]
    for member in members:
        holder = next((base for base in own if member in vars(base)), None)
        if holder and inspect.isfunction(method := vars(holder)[member]):
            facts[f"{name}.{member}"] = call_facts(method)
    return facts


def flags_of(command):
    module = importlib.import_module(f"tfrl.cli.{command}")
    values = module.FLAGS if hasattr(module, "FLAGS") else module.define_flags()
    return sorted(f"--{name}" for name in values)


def settings_of(config):
    fields = config.fields().items()
    choices = [f"{name}={choice}" for name, f in fields for choice in f.metadata["choices"] or ()]
    return sorted([*config.fields(), *choices])


def surface(is_public=lambda member: True):
    facts = {}
    for module_name, names in MODULES.items():
        module = importlib.import_module(module_name)
        for name in names or module.__all__:
            item, full = getattr(module, name), f"{module_name}.{name}"
            if not inspect.isclass(item):
                facts[full] = call_facts(item) if callable(item) else []
                continue
            facts |= class_facts(full, item, is_public)
            if inspect.isfunction(item.__init__) and not issubclass(item, Config):
                facts[full] += call_facts(item.__init__)
    for name, path in RESULTS.items():
        module_name, _, kind = path.partition(":")
        facts |= class_facts(name, getattr(importlib.import_module(module_name), kind), is_public)
    configs = {name: a.config for name, a in ALGORITHMS.items() if isinstance(a.agent, str)}
    configs |= {"run": RunConfig, "data": DataConfig, **TRAINER_CONFIGS}
    facts |= {f"settings of {name}": settings_of(config) for name, config in configs.items()}
    return facts | {f"tfrl {command}": flags_of(command) for command in COMMANDS}


def documented():
    files = [ROOT / "README.md", *(ROOT / "docs").glob("*.md"), *(ROOT / "examples").glob("*.py")]
    text = "\n".join(file.read_text(encoding="utf-8") for file in files)
    settings = {name for algorithm in ALGORITHMS.values() for name in algorithm.config.fields()}
    mentioned = {
        *re.findall(r"(?:\w\.| def )(\w+)", text),
        *set(re.findall(r"`(\w+)", text)) - settings,
        *re.findall(r"`(\w+)", (ROOT / "docs" / "api.md").read_text(encoding="utf-8")),
    }
    return surface(mentioned.__contains__)


def lacking(wanted, present):
    """The facts of `wanted` that are not `present`."""
    gaps = {name: [f for f in wanted[name] if f not in present.get(name, ())] for name in wanted}
    return {name: facts for name, facts in gaps.items() if facts or name not in present}


def recorded():
    return json.loads(RECORD.read_text(encoding="utf-8"))


if __name__ == "__main__":
    record = recorded() if RECORD.exists() else {}
    for name, facts in lacking(documented(), record).items():
        record[name] = [*record.get(name, ()), *facts]
    lines = (f"{json.dumps(name)}: {json.dumps(record[name])}" for name in sorted(record))
    RECORD.write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")
