"""What every algorithm shares: settings, a seeded model, counters and named state."""

import contextlib
import logging
import math
import random
import threading
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar, Generic, TypeVar

import keras
import numpy as np
import tensorflow as tf

from tfrl.agents.reward_scaling import RewardScaler
from tfrl.configs.agent import AgentConfig
from tfrl.configs.runtime import runtime_variables
from tfrl.configs.schedules import scheduled
from tfrl.errors import UsageError
from tfrl.formats import FORMAT_VERSION
from tfrl.formats.checkpoints import upgrade_agent
from tfrl.models.base import Model
from tfrl.models.given_actions import GivenActions
from tfrl.models.inputs import NoiseSpec
from tfrl.models.layer_state import LAYER_STATE, read_layer_state
from tfrl.models.sublayers import computes_in_float16, supports_xla
from tfrl.models.torsos import UserTorso
from tfrl.models.weight_names import named_variables, named_weights
from tfrl.ops.control import Metrics, merge_leading
from tfrl.optim.keras_optimizers import make_keras_optimizer, split_keras_objects
from tfrl.optim.layer_effects import LayerEffects
from tfrl.optim.loss_scale import LossScale
from tfrl.optim.optimizer import GradientGuard, Optimizer
from tfrl.optim.rates import CRITIC_RATE, RATE, LearningRates
from tfrl.optim.row_stepper import RowStepper, steps_by_rows
from tfrl.optim.stepper import Stepper
from tfrl.optim.target import Target
from tfrl.programs.compiled import Knobs, UpdateCompiler
from tfrl.programs.threads import choose_threads
from tfrl.programs.tracing import dependencies
from tfrl.replay.sources import Source
from tfrl.spaces.batch import Batch
from tfrl.spaces.description import Spaces
from tfrl.spaces.layout import map_structure
from tfrl.state import NamedVariables, State, Stateful, describe_parts, distinct_names, load_parts

ConfigT = TypeVar("ConfigT", bound=AgentConfig)
ModelT = TypeVar("ModelT", bound=Model)
StatefulT = TypeVar("StatefulT", bound=Stateful)
# The generators are global, so threads take turns to build their models.
_SEEDING = threading.RLock()


class Agent(Generic[ConfigT, ModelT]):
    """An algorithm: a model, and an update that learns from batches.

    A subclass names its `config_class` and `model_class`, and writes `default_model`, `setup` and
    `update`. What it creates through `make_optimizer`, `make_target` and `track` is checkpointed.

    Args:
        spaces: `env.spaces`.
        model: A class or function that is called with `spaces` under the seed, or a model, which
            keeps its weights.
        torso: A Keras layer, or a function that makes one, for the stock model.
        seed: Decides the first weights and every random draw of training.
        **settings: Any field of the algorithm's config. `optimizer` may be a Keras optimiser, and
            a learning rate a Keras schedule or a function.

    Attributes:
        source: Where its transitions come from. Another may be given before it first learns.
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
    source_class: ClassVar[type[Source]] = Source

    def __init__(
        self,
        spaces: Spaces,
        *,
        model: Any = None,
        torso: UserTorso | None = None,
        seed: int = 0,
        **settings: Any,
    ) -> None:
        if not isinstance(spaces, Spaces):
            raise UsageError(f"An agent's first argument is env.spaces, got {spaces!r}.")
        if not isinstance(seed, int | np.integer) or not 0 <= seed < 2**32:
            raise UsageError(f"seed must be a whole number from 0 to 2**32 - 1, got {seed!r}.")
        settings, objects = split_keras_objects(settings)
        if getattr(model, "has_learned", False):
            settings = self.config_class.after_pretraining(settings) | settings
        self.config: ConfigT = self.config_class.from_dict(settings)  # type: ignore[assignment]
        self.spaces, self.seed = spaces.encoded(self.config.encode), int(seed)
        self.check_spaces()
        self.steps = self.updates = 0
        self.schedule_steps = self.config.schedule_steps
        self.num_envs: int | None = None
        self.user_code = [k for k, v in (("model", model), ("torso", torso)) if v is not None]
        if not self.user_code:
            choose_threads(runtime_variables(self.config, self.spaces.observation_layout.leaves))
        with seeded(self.seed), with_dtype_policy(self.config.dtype_policy):
            self.model = self._make_model(model, torso)
        self.model.seed(self.seed)
        self.guard = GradientGuard()
        self.rates = LearningRates(self.config, objects)
        self.effects = LayerEffects(self.model, enabled=self.config.like_keras_fit)
        self.optimizer_pattern = objects.get("optimizer")
        if self.optimizer_pattern and self.optimizer_pattern.original:
            self.rates.watch(self.optimizer_pattern.original)
        self.source = self.source_class(self.config)
        self.compiler = UpdateCompiler(self.learn_from, self._accept, self.config, self.spaces)
        self._given_actions = GivenActions(self.model)
        self.parts: dict[str, Stateful] = {}
        self.track(named_variables(self.model), name="model")
        self._reward_scaler: RewardScaler | None = None
        self.configure_model()

    def check_spaces(self) -> None:
        """Refuses spaces that the algorithm cannot handle."""

    def default_model(self, torso: UserTorso | None) -> ModelT:
        raise NotImplementedError

    def configure_model(self) -> None:
        """Checks the model against the settings, and gives it those that acting needs."""

    def setup(self, num_envs: int) -> None:
        """Creates optimisers, targets and replay. An agent that only acts never needs them."""
        raise NotImplementedError

    def update(self, batch: Batch, knobs: Knobs, seed: tf.Tensor) -> Metrics:
        """Learns from a batch of tensors, in compiled code; returns scalar metrics.

        `knobs` holds the values of `schedules`, and `seed` is this update's stateless seed.
        """
        raise NotImplementedError

    def schedules(self, before: int, after: int) -> dict[str, float]:
        """The numbers that vary over a run, for the batch that spans these step counts.

        They are logged, unless their name starts with an underscore.
        """
        config, progress = self.config, self.progress(before)
        kind, first = config.learning_rate_schedule, config.learning_rate
        rates = {RATE: scheduled(kind, first, config.final_learning_rate, progress)}
        if self.rates.has_critic_rate:  # It falls in proportion.
            share = rates[RATE] / first if first else 1.0
            rates[CRITIC_RATE] = self.rates.first(CRITIC_RATE) * share
        return self.rates.knobs(rates, progress, before)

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

    def progress(self, steps: int) -> float:
        return steps / self.schedule_steps if self.schedule_steps else 0.0

    def train_on_batch(self, batch: Batch) -> dict[str, float]:
        """One update from a `[T, N]` batch; returns its metrics."""
        if not isinstance(batch, Batch):
            raise UsageError(f"train_on_batch takes a tfrl.Batch, got {type(batch).__name__}.")
        if not self.source.is_fixed:  # A log's actions were converted as they were read.
            batch = self._given_actions(batch, (self.seed, self.updates))
        steps = self.source.steps_in(batch)
        knobs = self.schedules(self.steps, self.steps + steps)
        metrics = self.compiler(batch, knobs, (self.seed, self.updates))
        return self.finish_update(metrics, knobs, steps)

    def learn_from(self, batch: Batch, knobs: Knobs, seed: tf.Tensor) -> Metrics:
        """`update` with the normalisation around it: all that one batch does to the agent."""
        if (limit := self.config.clip_rewards) is not None:
            batch = batch.replace(reward=tf.clip_by_value(batch.reward, -limit, limit))
        if self._reward_scaler is not None:
            self._reward_scaler.update(batch)
        rates = self.rates.scheduled_by_keras()
        metrics = self.effects.during(
            lambda: self.update(self.effects.without_filler(batch), knobs, seed)
        )
        if self.config.normalize_observations:
            # Only now, so that the update saw the observations as the actor did.
            seen = self.source.with_copies(batch)
            weight = tf.cast(merge_leading(seen.valid), tf.float32)
            self.model.encoder.update(map_structure(merge_leading, seen.observation), weight)
        return metrics | rates | self.guard.report()

    def finish_update(
        self, metrics: dict[str, float], knobs: Mapping[str, float], steps: int
    ) -> dict[str, float]:
        """Counts an update that `learn_from` made, or raises if it diverged."""
        if metrics["_culprit"] >= 0:
            raise self.guard.error(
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
        pairs = (*metrics.items(), *knobs.items(), *self.rates.logged(knobs, metrics).items())
        return {name: value for name, value in pairs if name[0] != "_" and not math.isnan(value)}

    def prepare(self, num_envs: int) -> None:
        """Allocates what learning needs, once."""
        if self.num_envs is not None:
            return
        self.effects.probe()
        self.setup(num_envs)
        if self.config.normalize_rewards:
            self._reward_scaler = RewardScaler(
                self.model.value_scale, self.config, num_envs, self.source.largest_return
            )
            self.track(self._reward_scaler.variables, name="reward_scaler")
        self.num_envs = num_envs
        inputs = self.model.example_inputs(1, masked=False, sample=False)
        _, convolves = dependencies(
            lambda: self.model.serve(map_structure(tf.constant, inputs), True), []
        )
        # XLA's convolutions are many times slower than TensorFlow's own inside a loop on a CPU.
        is_faster = not convolves or "GPU" in self.guard.culprit.device
        self.compiler.use_xla = is_faster and supports_xla(self.model)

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
        rate: str = RATE,
        critic: Sequence[keras.Variable] = (),
    ) -> Optimizer:
        """An optimiser for `weights`. Messages use `loss_name`, and checkpoints `name`.

        It follows the setting `rate`; but for the weights among `critic`, `critic_learning_rate`.
        """
        config, pattern, named = self.config, self.optimizer_pattern, self._names_of(weights)
        in_critic = set(map(id, critic))
        shares: dict[str, dict[str, keras.Variable]] = {rate: {}}
        for key, weight in named.items():
            shares.setdefault(CRITIC_RATE if id(weight) in in_critic else rate, {})[key] = weight
        steppers, by_rows = [], []
        tables = {id(embedding.table) for embedding in self.model.embeddings}
        for own_rate, share in shares.items():
            stepping = make_keras_optimizer(config, pattern and pattern.kind)
            for key in [
                k for k, w in share.items() if id(w) in tables and steps_by_rows(stepping, w)
            ]:
                by_rows.append(RowStepper(stepping, key, share.pop(key), self.rates, own_rate))
            if pattern:
                pattern.complete(stepping, share.values(), self.model.original_of)
            steppers.append(Stepper(stepping, share, self.rates, own_rate))
        optimizer = Optimizer(
            named,
            steppers,
            self.guard,
            loss_name,
            row_steppers=by_rows,
            max_norm=config.max_grad_norm,
            layer_loss=self.effects.loss_for(weights),
            loss_scale=self._loss_scale(),
        )
        return self.add_state(name, optimizer)

    def make_target(self, weights: Sequence[keras.Variable] | None = None) -> Target:
        """A trailing copy of `weights`; by default of all but the normalisers' statistics."""
        if weights is None:
            live = {id(weight) for layer in self.model.normalizers for weight in layer.weights}
            weights = [weight for weight in self.model.weights if id(weight) not in live]
        if not self.config.like_keras_fit:
            weights = [weight for weight in weights if weight.dtype == "float32"]
        return self.add_state("target", Target(self._names_of(weights)))

    def scaled(self, reward: tf.Tensor) -> tf.Tensor:
        """Rewards in the units that the critic learns in."""
        return reward / self.model.value_scale

    def torso_options(self, torso: UserTorso | None) -> dict[str, Any]:
        names = ["hidden", "activation", "cnn", "dropout", "layer_norm"]
        names += ["attention_layers", "attention_size"]
        return {"torso": torso, **{name: getattr(self.config, name) for name in names}}

    def plan_schedules(self, steps: int) -> None:
        """Has the schedules span a run of `steps` in total, unless the settings fix their span."""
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
        return NamedVariables.of(named_weights(self.model)).state_dict() | self._layer_state()

    def load_policy_state(self, state: Mapping[str, Any]) -> None:
        weights = {name: array for name, array in state.items() if name != LAYER_STATE}
        NamedVariables.of(named_weights(self.model)).load_state_dict(weights)
        self._load_layer_state(state)
        self.model.has_learned = True

    def start_from(self, policy: Mapping[str, Any]) -> None:
        """Takes another run's `policy_state` as its first weights."""
        policy, own = dict(policy), self.policy_state()
        for name in own.keys() & policy.keys():
            # Only one of the two has `sde`. The policy's mean carries over; its noise starts anew.
            if name.endswith("log_std") and {own[name].ndim, policy[name].ndim} == {1, 2}:
                policy[name] = own[name]
        self.load_policy_state(policy)
        self.configure_model()

    def state_dict(self) -> State:
        """A copy of everything that training depends on, by name."""
        return {
            "format_version": FORMAT_VERSION,
            "steps": self.steps,
            "updates": self.updates,
            "schedule_steps": self.schedule_steps,
            "num_envs": self.num_envs,
            "parts": {name: part.state_dict() for name, part in self.parts.items()},
            "rates": self.rates.state_dict(),
            "own_optimizer": bool(
                self.optimizer_pattern and self.optimizer_pattern.exceeds_settings
            ),
            **self._layer_state(),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        if state.get("own_optimizer") and self.optimizer_pattern is None:
            raise UsageError(
                "The run used your own optimiser, with more than its config holds, such as "
                "exclude_from_weight_decay. Hand it in again with optimizer= in Python."
            )
        if state.get("num_envs") is not None:
            self.prepare(state["num_envs"])
        if "format_version" not in state:
            state = upgrade_agent(state, describe_parts(self.parts))
        load_parts(self.parts, state["parts"])
        self._load_layer_state(state)
        self.rates.load_state_dict(state.get("rates"))
        self.steps, self.updates = state["steps"], state["updates"]
        self.schedule_steps = state["schedule_steps"]

    def _make_model(self, model: Any, torso: UserTorso | None) -> ModelT:
        if model is not None and torso is not None:
            raise UsageError("Give model or torso, not both: a torso goes into the stock model.")
        if model is None:
            model = self.default_model(torso)
        elif callable(model) and not isinstance(model, keras.Layer):
            model = model(self.spaces)
        if not isinstance(model, self.model_class):
            raise UsageError(
                f"{type(self).__name__} needs a subclass of tfrl.{self.model_class.__name__} as "
                f"its model, got {type(model).__name__}. A plain Keras network goes in as torso=."
            )
        model.spaces.require_same(self.spaces, "the model", "the agent")
        if model.spaces.encode != self.spaces.encode and self.spaces.encode:
            raise UsageError(
                f"The model was built with encode={model.spaces.encode}, so it cannot follow "
                f"encode={self.spaces.encode}. Build it on spaces.encoded(...), or give its class."
            )
        model.initialize()
        return model  # type: ignore[return-value]

    def _layer_state(self) -> State:
        state = read_layer_state(self.model)
        return {LAYER_STATE: state} if state else {}

    def _load_layer_state(self, state: Mapping[str, Any]) -> None:
        revision = self.model.revision
        self.model.load_layer_state(state.get(LAYER_STATE, {}))
        if self.model.revision != revision:
            self.compiler.forget()

    def _loss_scale(self) -> LossScale | None:
        if self.optimizer_pattern and self.optimizer_pattern.loss_scale:
            return LossScale(*self.optimizer_pattern.loss_scale)
        is_needed = self.config.like_keras_fit and computes_in_float16(self.model)
        return LossScale() if is_needed else None

    def _names_of(self, weights: Sequence[keras.Variable]) -> dict[str, keras.Variable]:
        """Weights by their names in the model. Those outside it go by their own."""
        names = {id(weight): name for name, weight in named_weights(self.model).items()}
        others = [weight for weight in weights if id(weight) not in names]
        for weight, name in zip(others, distinct_names(w.name for w in others), strict=True):
            names[id(weight)] = f"other/{name}"
        return {names[id(weight)]: weight for weight in weights}

    def _accept(self, batch: Batch) -> None:
        batch.check(self.spaces, self.num_envs)
        self.prepare(batch.reward.shape[1])


@contextlib.contextmanager
def with_dtype_policy(name: str | None) -> Iterator[None]:
    previous = keras.config.dtype_policy()
    keras.config.set_dtype_policy(name or previous)
    try:
        yield
    finally:
        keras.config.set_dtype_policy(previous)


@contextlib.contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Keras draws its layers' seeds from Python's generator; the caller's state is put back."""
    with _SEEDING:
        python_state, numpy_state = random.getstate(), np.random.get_state()
        random.seed(seed)
        np.random.seed(seed)
        try:
            yield
        finally:
            random.setstate(python_state)
            np.random.set_state(numpy_state)
