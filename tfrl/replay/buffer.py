"""A ring of transitions in TensorFlow variables, so that a burst of updates is one call."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tfrl.errors import UsageError
from tfrl.ops.control import merge_leading
from tfrl.replay.frames import FrameStore
from tfrl.replay.memory import require_memory
from tfrl.replay.ring import (
    Ring,
    filled_state,
    load_filled,
    narrowed,
    scatter,
    store,
    stored_type,
    zeros_variable,
)
from tfrl.replay.samples import Sequences, Transitions, Windows
from tfrl.replay.sum_tree import SumTree
from tfrl.spaces.batch import Batch
from tfrl.spaces.description import Spaces
from tfrl.state import State

_INFO, _STATE = "info/", "state"


class Replay:
    """A ring of transitions. Every method works eagerly and in compiled code.

    It keeps the `info` and the recurrent `state` of the batches that are pushed, if they have any.
    With priorities, transition i is drawn with `P(i) ~ p_i^alpha` and weighted by `(N P(i))^-beta`
    over the largest such weight in the sample. Schaul et al. 2016, arXiv:1511.05952.

    Args:
        spaces: `env.spaces`.
        capacity: Steps that it holds, of all environments together.
        num_envs: The second axis of the batches that are pushed.
        n_step: Rewards that a sample sums before it bootstraps.
        gamma: Their discount.
        priority_alpha: The alpha above. `None` draws uniformly.
        extras: The shapes of the entries of `Batch.extras` that are kept, for sequences.
            Under the name "log_prob" it keeps that field.

    Examples:
        >>> env = tfrl.make_env("CartPole-v1", num_envs=4)
        >>> replay = tfrl.Replay(env.spaces, 1000, num_envs=4)
        >>> replay.push(tfrl.Trainer(tfrl.A2C(env.spaces), env).collect())
        >>> replay.sample(8).observation.shape
        TensorShape([8, 4])
    """

    def __init__(
        self,
        spaces: Spaces,
        capacity: int,
        *,
        num_envs: int = 1,
        n_step: int = 1,
        gamma: float = 0.99,
        priority_alpha: float | None = None,
        extras: Mapping[str, tuple[int, ...]] | None = None,
    ) -> None:
        for name, count in (("capacity", capacity), ("num_envs", num_envs), ("n_step", n_step)):
            if count < 1:
                raise UsageError(f"A replay's {name} must be at least 1, got {count}.")
        self._extras = dict(extras or {})
        self._spaces, self._n_step, self._gamma, self._alpha = spaces, n_step, gamma, priority_alpha
        self.rows = -(-capacity // num_envs)
        observed = spaces.observation_layout.leaves
        self._images = [leaf for leaf in observed if leaf.is_image]
        columns: dict[str, tuple[tuple[int, ...], Any]] = {
            "reward": ((), tf.float32),
            "terminated": ((), tf.bool),
            "starts": ((), tf.bool),
            **{leaf.name: (leaf.shape, leaf.dtype) for leaf in spaces.action_layout.leaves},
            **{f"extras/{name}": (shape, tf.float32) for name, shape in self._extras.items()},
        }
        paired = {leaf.name: (leaf.shape, leaf.dtype) for leaf in observed if not leaf.is_image}
        if spaces.masked:
            paired["mask"] = ((spaces.mask_size,), tf.bool)
        if self._images:
            columns["frame"] = ((), tf.int32)
        for side in ("current", "next"):
            columns |= {f"{side}/{name}": spec for name, spec in paired.items()}

        row_size = sum(math.prod(shape) * stored_type(t).size for shape, t in columns.values())
        row_size += 0 if priority_alpha is None else SumTree.BYTES_PER_LEAF
        frames = FrameStore.size_for(self._images, spaces.frame_stack, self.rows)
        self._capacity, self._bytes = capacity, num_envs * (self.rows * row_size + frames)
        require_memory(self._bytes, capacity)
        # The columns for `info` and `state`, once a batch or a stored state has shown them.
        self._carried: list[str] | None = None

        self._ring = Ring(self.rows, num_envs)
        self._columns = {name: self._ring.allocate(*spec) for name, spec in columns.items()}
        self._frames = None
        if self._images:
            self._frames = FrameStore(self._images, spaces.frame_stack, self.rows, num_envs)
        self._tree = None if priority_alpha is None else SumTree(self._ring.slots)
        self._dropped = zeros_variable([num_envs], tf.int32)
        self._top_priority = tf.Variable(1.0, trainable=False)
        # Where each environment stood after the last push, to see whether the next one follows on.
        self._open = zeros_variable([num_envs], tf.bool)
        self._last = [zeros_variable([num_envs, *leaf.shape], leaf.dtype) for leaf in observed]
        self.named_variables = {
            **self._columns,
            **(self._frames.variables if self._frames else {}),
            **(self._tree.variables if self._tree else {}),
            "written": self._ring.counter,
            "dropped": self._dropped,
            "top_priority": self._top_priority,
            "open": self._open,
            **{f"last/{x.name}": last for x, last in zip(observed, self._last, strict=True)},
        }

    @property
    def variables(self) -> list[tf.Variable]:
        return list(self.named_variables.values())

    @property
    def nbytes(self) -> int:
        return sum(v.shape.num_elements() * v.dtype.size for v in self.variables)

    def state_dict(self) -> State:
        """A copy of what is stored, by name, without the rows that were never filled."""
        return filled_state(self.named_variables, self._filled_rows())

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        if self._tree:
            self._tree.clear()
        carried = {k: v for k, v in state.items() if k == _STATE or k.startswith(_INFO)}
        if carried:
            self._carry({name: array.shape[1:] for name, array in carried.items()})
        load_filled(self.named_variables, self._filled_rows(), state)

    def size(self) -> tf.Tensor:
        return tf.reduce_sum(self._ring.written - self._oldest)

    def __len__(self) -> int:
        return int(self.size())

    def ready_for(self, batch_size: int) -> bool:
        return len(self) >= batch_size

    def push(self, batch: Batch) -> None:
        """Stores the valid steps of a `[T, num_envs]` batch, over the oldest ones."""
        batch = batch.map(tf.convert_to_tensor)
        length, width = batch.reward.shape
        if width != self._ring.width:
            raise UsageError(f"This replay holds {self._ring.width} environments, got {width}.")
        if self._spaces.masked and (batch.action_mask is None or batch.next_action_mask is None):
            raise UsageError("With masked actions, a batch needs action_mask and next_action_mask.")
        extras = batch.extras | ({} if batch.log_prob is None else {"log_prob": batch.log_prob})
        if missing := [name for name in self._extras if name not in extras]:
            raise UsageError(f"This replay keeps extras[{missing[0]!r}], which the batch lacks.")
        if length > self.rows:
            for start in range(0, length, self.rows):
                self.push(batch.map(lambda part, start=start: part[start : start + self.rows]))
            return
        layout, actions = self._spaces.observation_layout, self._spaces.action_layout
        now, after = (
            {
                leaf.name: tf.cast(x, leaf.dtype)
                for leaf, x in zip(layout.leaves, layout.flatten(o), strict=True)
            }
            for o in (batch.observation, batch.next_observation)
        )
        carried = {_INFO + key: part for key, part in batch.info.items()}
        carried |= {} if batch.state is None else {_STATE: batch.state}
        self._carry({name: part.shape[2:] for name, part in carried.items()})
        starts = self._find_starts(batch, list(now.values()), list(after.values()))
        values = {
            "reward": batch.reward,
            "terminated": batch.terminated,
            "starts": starts,
            "current/mask": batch.action_mask,
            "next/mask": batch.next_action_mask,
            **dict(zip(actions.names, actions.flatten(batch.action), strict=True)),
            **{f"extras/{name}": extras[name] for name in self._extras},
            **carried,
            **{f"current/{name}": part for name, part in now.items()},
            **{f"next/{name}": part for name, part in after.items()},
        }
        if self._frames:
            values["frame"] = self._frames.push(now, after, starts, batch.valid)
        slots = tf.reshape(self._ring.advance(batch.valid), [-1])
        for name, column in self._columns.items():
            scatter(column, slots, merge_leading(values[name]))
        store(self._dropped, tf.maximum(self._oldest, self._ring.written - self.rows))
        if self._frames:
            slots = tf.concat([slots, self._drop_frameless(self._frames, length)], 0)
        if self._tree:
            # One write for the new and the dropped: between two, XLA would copy the tree.
            self._prioritize(self._tree, slots, self._top_priority)

    def sample(self, batch_size: int, *, seed: Any = None, beta: Any = 1.0) -> Transitions:
        """Draws with replacement. `seed` is a stateless seed; compiled code must give one."""
        return self.sample_windows(batch_size, self._gamma, seed=seed, beta=beta).transitions()

    def sample_windows(
        self, batch_size: int, gamma: Any, *, seed: Any = None, beta: Any = 1.0
    ) -> Windows:
        """What `sample` draws, before the `n_step` steps of each sample are summed."""
        env, position, slot, weight = self._positions(self._draw([batch_size], seed), beta)
        steps = self._steps_from(env, position, self._n_step)
        return Windows(steps, tf.fill(steps.reward.shape, tf.cast(gamma, tf.float32)), weight, slot)

    def sample_sequences(self, batch_size: int, length: int, *, seed: Any = None) -> Batch:
        """Windows of consecutive steps within an episode, as a `[length, batch_size]` batch.

        Each holds a uniformly drawn step, at a random place. `state[0]` is the stored memory at its
        start. Rows past the end of its episode, or past the newest step, are not `valid`.
        """
        if length < 1:
            raise UsageError(f"A sequence's length must be at least 1, got {length}.")
        uniform = self._draw([2, batch_size], seed)
        env, drawn = self._uniform_positions(uniform[0])
        # A window that began at the drawn step would rarely hold an episode's first ones.
        room = self._steps_before(env, drawn, length)
        back = tf.minimum(tf.cast(uniform[1] * length, tf.int32), room)
        return self._steps_from(env, drawn - back, length)

    def sample_for_memory(
        self, count: int, length: int, burn_in: int, gamma: Any, *, seed: Any, beta: Any = 1.0
    ) -> Sequences:
        """`count` runs of steps with `length` transitions each, after up to `burn_in` other steps.

        A run of `length` is laid at random over a drawn step, and cut to that step's episode. Its
        transitions are spread evenly over what is left. So every stored step is as likely to be
        learned from as it is to be drawn, wherever its episode starts or ends.
        """
        uniform = self._draw([3, count], seed)
        env, drawn, slot, weight = self._positions(uniform[0], beta)
        back = tf.cast(uniform[1] * length, tf.int32)
        lead = tf.minimum(back + burn_in, self._steps_before(env, drawn, burn_in + length))
        steps = self._steps_from(env, drawn - lead, burn_in + length + self._n_step - 1)
        first = tf.maximum(lead - back, 0)
        end = tf.minimum(lead - back + length, tf.reduce_sum(tf.cast(steps.valid, tf.int32), 0))
        spread = (np.arange(length)[:, None] + uniform[2]) / length
        rows = first + tf.cast(spread * tf.cast(end - first, tf.float64), tf.int32)
        discount = tf.fill(steps.reward.shape, tf.cast(gamma, tf.float32))
        return Sequences(steps, discount, weight, slot, rows, self._n_step)

    def update_priorities(self, index: Any, priority: Any) -> None:
        """Sets the priorities of sampled transitions; new ones get the largest seen so far."""
        if self._tree is None:
            raise UsageError("This replay is uniform. Give priority_alpha to use priorities.")
        priority = tf.abs(tf.cast(priority, tf.float32))
        priority = tf.where(tf.math.is_finite(priority), tf.maximum(priority, 1e-6), 1.0)
        self._top_priority.assign(tf.maximum(self._top_priority, tf.reduce_max(priority)))
        self._prioritize(self._tree, tf.cast(index, tf.int32), priority)

    @property
    def _oldest(self) -> tf.Tensor:
        return narrowed(self._dropped)

    def _filled_rows(self) -> dict[str, np.ndarray]:
        slots = self._ring.filled_slots()
        return {
            **dict.fromkeys(self._columns, slots),
            **(self._frames.filled_rows() if self._frames else {}),
            **(self._tree.filled_rows(len(slots)) if self._tree else {}),
        }

    def _prioritize(self, tree: SumTree, slot: tf.Tensor, priority: tf.Tensor) -> None:
        """A slot that holds no transition, or a dropped one, gets 0 whatever is asked."""
        env, position = self._ring.locate(slot)
        is_held = (slot != self._ring.spare) & (position >= tf.gather(self._oldest, env))
        tree.set(slot, tf.where(is_held, priority**self._alpha, 0.0))

    def _carry(self, shapes: Mapping[str, Any]) -> None:
        """Allocates the columns for `info` and `state`, which every batch must then have."""
        if self._carried is None:
            size = sum(math.prod(shape) for shape in shapes.values()) * tf.float32.size
            if size:
                require_memory(self._bytes + size * self._ring.slots, self._capacity)
            with tf.init_scope():
                added = {name: self._ring.allocate(s, tf.float32) for name, s in shapes.items()}
            self._columns |= added
            self.named_variables |= added
            self._carried = sorted(added)
        if self._carried != sorted(shapes):
            raise UsageError(
                f"Beside its steps this replay keeps {self._carried}, got {sorted(shapes)}. Every "
                "batch must have the same info and state."
            )

    def _draw(self, shape: list[int], seed: Any) -> tf.Tensor:
        if tf.executing_eagerly() and not self.ready_for(1):
            raise UsageError("The replay is empty. Push steps first, and check ready_for.")
        if seed is None:
            return tf.random.uniform(shape, dtype=tf.float64)
        return tf.random.stateless_uniform(shape, seed, dtype=tf.float64)

    def _read(self, name: str, slot: tf.Tensor) -> tf.Tensor:
        return narrowed(tf.gather(self._columns[name], slot))

    def _action(self, slot: tf.Tensor) -> Any:
        layout = self._spaces.action_layout
        return layout.unflatten([self._read(name, slot) for name in layout.names])

    def _mask(self, side: str, slot: tf.Tensor) -> tf.Tensor | None:
        return self._read(f"{side}/mask", slot) if self._spaces.masked else None

    def _observation(self, side: str, env: tf.Tensor, slot: tf.Tensor) -> Any:
        layout = self._spaces.observation_layout
        images = {}
        if self._frames:
            images = self._frames.read(
                env, self._read("frame", slot) - (0 if side == "next" else 1)
            )
        return layout.unflatten(
            [images[n] if n in images else self._read(f"{side}/{n}", slot) for n in layout.names]
        )

    def _find_starts(self, batch: Batch, now: list[tf.Tensor], after: list[tf.Tensor]) -> tf.Tensor:
        """Marks `[T, N]` the steps that do not go on from the one before."""
        follows = tf.concat([self._open[None], batch.continues[:-1]], 0)
        for last, current, result in zip(self._last, now, after, strict=True):
            same = tf.equal(tf.concat([narrowed(last)[None], result[:-1]], 0), current)
            follows &= tf.reduce_all(tf.reshape(same, [*follows.shape, -1]), -1)
            store(last, result[-1])
        self._open.assign(batch.continues[-1])
        return ~follows

    def _positions(self, uniform: tf.Tensor, beta: Any) -> tuple[tf.Tensor, ...]:
        """The environment, position, slot and importance weight of each drawn step."""
        if self._tree:
            slot, priority = self._tree.find(tf.cast(uniform, tf.float32))
            return *self._ring.locate(slot), slot, (priority / tf.reduce_min(priority)) ** -beta
        env, position = self._uniform_positions(uniform)
        return env, position, self._ring.slot(env, position), tf.ones(uniform.shape)

    def _steps_before(self, env: tf.Tensor, position: tf.Tensor, limit: int) -> tf.Tensor:
        """How many stored steps of the same episode come before each position, up to `limit`."""
        earlier = position - tf.range(limit)[:, None]
        is_first = (earlier <= tf.gather(self._oldest, env)) | self._starts(env, earlier)
        return tf.reduce_sum(_until(is_first), 0)

    def _uniform_positions(self, uniform: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        ends = tf.cumsum(self._ring.written - self._oldest)
        rank = tf.cast(uniform * tf.cast(ends[-1], tf.float64), tf.int32)
        env = tf.reduce_sum(tf.cast(rank[:, None] >= ends[:-1], tf.int32), -1)
        return env, tf.gather(self._ring.written - ends, env) + rank

    def _starts(self, env: tf.Tensor, position: tf.Tensor) -> tf.Tensor:
        return self._read("starts", self._ring.slot(env, position))

    def _steps_from(self, env: tf.Tensor, first: tf.Tensor, length: int) -> Batch:
        """`[length, B]` steps from the positions `first [B]`, as far as each episode goes."""
        ahead = tf.range(length)[:, None]
        following = first + ahead + 1
        is_last = (following >= tf.gather(self._ring.written, env)) | self._starts(env, following)
        offset = tf.minimum(ahead, tf.reduce_sum(_until(is_last), 0)) if length > 1 else ahead
        slot = merge_leading(self._ring.slot(env, first + offset))
        env, valid = tf.tile(env, [length]), tf.broadcast_to(offset == ahead, is_last.shape)
        terminated = self._read("terminated", slot)
        carried = {name: self._read(name, slot) for name in self._carried or ()}
        extras = {name: self._read(f"extras/{name}", slot) for name in self._extras}
        steps = Batch(
            observation=self._observation("current", env, slot),
            action=self._action(slot),
            reward=self._read("reward", slot),
            next_observation=self._observation("next", env, slot),
            terminated=terminated,
            truncated=~terminated & merge_leading(is_last),
            valid=merge_leading(valid),
            log_prob=extras.pop("log_prob", None),
            action_mask=self._mask("current", slot),
            next_action_mask=self._mask("next", slot),
            state=carried.pop(_STATE, None),
            info={name.removeprefix(_INFO): part for name, part in carried.items()},
            extras=extras,
        )
        return steps.map(lambda part: tf.reshape(part, [*is_last.shape, *part.shape[1:]]))

    def _drop_frameless(self, frames: FrameStore, pushed: int) -> tf.Tensor:
        """Drops the transitions whose frames very short episodes overwrote; gives their slots."""
        env = tf.range(self._ring.width)
        position = self._oldest + tf.range(pushed * (frames.stack + 1))[:, None]
        slot = self._ring.slot(env, position)
        gone = (position < self._ring.written) & frames.overwritten(self._read("frame", slot) - 1)
        self._dropped.assign_add(tf.reduce_sum(tf.cast(gone, tf.int64), 0))
        return tf.reshape(tf.where(gone, slot, self._ring.spare), [-1])


def _until(marks: tf.Tensor) -> tf.Tensor:
    """For `marks [T, B]`: 1 in the rows before each column's first mark, and 0 from there on."""
    return tf.cast(tf.cumsum(tf.cast(marks, tf.int32)) == 0, tf.int32)
