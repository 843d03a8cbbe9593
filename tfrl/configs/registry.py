"""Algorithms by name. An agent's module, and with it TensorFlow, loads only when asked for."""

import dataclasses
import functools
import pkgutil
from typing import Any

from tfrl.configs import algorithms, bandit, imitation, llm, offline, sequence
from tfrl.configs.learner import LearnerConfig
from tfrl.errors import UsageError, import_user_code, suggest


@dataclasses.dataclass(frozen=True)
class Algorithm:
    """`agent` is the user's class, or the `module:Class` path of one of tfrl's."""

    name: str
    config: type[LearnerConfig]
    agent: str | type[Any]

    @property
    def is_stock(self) -> bool:
        return isinstance(self.agent, str)

    def agent_class(self) -> Any:
        return pkgutil.resolve_name(self.agent) if isinstance(self.agent, str) else self.agent

    def stock_base(self) -> "Algorithm | None":
        """This algorithm if it is tfrl's, or else the nearest of tfrl's that its class extends."""
        if self.is_stock:
            return self
        stock = {algorithm.agent: algorithm for algorithm in ALGORITHMS.values()}
        bases = map(code_name, self.agent_class().__mro__)
        return next((stock[base] for base in bases if base in stock), None)


def _by_name(package: str, **rows: tuple[type[LearnerConfig], str]) -> dict[str, Algorithm]:
    return {name: Algorithm(name, kind, f"{package}.{path}") for name, (kind, path) in rows.items()}


ALGORITHMS = _by_name(
    "tfrl.agents",
    a2c=(algorithms.A2CConfig, "a2c:A2C"),
    ppo=(algorithms.PPOConfig, "ppo:PPO"),
    trpo=(algorithms.TRPOConfig, "trpo:TRPO"),
    acer=(algorithms.ACERConfig, "acer:ACER"),
    impala=(algorithms.IMPALAConfig, "impala:IMPALA"),
    nstep_q=(algorithms.NStepQConfig, "nstep_q:NStepQ"),
    pqn=(algorithms.PQNConfig, "pqn:PQN"),
    dqn=(algorithms.DQNConfig, "dqn:DQN"),
    ddpg=(algorithms.DDPGConfig, "td3:DDPG"),
    td3=(algorithms.TD3Config, "td3:TD3"),
    sac=(algorithms.SACConfig, "sac:SAC"),
    crossq=(algorithms.CrossQConfig, "crossq:CrossQ"),
    bandit=(bandit.BanditConfig, "bandit:Bandit"),
    cql=(offline.CQLConfig, "cql:CQL"),
    parametric_dqn=(offline.ParametricDQNConfig, "parametric_dqn:ParametricDQN"),
    td3_bc=(offline.TD3BCConfig, "td3_bc:TD3BC"),
    iql=(offline.IQLConfig, "iql:IQL"),
    bc=(offline.BCConfig, "bc:BC"),
    gail=(imitation.GAILConfig, "gail:GAIL"),
    dagger=(imitation.DAggerConfig, "dagger:DAgger"),
)
# Apart from the agents, because users give these names to algorithms of their own.
DECODER_ALGORITHMS = _by_name(
    "tfrl.text",
    likelihood=(sequence.LikelihoodDecoderConfig, "text_model:LikelihoodLearner"),
    reinforce=(sequence.ReinforceDecoderConfig, "text_model:ReinforceLearner"),
    actor_critic=(sequence.ActorCriticDecoderConfig, "text_model:ActorCriticLearner"),
)
# For a pretrained language model.
FINETUNE_ALGORITHMS = _by_name(
    "tfrl.text.llm",
    grpo=(llm.GRPOConfig, "algorithms:GRPO"),
    reinforce=(llm.FinetuneReinforceConfig, "algorithms:Reinforce"),
    actor_critic=(llm.FinetuneActorCriticConfig, "algorithms:ActorCritic"),
)


def register_algorithm(name: str, agent: type[Any]) -> None:
    """Makes an `Agent` subclass available to `train` and `load` under `name`.

    Args:
        name: What `train` and `--algo` call it.
        agent: The class.

    Examples:
        >>> class MyPPO(tfrl.PPO): ...
        >>> tfrl.register_algorithm("my_ppo", MyPPO)
    """
    if name in ALGORITHMS and ALGORITHMS[name].is_stock:
        raise UsageError(f"{name!r} is one of tfrl's own algorithms. Choose another name.")
    ALGORITHMS[name] = _of_class(name, agent)


def find_algorithm(algo: Any, *, with_model: bool = False) -> Algorithm:
    """By a name, an `Agent` subclass or its `module:Class`, which the user must have given."""
    if isinstance(algo, str) and ":" in algo and algo not in ALGORITHMS:
        algo = import_user_code(algo, "algorithm")
    if not isinstance(algo, str):
        paths = (algo, code_name(algo))
        known = (algorithm for algorithm in ALGORITHMS.values() if algorithm.agent in paths)
        return next(known, None) or _of_class(code_name(algo), algo)
    for_text = FINETUNE_ALGORITHMS | DECODER_ALGORITHMS
    for_text |= FINETUNE_ALGORITHMS if with_model else {}
    if (algorithm := ALGORITHMS.get(algo) or for_text.get(algo)) is None:
        hint = suggest(algo.lower(), ALGORITHMS) or f" Known: {', '.join(ALGORITHMS)}."
        raise UsageError(f"Unknown algorithm {algo!r}.{hint} Give your own as module:Class.")
    return algorithm


def stored_algorithm(name: str, kind: str, algo: Any = None) -> Algorithm:
    """That of a stored run of `kind`: agent, sequence or finetune. Only `algo` may be imported."""
    tables = {"sequence": DECODER_ALGORITHMS, "finetune": FINETUNE_ALGORITHMS}
    stored = tables.get(kind, ALGORITHMS).get(name)
    if algo is None or (algo == name and stored):
        if stored is None:
            raise UsageError(
                f"Unknown algorithm {name!r}, and tfrl imports nothing that a stored file names. "
                "If it is yours, hand it in with --algo=module:Class, or algo= in Python."
            )
        return stored
    given = find_algorithm(algo)
    # The user's class may have moved to another module since.
    if given.name != name and (given.is_stock or stored):
        raise UsageError(
            f"The run has algorithm={name!r}, and resuming cannot change that to {given.name!r}. "
            "Start a new run from its weights with init_from."
        )
    return dataclasses.replace(given, name=name)


def code_name(code: Any) -> str:
    """The `module:name` of a class or a function, or else of the object's class."""
    named = code if hasattr(code, "__qualname__") else type(code)
    return f"{named.__module__}:{named.__qualname__}"


def given_name(code: Any) -> Any:
    """What a run stores of an argument that may be code: its name, or else the argument itself."""
    if isinstance(code, functools.partial):
        return given_name(code.func)
    return code_name(code) if callable(code) else code


def reward_name(reward: Any) -> str:
    """The same for one reward or a list of them."""
    several = reward if isinstance(reward, list | tuple) else [reward]
    return ",".join(str(given_name(one)) for one in several)


def _of_class(name: str, agent: Any) -> Algorithm:
    if not (isinstance(agent, type) and hasattr(agent, "config_class")):
        raise UsageError(
            f"An algorithm is a subclass of tfrl.Agent with a config_class, got {agent!r:.60}."
        )
    return Algorithm(name, agent.config_class, agent)
