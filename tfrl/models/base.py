"""The base of every tfrl model: one definition of a policy for training, acting and export."""

import collections
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Self

import keras
import numpy as np
import tensorflow as tf

from tfrl.errors import UsageError, first_line
from tfrl.models.encoder import ObservationEncoder, observed_mask
from tfrl.models.heads import to_environment
from tfrl.models.history import History, Role
from tfrl.models.inputs import (
    APPLIED_LOG_PROB,
    POLICY_SCALE,
    Arrays,
    NoiseSpec,
    PolicyStep,
    environment_action,
    mask_input,
    observation_inputs,
)
from tfrl.models.layer_state import write_layer_state
from tfrl.models.passes import PassLog
from tfrl.models.pointer import without_padding
from tfrl.models.requirements import require_stateless_layers, require_tensorflow_backend
from tfrl.models.sublayers import sublayers
from tfrl.models.summary import summary_text
from tfrl.models.torsos import UserTorso, action_features
from tfrl.models.user_torsos import build_user_torsos, check_pointer_torso
from tfrl.ops.control import batch_size_of, merge_leading
from tfrl.programs.program import Program
from tfrl.programs.tracing import added_losses
from tfrl.spaces.actions import require_item_to_choose
from tfrl.spaces.batch import Batch
from tfrl.spaces.description import Spaces
from tfrl.spaces.features import mark_missing
from tfrl.spaces.layout import leaves_of, map_structure

Tensors = dict[str, tf.Tensor]
# Attributes that tfrl needs, under names that a subclass might well choose for its own.
_RESERVED = {"embeddings", "encoder", "normalizers", "policy_head", "seed", "value_scale"}
_RESERVED |= {"critic_values"}


class Decision(NamedTuple):
    """A policy's choice for a batch: the action's leaves in the policy's scale, and `[B]`s."""

    action: list[tf.Tensor]
    value: tf.Tensor
    log_prob: tf.Tensor
    state: tf.Tensor | None = None
    extras: Tensors | None = None


class _Private:
    """Holds what Keras must neither track nor save."""

    def __init__(self) -> None:
        self.arguments: dict[str, Any] = {}
        self.functions: dict[Any, Any] = {}
        self.rng = np.random.default_rng()
        self.passes = PassLog()
        self.originals: dict[int, keras.Variable] = {}
        self.revision = 0
        self.skips_critic = False
        self.acting_layout: Any = None


class Model(keras.Model):
    """A Keras model that acts. Subclass `ActorCriticModel`, `QModel` or `ContinuousModel`.

    Calling the model takes raw batched observations; `call` receives them encoded as
    `ObservationEncoder` describes. The normaliser's statistics are weights of the model.

    A model with memory sets `state_size`, takes `state` in `call`, and returns the next state last.
    With `remembers_action`, tfrl writes the action that was taken into the state's last
    `encoded_action_size` columns.
    """

    state_size = 0
    remembers_action = False
    # Whether tfrl has trained these weights, or loaded them from a run or a file.
    has_learned = False

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        require_tensorflow_backend()
        model: Self = super().__new__(cls, *args, **kwargs)
        object.__setattr__(model, "_private", _Private())
        names = list(inspect.signature(cls.__init__).parameters)[1:]
        model._private.arguments = {**dict(zip(names, args, strict=False)), **kwargs}
        return model

    def __init__(self, spaces: Spaces, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if not isinstance(spaces, Spaces):
            raise UsageError(f"A model's first argument is env.spaces, got {spaces!r}.")
        self.spaces = spaces
        self._private.acting_layout = spaces.for_acting().observation_layout
        self.encoder = ObservationEncoder(spaces)
        self.normalizers = list(self.encoder.normalizers.values())
        self.embeddings = list(self.encoder.embeddings.values())
        # What the critic's output is multiplied by to undo reward normalisation.
        self.value_scale = self._add_scalar("value_scale", "ones")

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _RESERVED and not isinstance(value, type(getattr(self, name, value))):
            raise UsageError(
                f"{type(self).__name__} uses the name self.{name}, which a tfrl model needs for "
                "itself. Give yours another name."
            )
        super().__setattr__(name, value)

    def __call__(self, observation: Any, *args: Any, **kwargs: Any) -> Any:
        self.passes.note(
            lambda: self(observation, *args, **{**kwargs, "training": True}),
            bool(kwargs.get("training")),
        )
        outputs = self._forward(observation, *args, **kwargs)
        return tf.nest.map_structure(_in_float32, outputs)

    def build(self, input_shape: Any) -> None:
        """Layers build when first called. Keras would warn of those that `call` never reaches."""

    @property
    def passes(self) -> PassLog:
        """Where an optimiser finds the pass whose layers' losses and statistics it must count."""
        return self._private.passes  # type: ignore[no-any-return]

    @property
    def revision(self) -> int:
        """Rises when something that tracing takes for a constant changes, such as a vocabulary."""
        return self._private.revision  # type: ignore[no-any-return]

    @property
    def takes_sequences(self) -> bool:
        """Whether `call` takes `keep`, and then runs its memory along whole sequences."""
        return False

    @property
    def encoded_action_size(self) -> int:
        """The width of what `encode_action` gives."""
        leaves = self.spaces.action_layout.leaves
        return sum(leaf.size * (1 if leaf.is_box else int(leaf.counts.max())) for leaf in leaves)

    @property
    def noise(self) -> NoiseSpec:
        """The random numbers that `decide` needs to sample one action."""
        raise NotImplementedError

    def decide(self, observation: Any, inputs: Tensors, deterministic: bool) -> Decision:
        """Chooses actions for raw `observation`s in tensor operations, in inference mode.

        `inputs` may hold `action_mask` and `state`. When sampling it holds `uniform` and `normal`
        noise, and during training `epsilon`, the agent's chance of a uniformly random action.
        """
        raise NotImplementedError

    def auxiliary_losses(self, batch: Batch) -> dict[str, tf.Tensor]:
        """Scalars by name, which every algorithm adds to the loss of each minibatch, and logs.

        `batch` has one leading axis. Its observations are raw; see `encode`. Its rewards are those
        that the algorithm learns from. Steps that are not `valid` must get no weight.
        """
        return {}

    def encode(self, observation: Any) -> Any:
        """What `call` receives for a batch of raw observations."""
        return self._call_inputs(observation)

    def encode_action(self, action: Any) -> tf.Tensor:
        """A `Batch`'s actions as features `[B, A]`: choices one-hot, and a Box in [-1, 1]."""
        return action_features(self.spaces, action)

    def with_action(self, state: tf.Tensor, action: Any) -> tf.Tensor:
        """The `state [B, S]` after a step, given the action taken, in the policy's scale."""
        if not self.remembers_action:
            return state
        return tf.concat([state[:, : -self.encoded_action_size], self.encode_action(action)], -1)

    def recall(
        self, observation: Any, state: tf.Tensor | None = None, role: Role | None = None
    ) -> tuple[Any, Tensors]:
        """Raw observations or a `History` as raw observations, and any `state=` to go with them."""
        if isinstance(observation, History):
            after = self.states_after(observation.steps, role)
            observation, state = observation.observation, observation.states(after)
        if self.state_size and state is None:
            state = tf.zeros([batch_size_of(leaves_of(observation)[0]), self.state_size])
        return observation, {"state": state} if self.state_size else {}

    def states_after(self, steps: Batch, role: Role | None = None) -> tf.Tensor:
        """The memory `[T, N, S]` after each step, before any reset. It starts from `state[0]`."""
        keep = tf.cast(steps.continues, tf.float32)

        def advance(observation: Any, action: Any, state: tf.Tensor, **sequence: Any) -> tf.Tensor:
            with self.passes.paused():
                outputs = self(observation, state=state, training=False, **sequence)
            return self.with_action(outputs[-1], action)

        inputs = steps.observation, steps.action
        if self.takes_sequences:
            rows = map_structure(merge_leading, (*inputs, steps.state))
            return tf.reshape(advance(*rows, keep=keep), steps.state.shape)

        def step(carried: Any, t: tf.Tensor) -> Any:
            observation, action = map_structure(lambda part: part[t], inputs)
            after = advance(observation, action, carried[-1])
            return after, after * keep[t][:, None]

        return tf.scan(step, tf.range(keep.shape[0]), (steps.state[0], steps.state[0]))[0]

    def action_value(
        self, obs: Any, *, deterministic: bool = False, action_mask: Any = None
    ) -> tuple[Any, Any]:
        """The action as the environment takes it, and the value `[batch]` in its reward units.

        `obs` is a batch, or a single observation, which gives a single action and value. It may
        lack what only critics see, and the value is then `None`.
        """
        if self.state_size:
            raise UsageError(
                "This policy has a memory. Call model.step(obs, state=...), and pass the state "
                "that it returns to the next call."
            )
        if type(self).step is not Model.step:
            return self.step(obs, deterministic=deterministic, action_mask=action_mask)[:2]
        arguments = self._caller_inputs(obs, action_mask, None, None)
        action, value = self._act(*arguments, deterministic, ("value",))
        return action, value

    def step(
        self,
        obs: Any,
        *,
        state: Any = None,
        episode_start: Any = None,
        action_mask: Any = None,
        candidates: Any = None,
        deterministic: bool = False,
    ) -> PolicyStep:
        """Like `action_value`, with the log-probability and a recurrent policy's next state.

        `state` is `[batch, state_size]`; `None`, or a true `episode_start [batch]`, clears it.
        For a Box, `log_prob` is the log-density at the returned action, in the policy's scale.
        """
        if candidates is not None:
            raise UsageError("This model has fixed actions and takes no candidates.")
        arguments = self._caller_inputs(obs, action_mask, state, episode_start)
        wanted = ("value", APPLIED_LOG_PROB, *["state"] * bool(self.state_size))
        action, value, log_prob, *memory = self._act(*arguments, deterministic, wanted)
        return PolicyStep(action, value, log_prob, memory[0] if memory else None)

    def seed(self, seed: int | None) -> None:
        """Seeds the draws of `action_value` and `step`."""
        self._private.rng = np.random.default_rng(seed)

    def serve(
        self, inputs: Mapping[str, tf.Tensor], deterministic: bool, with_value: bool = True
    ) -> Tensors:
        """The whole policy on named tensors: what the fast actor runs and exports hold.

        Inputs are the observation's leaves, `state`, the noise and the boolean mask `allowed`.
        Outputs are the action's leaves in both scales, `value`, `log_prob`, `state` and extras.
        `log_prob` belongs to the action in the policy's scale, and `applied_log_prob` to the other.
        Without the leaves that only critics see, there is no `value`. Without `with_value` there is
        none either, and a stock model leaves its critic's part of the state as it is.
        """
        self._private.skips_critic = not with_value
        try:
            decision = self.decide(*self._split_inputs(inputs), deterministic)
        finally:
            self._private.skips_critic = False
        outputs = {"log_prob": decision.log_prob}
        if with_value and all(name in inputs for name in self.spaces.observation_layout.names):
            outputs["value"] = decision.value * self.value_scale
        outputs[APPLIED_LOG_PROB] = decision.log_prob  # Unless the extras have their own.
        for leaf, part in zip(self.spaces.action_layout.leaves, decision.action, strict=True):
            outputs[POLICY_SCALE + leaf.name] = part
            outputs[leaf.name] = to_environment(leaf, part)
        if decision.state is not None:
            action = self.spaces.action_layout.unflatten(decision.action)
            outputs["state"] = self.with_action(decision.state, action)
        return {**outputs, **(decision.extras or {})}

    def example_inputs(self, batch: int, *, masked: bool, sample: bool) -> dict[str, np.ndarray]:
        """Plausible inputs of `serve`, for tracing it and for checking a conversion."""
        rng = np.random.default_rng(0)
        leaves = self.spaces.observation_layout.leaves
        inputs = {leaf.name: self.encoder.example(leaf, batch, rng) for leaf in leaves}
        if masked:
            inputs["allowed"] = rng.random((batch, self.spaces.mask_size)) < 0.7
            inputs["allowed"][:, np.cumsum(self.spaces.mask_counts) - 1] = True
        if self.state_size:
            inputs["state"] = rng.uniform(-1, 1, (batch, self.state_size)).astype(np.float32)
        return {**inputs, **(self.noise.draw(rng, batch) if sample else {})}

    def initialize(self) -> None:
        """Creates the weights, if no call has done so yet."""
        inputs = self.example_inputs(2, masked=False, sample=False)
        require_stateless_layers(self)
        self.serve({name: tf.constant(array) for name, array in inputs.items()}, True)
        if not all(layer.built for layer in sublayers(self)):
            # Acting does not reach a head that only training or an auxiliary loss calls.
            batch = self.example_batch(2)
            self.training_pass()
            added_losses(lambda: self.auxiliary_losses(batch))

    def training_pass(self) -> tuple[list[tf.Tensor], Callable[[keras.Variable], Any]]:
        """What `added_losses` finds in a pass in training mode. It changes nothing."""
        observation = self.example_observation(2)
        try:
            return added_losses(lambda: self.run_all_layers(observation, True))
        except Exception as error:
            raise UsageError(
                "The model acts, but fails with training=True. Its layers must work in both modes, "
                f"and give the same shapes. {type(error).__name__}: {first_line(error)}"
            ) from error

    def start_values_at(self, value: float) -> bool:
        """Sets the bias of a new critic's output, if it knows one. Returns whether it did."""
        return False

    def handed_down(self) -> dict[str, Any] | None:
        """The settings that keep a trained model's units. `None` if it is new."""
        if not self.has_learned:
            return None
        values = self.serve(
            map_structure(tf.constant, self.example_inputs(2, masked=False, sample=False)), True
        )["value"]
        # A clone has no critic, so no units to keep.
        units = {"normalize_rewards": bool(self.value_scale.numpy() != 1)} if np.any(values) else {}
        return units | {"log_std_init": None}

    def example_batch(self, rows: int) -> Batch:
        """Plausible steps `[rows]`. Its `info` gains whichever keys are read from it."""
        observation, zeros, no = (
            self.example_observation(rows),
            tf.zeros(rows),
            tf.zeros(rows, bool),
        )
        actions = self.spaces.action_layout
        mask = tf.ones([rows, self.spaces.mask_size], bool) if self.spaces.masked else None
        return Batch(
            observation=observation,
            action=actions.unflatten([tf.constant(part) for part in actions.zeros(rows)]),
            reward=zeros,
            next_observation=observation,
            terminated=no,
            truncated=no,
            valid=~no,
            log_prob=zeros,
            action_mask=mask,
            next_action_mask=mask,
            state=tf.zeros([rows, self.state_size]) if self.state_size else None,
            info=collections.defaultdict(lambda: zeros),
        )

    def example_observation(self, batch: int) -> Any:
        """A plausible batch of raw observations, as tensors."""
        inputs = self.example_inputs(batch, masked=False, sample=False)
        layout = self.spaces.observation_layout
        return layout.unflatten([tf.constant(inputs[name]) for name in layout.names])

    def run_all_layers(self, observation: Any, training: bool) -> Any:
        """One pass through every part of the model, critics included."""
        observation, memory = self.recall(observation)
        return self(observation, training=training, **memory)

    def original_of(self, weight: keras.Variable) -> keras.Variable:
        """The weight of the user's torso that `weight` was copied from, or else `weight`."""
        return self._private.originals.get(id(weight), weight)

    def load_layer_state(self, state: Mapping[str, Any]) -> None:
        """Follows any assignment of stored weights; `state` is what `read_layer_state` gave."""
        if write_layer_state(self, state):
            self._private.revision += 1
            self._private.functions.clear()
            self.predict_function = None

    def summary(
        self,
        line_length: int | None = None,
        positions: Any = None,
        print_fn: Callable[[str], Any] | None = None,
        expand_nested: bool = False,
        show_trainable: bool = False,
        layer_range: Any = None,
    ) -> None:
        """Prints every layer, nested ones too, with its output shape and its number of weights.

        Of Keras's arguments, `print_fn` and `show_trainable` apply. With `line_length`,
        `positions` or `layer_range` it is Keras's own table, which cannot know these shapes.
        """
        self.initialize()
        if line_length or positions or layer_range:
            options = (line_length, positions, print_fn, expand_nested, show_trainable, layer_range)
            super().summary(*options)
            return
        observation = self.example_observation(2)
        text = summary_text(
            self, lambda: self.run_all_layers(observation, False), show_trainable=show_trainable
        )
        (print_fn or print)(text)

    def get_config(self) -> dict[str, Any]:
        return {
            name: {"spaces": value.to_dict()}
            if isinstance(value, Spaces)
            else {"value": keras.saving.serialize_keras_object(value)}
            for name, value in self._private.arguments.items()
        }

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> Self:
        arguments = {
            name: Spaces.from_dict(entry["spaces"])
            if "spaces" in entry
            else keras.saving.deserialize_keras_object(entry["value"])
            for name, entry in config.items()
        }
        return cls(**arguments)

    def get_build_config(self) -> dict[str, Any]:
        return {"has_learned": self.has_learned}

    def build_from_config(self, config: Mapping[str, Any]) -> None:
        self.initialize()
        self.has_learned = config.get("has_learned", True)

    def load_weights(self, *args: Any, **kwargs: Any) -> None:
        self.initialize()
        super().load_weights(*args, **kwargs)
        self.has_learned = True

    def _call_inputs(self, observation: Any) -> Any:
        """`encode` as tfrl calls it, since a subclass may have an unrelated method of that name."""
        return self.encoder.for_policy(self.encoder(observation))

    def _forward(self, observation: Any, *args: Any, **kwargs: Any) -> Any:
        return super().__call__(self._call_inputs(observation), *args, **kwargs)

    @property
    def _running_cells(self) -> int | None:
        """How many of a stock model's cells must run, the policy's first; `None` for all."""
        return 1 if self._private.skips_critic else None

    def _set_memory(self, size: int, previous_action: bool) -> None:
        """For a stock model whose cells have a state of `size`, which is 0 without any."""
        self.remembers_action = bool(size and previous_action)
        self.state_size = size + self.remembers_action * self.encoded_action_size

    def _add_scalar(self, name: str, initializer: str) -> keras.Variable:
        """A number that is saved with the model, in float32 under any dtype policy."""
        return self.add_weight(
            (), initializer, "float32", trainable=False, autocast=False, name=name
        )

    def _adopt_torsos(self, torso: UserTorso | None, layers: Sequence[Any]) -> None:
        """Builds and checks the `layers` that `user_torsos` made from `torso`."""
        self._private.arguments["torso"] = layers[0]
        if torso is not None:
            require_stateless_layers(layers[0])
            self._private.originals = build_user_torsos(torso, layers, self._torso_example())
            if pointer := self.spaces.observation_layout.pointer:
                check_pointer_torso(layers[0], self._torso_example(), pointer)

    def _torso_example(self) -> Any:
        return self.encoder(self.example_observation(2))

    def _split_inputs(self, inputs: Mapping[str, tf.Tensor]) -> tuple[Any, Tensors]:
        """The inputs of `serve` as the observation and the other inputs of `decide`."""
        layout = self.spaces.observation_layout
        context = {name: inputs[name] for name in inputs if name not in layout.names}
        if "allowed" in context:
            context["action_mask"] = context.pop("allowed")
        elif self.spaces.mask_in_observation:
            context["action_mask"] = observed_mask(self.spaces, inputs)
        rows = batch_size_of(next(inputs[name] for name in layout.names if name in inputs))
        observation = layout.unflatten(
            [
                tf.broadcast_to(filler, [rows, *leaf.shape])
                if self.spaces.hides(leaf.path) and leaf.name not in inputs
                else inputs[leaf.name]
                for leaf, filler in zip(layout.leaves, layout.zeros(), strict=True)
            ]
        )
        mask = without_padding(self.spaces, observation, context.get("action_mask"))
        return observation, context if mask is None else context | {"action_mask": mask}

    def _caller_inputs(
        self, obs: Any, action_mask: Any, state: Any, episode_start: Any, needs_critic: bool = False
    ) -> tuple[Arrays, bool]:
        """Checks and batches a caller's arguments; also says whether `obs` was a single one."""
        obs = mark_missing(self.spaces, obs)
        layout = self.spaces.observation_layout
        if self.spaces.critic_only and not (needs_critic or layout.is_whole(obs)):
            layout = self._private.acting_layout
        arrays, is_single = observation_inputs(layout, obs)
        batch = len(next(iter(arrays.values())))
        if action_mask is not None:
            arrays["allowed"] = mask_input(self.spaces, action_mask, batch, is_single)
        elif self.spaces.mask_in_observation:
            observed = tuple(arrays[leaf.name] for leaf in self.spaces.mask_leaves)
            arrays["allowed"] = mask_input(self.spaces, observed, batch, False)
        require_item_to_choose(self.spaces, arrays, arrays.get("allowed"))
        if self.state_size:
            arrays["state"] = self._state_input(state, episode_start, batch, is_single)
        return arrays, is_single

    def _act(
        self, arrays: Arrays, is_single: bool, deterministic: bool, wanted: tuple[str, ...]
    ) -> list[Any]:
        """The action, and then the `wanted` outputs of `serve`. No other one is computed."""
        if not deterministic:
            arrays.update(self.noise.draw(self._private.rng, len(next(iter(arrays.values())))))
        layout = self.spaces.action_layout
        names = [*layout.names, *wanted]
        if self.spaces.critic_only and not arrays.keys() >= {*self.spaces.observation_layout.names}:
            names.remove("value")

        def serve(inputs: Tensors) -> list[tf.Tensor]:
            outputs = self.serve(inputs, deterministic)
            return [outputs[name] for name in names]

        outputs = dict(zip(names, self._run((deterministic, wanted), serve, arrays), strict=True))
        row = 0 if is_single else slice(None)
        others = [outputs[name][row] if name in outputs else None for name in wanted]
        return [environment_action(layout, outputs, row), *others]

    def _predict(
        self,
        function: Callable[[Any, Tensors], tf.Tensor],
        obs: Any,
        action_mask: Any = None,
        state: Any = None,
        episode_start: Any = None,
        extra: Arrays | None = None,
        needs_critic: bool = True,
    ) -> np.ndarray:
        """`function`, which has the first two arguments of `decide`, on a caller's arguments."""
        arrays, is_single = self._caller_inputs(
            obs, action_mask, state, episode_start, needs_critic
        )
        arrays |= extra or {}
        if len({len(array) for array in arrays.values()}) > 1:
            sizes = {name: len(array) for name, array in arrays.items()}
            raise UsageError(f"The arguments differ in their batch axes: {sizes}.")
        (result,) = self._run(
            function.__name__, lambda x: [function(*self._split_inputs(x))], arrays
        )
        return result[0 if is_single else slice(None)]

    def _run(
        self, purpose: Any, function: Callable[[Tensors], list[tf.Tensor]], arrays: Arrays
    ) -> list[np.ndarray]:
        """Calls `function`, traced once for each purpose and set of names, whatever the batch."""
        names = tuple(arrays)
        key = (names, purpose)
        if key not in self._private.functions:
            if not self.built:
                self.initialize()
            self._private.functions[key] = Program(
                lambda *inputs: function(dict(zip(names, inputs, strict=True))),
                [tf.TensorSpec((None, *a.shape[1:]), a.dtype) for a in arrays.values()],
                is_small=True,
            )
        return [output.numpy() for output in self._private.functions[key](*arrays.values())]

    def _state_input(self, state: Any, start: Any, batch: int, is_single: bool) -> np.ndarray:
        shape = (batch, self.state_size)
        if state is None:
            return np.zeros(shape, np.float32)
        expected = shape[1:] if is_single else shape
        if np.shape(state) != expected:
            raise UsageError(f"state must have shape {expected}, got {np.shape(state)}.")
        if np.shape(start) not in ((), (batch,)):
            raise UsageError(f"episode_start must have shape ({batch},), got {np.shape(start)}.")
        cleared = np.asarray(start, bool).reshape(-1, 1)
        return np.where(cleared, 0, np.reshape(state, shape)).astype(np.float32)


def _in_float32(output: Any) -> Any:
    """Losses and distributions are computed in float32, whatever the layers' precision."""
    is_float = isinstance(output, tf.Tensor) and output.dtype.is_floating
    return tf.cast(output, tf.float32) if is_float else output
