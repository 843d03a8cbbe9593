"""What every algorithm shares: settings, a seeded model, counters and named state."""

import functools
import logging
import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, ClassVar, Generic, TypeVar

import keras
import numpy as np
import tensorflow as tf

from tfrl.configs.agent import AgentConfig
from tfrl.configs.limits import EVALUATED_COSTS, cost_limits_of
from tfrl.configs.runtime import runtime_variables
from tfrl.configs.schedules import scheduled
from tfrl.configs.sizes import LARGE, task_size, warmup_within
from tfrl.errors import UsageError
from tfrl.formats import FORMAT_VERSION
from tfrl.formats.checkpoints import upgrade_agent
from tfrl.models import provenance
from tfrl.models.base import Model
from tfrl.models.construction import building, make_model
from tfrl.models.given_actions import GivenActions
from tfrl.models.inputs import NoiseSpec
from tfrl.models.layer_state import LAYER_STATE, read_layer_state
from tfrl.models.sublayers import supports_xla
from tfrl.models.torsos import UserTorso
from tfrl.models.weight_names import named_variables, named_weights
from tfrl.ops.control import Metrics, merge_leading
from tfrl.optim.keras_optimizers import split_keras_objects
from tfrl.optim.optimization import Optimization
from tfrl.optim.optimizer import Optimizer
from tfrl.optim.rates import CRITIC_RATE, RATE
from tfrl.optim.target import Target
from tfrl.programs.compiled import Knobs, UpdateCompiler
from tfrl.programs.threads import choose_threads
from tfrl.programs.tracing import convolves_slowly, dependencies
from tfrl.replay.sources import Source
from tfrl.spaces.batch import Batch
from tfrl.spaces.description import Spaces
from tfrl.spaces.layout import map_structure
from tfrl.state import NamedVariables, State, Stateful, describe_parts, distinct_names, load_parts
from tfrl.teaching.guidance import Guidance, split_teacher
from tfrl.transforms.base import Transforms, as_transforms
from tfrl.transforms.costs import CostLimits
from tfrl.transforms.rewards import RewardScaling

ConfigT = TypeVar("ConfigT", bound=AgentConfig)
ModelT = TypeVar("ModelT", bound=Model)
StatefulT = TypeVar("StatefulT", bound=Stateful)


class Agent(Generic[ConfigT, ModelT]):
    """An algorithm: a model, and an update that learns from batches.

    A subclass names its `config_class` and `model_class`, and writes `default_model`, `setup` and
    `update`. What it creates through `make_optimizer`, `make_target` and `track` is checkpointed.

    Args:
        spaces: `env.spaces`.
        model: A class or function that is called with `spaces` under the seed, or a model, which
            keeps its weights.
        torso: A Keras layer, or a function that makes one, for the stock model.
        transforms: `Transform`s of what it learns from, in order.
        source: Where its transitions come from, if not from the algorithm's usual source.
        preset: Settings that lie under those that a trained `model` brings, and the given ones.
        seed: Decides the first weights and every random draw of training.
        **settings: Any field of the algorithm's config. `optimizer` may be a Keras optimiser, and
            a real number a Keras schedule or a function. `teacher` is a function of an observation,
            a `Policy` or an agent.

    Attributes:
        config: Its settings, with the defaults that follow from others filled in.
        parts: What its checkpoints hold, by name.

    Examples:
        >>> env = tfrl.make_env("CartPole-v1", num_envs=4)
        >>> agent = tfrl.A2C(env.spaces, seed=0)
        >>> metrics = agent.train_on_batch(tfrl.Trainer(agent, env).collect())
        >>> agent.updates
        1
    """

    config_class: ClassVar[type[AgentConfig]]
    model_class: ClassVar[type[Model]]
    # Outputs of the model that collectors record in `Batch.extras`.
    extras: ClassVar[tuple[str, ...]] = ()
    # Whether batches may come from an older policy, so that workers need not wait for updates.
    tolerates_lag: ClassVar[bool] = False
    # Whether it learns from samples of stored steps, and so calls `transformed` on each itself.
    replays: ClassVar[bool] = False
    # Whether it can train a policy with a memory.
    takes_memory: ClassVar[bool] = True
    source_class: ClassVar[type[Source]] = Source
    limits_class: ClassVar[type[CostLimits]] = CostLimits
    guidance_class: ClassVar[type[Guidance]] = Guidance

    def __init__(
        self,
        spaces: Spaces,
        *,
        model: Any = None,
        torso: UserTorso | None = None,
        transforms: Any = (),
        source: Source | None = None,
        preset: Mapping[str, Any] | None = None,
        seed: int = 0,
        **settings: Any,
    ) -> None:
        if isinstance(preset, str):
            raise UsageError("Presets belong to tfrl.train. Give an agent its settings.")
        if not isinstance(spaces, Spaces):
            raise UsageError(f"An agent's first argument is env.spaces, got {spaces!r}.")
        if not isinstance(seed, int | np.integer) or not 0 <= seed < 2**32:
            raise UsageError(f"seed must be a whole number from 0 to 2**32 - 1, got {seed!r}.")
        if model is not None and torso is not None:
            raise UsageError("Give model or torso, not both: a torso goes into the stock model.")
        settings, teacher = split_teacher(settings)
        settings, objects = split_keras_objects(settings)
        self.config: ConfigT = self.config_class.merged(settings, preset=preset)  # type: ignore[assignment]
        self.spaces = spaces.encoded(self.config.encode).with_critic_only(self.config.critic_only)
        self.seed = int(seed)
        self.check_spaces()
        self.source = source or self.source_class()
        size = LARGE if self.source.is_fixed else task_size(self.spaces)
        self._has_open_warmup = "learning_starts" in self.open_defaults(size)
        self.config = self.config.replace(**self.open_defaults(size))
        has_own_weights = self._build_model(model, torso)
        handed_down = self.model.handed_down()
        self.config = self.config.merged(settings, preset=preset, handed_down=handed_down)
        self.config = self.config.replace(**self.open_defaults(size))
        if not self.config.critic_only and (hidden := self.model.spaces.critic_only):
            # The model came with its own, and whoever loads the run must hide them again.
            self.spaces = self.spaces.with_critic_only(hidden)
            self.config = self.config.replace(critic_only=hidden)
        self._choose_inputs(has_own_weights)
        derived = {
            k: v for k, v in self.derived_settings().items() if getattr(self.config, k) is None
        }
        self.config = self.config.replace(**derived)
        self.limits = self.limits_class(cost_limits_of(self))
        own = [self.limits, RewardScaling()] if self.limits else [RewardScaling()]
        self.transforms = Transforms([*as_transforms(transforms), *own])
        self.optimization = Optimization(self.config, self.model, objects)
        self.guidance = self.guidance_class(self, teacher)
        self.compiler = UpdateCompiler(self.learn_from, self._accept, self.config, self.spaces)
        self._given_actions = GivenActions(self.model)
        self.steps = self.updates = 0
        self.schedule_steps = self.config.schedule_steps
        self.num_envs: int | None = None
        self.parts: dict[str, Stateful] = {}
        self.track(named_variables(self.model), name="model")
        self.check_memory()
        self.configure_model()

    # What an algorithm writes.

    def check_spaces(self) -> None:
        """Refuses spaces that the algorithm cannot handle."""

    def default_model(self, torso: UserTorso | None) -> ModelT:
        raise NotImplementedError

    def required_model(self) -> type[Model]:
        """The class that its model must extend."""
        return self.model_class

    def open_defaults(self, size: str) -> dict[str, Any]:
        """The settings that were left to follow the task, which has this `size`."""
        return self.config.open_defaults(size)

    def derived_settings(self) -> dict[str, Any]:
        """Defaults that follow from other settings, the model or the source, for any `None`."""
        return self.config.derived()

    def check_memory(self) -> None:
        """Refuses a memory that the model lacks, or that the algorithm cannot train."""
        is_wanted = getattr(self.config, "recurrent", None)
        if (is_wanted or self.model.state_size) and not self.takes_memory:
            raise UsageError(
                f"{type(self).__name__} takes no memory. Stack observations in its place, or "
                "train ppo, dqn or sac in an environment."
            )
        if is_wanted and not self.model.state_size:
            raise UsageError("recurrent applies to the stock model. Your own sets state_size.")

    def configure_model(self) -> None:
        """Checks the model against the settings, and gives it those that acting needs."""

    def setup(self, num_envs: int) -> None:
        """Creates optimisers, targets and replay. An agent that only acts never needs them."""
        raise NotImplementedError

    def update(self, batch: Batch, knobs: Knobs, seed: tf.Tensor) -> Metrics:
        """Learns from a batch of tensors, in compiled code; returns scalar metrics.

        `batch` has been through the transforms, unless the agent `replays`. `knobs` holds the
        values of `schedules`, and `seed` is this update's stateless seed.
        """
        raise NotImplementedError

    def schedules(self, before: int, after: int) -> dict[str, float]:
        """The numbers that vary over a run, for the batch that spans these step counts.

        They are logged, unless their name starts with an underscore.
        """
        config, progress = self.config, self.progress(before)
        kind, first = config.learning_rate_schedule, config.learning_rate
        rates = {RATE: scheduled(kind, first, config.final_learning_rate, progress)}
        if first and not rates[RATE] and RATE not in config.schedules:
            _warn_of_zero_rate(self.schedule_steps)
        if (critic := getattr(config, CRITIC_RATE, None)) is not None:
            # The critic's rate follows the policy's schedule.
            rates[CRITIC_RATE] = critic * (rates[RATE] / first if first else 1.0)
        return self.optimization.rates.knobs(rates, progress, before) | self.guidance.schedules(
            before, after
        )

    def epsilon(self, steps: int) -> float:
        """The chance of a uniformly random action while collecting."""
        return 0.0

    @property
    def noise(self) -> NoiseSpec:
        """The noise with which collectors sample actions."""
        return self.model.noise

    def rollout_length(self, num_envs: int) -> int:
        """Steps of each environment in one batch."""
        return int(self.config.rollout_length)  # type: ignore[attr-defined]

    # What an algorithm calls.

    def progress(self, steps: int) -> float:
        """The share of the schedules' span that `steps` are."""
        return steps / self.schedule_steps if self.schedule_steps else 0.0

    def add_state(self, name: str, part: StatefulT) -> StatefulT:
        """Adds `part` to the agent's checkpoints, and returns it. A repeated name gets a number."""
        self.parts[distinct_names([*self.parts, name])[-1]] = part
        return part

    def track(self, variables: Sequence[Any] | Mapping[str, Any], *, name: str = "tracked") -> None:
        """Adds variables to the agent's checkpoints, by their keys or else by their positions."""
        if not isinstance(variables, Mapping):
            variables = {str(index): variable for index, variable in enumerate(variables)}
        self.add_state(name, NamedVariables.of(variables))

    def make_optimizer(
        self,
        weights: Sequence[keras.Variable],
        loss_name: str,
        *,
        name: str = "optimizer",
        rate: str | float = RATE,
        critic: Sequence[keras.Variable] = (),
    ) -> Optimizer:
        """An optimiser for `weights`. Messages use `loss_name`, and checkpoints `name`.

        `rate` is the name of the setting that it follows, or a constant. The weights among `critic`
        follow `critic_learning_rate`.
        """
        name = distinct_names([*self.parts, name])[-1]
        rate = self.optimization.rates.declare(rate, name)
        return self.add_state(name, self.optimization.optimizer(weights, loss_name, rate, critic))

    def split_weights(
        self, outputs: Callable[[bool], Any]
    ) -> tuple[list[keras.Variable], list[keras.Variable]]:
        """The trainable weights behind `outputs(training)` and its layers' losses; the others."""
        trainable, effects = self.model.trainable_variables, self.optimization.effects
        used, *_ = dependencies(
            lambda: (outputs(True), effects.losses_of(lambda: outputs(True))), trainable
        )
        ids = set(map(id, used))
        return used, [weight for weight in trainable if id(weight) not in ids]

    def make_target(self, weights: Sequence[keras.Variable] | None = None) -> Target:
        """A trailing copy of `weights`; by default of all but the normalisers' statistics."""
        if weights is None:
            live = {id(weight) for layer in self.model.normalizers for weight in layer.weights}
            weights = [weight for weight in self.model.weights if id(weight) not in live]
        return self.add_state("target", Target(self.optimization.names_of(weights)))

    def transformed(self, batch: Batch, seed: tf.Tensor) -> tuple[Batch, Metrics]:
        """A sample `[T, N]` of stored steps after the transforms, and their metrics."""
        return self.transforms.apply(batch, seed, is_fresh=False)

    def minibatch(self, batch: Batch) -> AbstractContextManager[None]:
        """A block in which auxiliary losses see this `[T, N]` part, in place of the whole batch."""
        return self.optimization.effects.auxiliary.on(batch)

    def torso_options(self, torso: UserTorso | None) -> dict[str, Any]:
        """The arguments of a stock network that the settings decide."""
        names = ["hidden", "activation", "cnn", "dropout", "layer_norm"]
        names += ["attention_layers", "attention_size"]
        return {"torso": torso, **{name: getattr(self.config, name) for name in names}}

    def memory_options(self) -> dict[str, Any]:
        """The same for its memory. Without the setting `recurrent` there are none."""
        names = ("recurrent", "recurrent_size", "previous_action")
        is_wanted = getattr(self.config, "recurrent", None)
        return {name: getattr(self.config, name) for name in names if is_wanted}

    # What a trainer calls.

    def train_on_batch(self, batch: Batch) -> dict[str, float]:
        """One update from a `[T, N]` batch; returns its metrics."""
        if not isinstance(batch, Batch):
            raise UsageError(f"train_on_batch takes a tfrl.Batch, got {type(batch).__name__}.")
        if not self.source.is_fixed:  # A log's actions were converted as they were read.
            batch = self._given_actions(batch, (self.seed, self.updates))
        if self.num_envs is None:
            self._accept(batch.map(np.asarray))
        steps = self.source.steps_in(batch)
        knobs = self.schedules(self.steps, self.steps + steps) | self.limits.control(batch)
        metrics = self.compiler(batch, knobs, (self.seed, self.updates))
        return self.finish_update(metrics, knobs, steps)

    def learn_from(self, batch: Batch, knobs: Knobs, seed: tf.Tensor) -> Metrics:
        """Runs the transforms and `update`, then moves the observation statistics. Graph code."""
        optimization, seen = self.optimization, self.source.with_copies(batch)
        labelled, batch = batch, self.guidance.for_algorithm(batch)
        self.guidance.before_update(knobs)
        with optimization.rates.during_update(knobs) as metrics:
            knobs = optimization.rates.current
            if self.replays:
                self.transforms.observe(batch)
            else:
                batch, own = self.transforms.apply(batch, seed, is_fresh=True)
                metrics |= own
            metrics |= optimization.effects.during(batch, lambda x: self.update(x, knobs, seed))
        self.limits.require_use()
        if self.config.normalize_observations and not self.source.is_fixed:
            # Only now, so that the update saw the observations as the actor did.
            weight = tf.cast(merge_leading(seen.valid), tf.float32)
            self.model.encoder.update(map_structure(merge_leading, seen.observation), weight)
        metrics |= self.guidance.after_update(labelled, knobs, seed)
        return metrics | optimization.guard.report()

    def finish_update(
        self, metrics: dict[str, float], knobs: Mapping[str, float], steps: int
    ) -> dict[str, float]:
        """Counts an update that `learn_from` made, or raises if it diverged."""
        if metrics["_culprit"] >= 0:
            raise self.optimization.guard.error(
                metrics,
                f"update {self.updates + 1}, at step {self.steps:,}",
                "Lower learning_rate, which a run can do as it resumes; or start anew with "
                "normalised observations and rewards.",
            )
        self.steps += steps
        self.updates += 1
        if self.updates == 1:
            self.model.has_learned = True
        # An update without a gradient step has NaN for the means over its steps.
        rates = self.optimization.rates.logged(knobs, metrics)
        pairs = (*metrics.items(), *knobs.items(), *rates.items())
        return {name: value for name, value in pairs if name[0] != "_" and not math.isnan(value)}

    def prepare(self, num_envs: int) -> None:
        """Readies the agent for a collector of so many environments."""
        self._allocate(num_envs)
        if self.config.normalize_observations and not self.source.is_fixed:
            self.model.encoder.await_statistics()

    def plan_warmup(self, steps: int | None) -> None:
        """Shortens a default warm-up to suit a run of `steps`. Only the first length counts."""
        if self._has_open_warmup and steps:
            # In place, because the source holds this config too.
            settings = vars(self.config)
            settings["learning_starts"] = warmup_within(steps, settings["learning_starts"])
            self._has_open_warmup = False

    def plan_schedules(self, steps: int) -> None:
        """Has the schedules span a run of `steps` in total, unless the settings fix their span."""
        self.plan_warmup(steps)
        if self.config.schedule_steps is None and steps > (self.schedule_steps or 0):
            if self.schedule_steps:
                message = "The run is longer now, so its schedules stretch from %s to %s steps."
                logging.getLogger("tfrl").warning(message, f"{self.schedule_steps:,}", f"{steps:,}")
            self.schedule_steps = steps

    def has_diverged(self) -> bool:
        """Whether the model's outputs on plausible observations are not finite."""
        inputs = self.model.example_inputs(32, masked=False, sample=True)
        outputs = self.model.serve(map_structure(tf.constant, inputs), False).values()
        return not all(np.isfinite(output).all() for output in outputs)

    def policy_state(self) -> State:
        """A copy of the model's weights, by name, and of what else its layers hold for acting."""
        weights = NamedVariables.of(named_weights(self.model)).state_dict()
        return weights | self._layer_state() | self.limits.state_dict()

    def load_policy_state(self, state: Mapping[str, Any]) -> None:
        weights = {
            name: array
            for name, array in state.items()
            if name not in (LAYER_STATE, EVALUATED_COSTS)
        }
        self.limits.load_state_dict(state)
        NamedVariables.of(named_weights(self.model)).load_state_dict(weights)
        self._load_layer_state(state)
        self.model.has_learned = True

    def start_from(self, policy: Mapping[str, Any]) -> None:
        """Takes another run's `policy_state` as its first weights."""
        policy, own = dict(policy), self.policy_state()
        policy.pop(EVALUATED_COSTS, None)  # They were found on another task.
        for name in own.keys() & policy.keys():
            # Only one of the two has `sde`. The policy's mean carries over; its noise starts anew.
            if name.endswith("log_std") and {own[name].ndim, policy[name].ndim} == {1, 2}:
                policy[name] = own[name]
        self.load_policy_state(policy)
        self.configure_model()

    def state_dict(self) -> State:
        """A copy of everything that training depends on, by name."""
        pattern = self.optimization.pattern
        return {
            "format_version": FORMAT_VERSION,
            "steps": self.steps,
            "updates": self.updates,
            "schedule_steps": self.schedule_steps,
            "num_envs": self.num_envs,
            "parts": {name: part.state_dict() for name, part in self.parts.items()},
            "rates": self.optimization.rates.state_dict(),
            "own_optimizer": bool(pattern and pattern.exceeds_settings),
            "has_learned": self.model.has_learned,
            **self._layer_state(),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        if state.get("own_optimizer") and self.optimization.pattern is None:
            raise UsageError(
                "The run used your own optimiser, with more than its config holds, such as "
                "exclude_from_weight_decay. Hand it in again with optimizer= in Python."
            )
        if state.get("num_envs") is not None:
            self._allocate(state["num_envs"])
        if "format_version" not in state:
            state = upgrade_agent(state, describe_parts(self.parts))
        load_parts(self.parts, state["parts"])
        self._load_layer_state(state)
        self.optimization.rates.load_state_dict(state.get("rates"))
        self.steps, self.updates = state["steps"], state["updates"]
        self.schedule_steps = state["schedule_steps"]
        self.plan_warmup(self.schedule_steps)
        self.model.has_learned = state.get("has_learned", self.updates > 0)

    def _build_model(self, model: Any, torso: UserTorso | None) -> Callable[[], bool]:
        """Makes `self.model`. Returns a test of whether it came with weights of its own."""
        is_stock = model is None and torso is None
        if is_stock:
            choose_threads(runtime_variables(self.config, self.spaces.observation_layout.leaves))

        def make(seed: int) -> Any:
            with building(seed, self.config.dtype_policy):
                expected, name = self.required_model(), type(self).__name__
                return make_model(
                    model, self.spaces, lambda: self.default_model(torso), expected, name
                )

        def has_own_weights() -> bool:
            if is_stock or isinstance(model or torso, keras.Layer):
                return was_built
            # What a function loads, and does not draw, is the same under another seed.
            return provenance.shares_a_kernel(self.model, make(self.seed + 1))

        was_built = provenance.has_kernels(model or torso)
        self.model: ModelT = make(self.seed)
        self.model.seed(self.seed)
        return has_own_weights

    def _choose_inputs(self, has_own_weights: Callable[[], bool]) -> None:
        """Settles `normalize_observations`, if it was left open."""
        self._needs_unit_scale = False
        if self.config.normalize_observations is None:
            normalizes = provenance.takes_normalized_inputs(self.model, has_own_weights)
            self.config = self.config.replace(normalize_observations=bool(normalizes))
            self._needs_unit_scale = normalizes is None

    def _allocate(self, num_envs: int) -> None:
        """Creates what learning needs, once. An agent that only acts does without."""
        if self.num_envs is not None:
            return
        self.optimization.setup()
        for name, part in self.source.setup(self.config, self.spaces, num_envs).items():
            self.add_state(name, part)
        if self._needs_unit_scale:
            provenance.require_unit_scale(self.model, self.source.observations or {})
        if self.config.normalize_observations and self.source.observations:
            self.model.encoder.fit(self.source.observations)
        self.num_envs = num_envs
        try:
            with building(self.seed + 1, self.config.dtype_policy):
                self.setup(num_envs)
                self.transforms.setup(self)
                self.guidance.setup(num_envs)
        except BaseException:
            self.num_envs = None
            raise
        inputs = self.model.example_inputs(1, masked=False, sample=False)
        convolves = convolves_slowly(
            lambda: self.model.serve(map_structure(tf.constant, inputs), True)
        )
        is_faster = not convolves or "GPU" in self.optimization.guard.culprit.device
        self.compiler.use_xla = is_faster and supports_xla(self.model)

    def _accept(self, batch: Batch) -> None:
        """Checks the first batch of each shape."""
        batch.check(self.spaces, self.num_envs)
        if missing := [key for key in self.config.step_info if key not in batch.info]:
            raise UsageError(f"step_info lists {missing[0]!r}, which batch.info lacks.")
        if self._needs_unit_scale:
            layout = self.spaces.observation_layout
            provenance.require_unit_scale(self.model, layout.by_name(batch.next_observation))
        self._allocate(batch.reward.shape[1])

    def _layer_state(self) -> State:
        state = read_layer_state(self.model)
        return {LAYER_STATE: state} if state else {}

    def _load_layer_state(self, state: Mapping[str, Any]) -> None:
        revision = self.model.revision
        self.model.load_layer_state(state.get(LAYER_STATE, {}))
        if self.model.revision != revision:
            self.compiler.forget()


@functools.cache
def _warn_of_zero_rate(span: int) -> None:
    logging.getLogger("tfrl").warning(
        "The learning rate has fallen to 0 at step %s, so nothing more is learned. Raise "
        "schedule_steps or final_learning_rate, or set learning_rate_schedule=constant.",
        f"{span:,}",
    )
