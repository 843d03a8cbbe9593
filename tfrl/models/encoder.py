"""Raw observations to the float features that a model's `call` receives."""

import functools
import logging
import math
import operator
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf
from gymnasium import spaces as gym

from tfrl.errors import UsageError
from tfrl.models.embedding import Codes, Embedding
from tfrl.models.preprocessing import Normalizer, preprocess
from tfrl.ops.control import batch_size_of
from tfrl.spaces.description import Spaces
from tfrl.spaces.features import state_preprocessing
from tfrl.spaces.layout import leaves_of, map_structure
from tfrl.spaces.leaf import NO_BOUND, Leaf, Path, key_of
from tfrl.spaces.sets import EDGES, ITEMS, MASK, ItemSet

_MAX_QUIET_ONE_HOT = 2000
# Episodes often start close together, and then spread about this many times as far.
_EPISODE_SPREAD = 10
# A number of samples that any real one outweighs entirely.
_NO_WEIGHT = 1e-30


class ObservationEncoder:
    """Keeps the nesting of the space and turns each leaf into float32.

    A Box is normalised; an image becomes `[B, H, W, C]` in [0, 1]; Discrete and MultiDiscrete
    become one-hot `[B, n]`; MultiBinary becomes 0 and 1. By `encode`, ids and symbols become
    learned vectors, `raw` values stay as they are, and a set becomes a dict: `items [B, N, F]`,
    `mask [B, N]` and, for a graph, `edges [B, N, N, E]`. Its padding is zero throughout.

    `seed` decides the first embeddings; without one, Keras's generator does.
    """

    def __init__(self, spaces: Spaces, seed: int | None = None) -> None:
        self.layout = spaces.observation_layout
        self._hides = spaces.hides
        self._fitted = state_preprocessing(spaces)
        self._image_axes = spaces.image_axes
        self._set_of = {leaf.name: own for own in self.layout.sets for leaf in own.leaves}
        self._action_mask = mask_of_items(spaces)
        leaves = self.layout.leaves
        if self._fitted and spaces.encode:
            raise UsageError(
                "encode cannot apply to this log: its features are encoded as was fitted on it. "
                "Choose them with columns=, and leave encode out."
            )
        self.normalizers = {
            leaf.name: Normalizer(
                leaf.shape[leaf.item_axes :], _float_type(leaf), name=f"{leaf.name}_normalizer"
            )
            for leaf in leaves
            if leaf.is_measured and not self._is_mask(leaf)
        }
        self.embeddings = {
            leaf.name: Embedding(leaf, None if seed is None else seed + index)
            for index, leaf in enumerate(leaves)
            if leaf.kind in ("embed", "symbols")
        }

    def __call__(self, observation: Any) -> Any:
        arrays = self.layout.by_name(observation)
        parts = [
            self.encode_leaf(part, arrays[part.name])
            if isinstance(part, Leaf)
            else self._encode_set(part, arrays)
            for part in self.layout.parts
        ]
        if not (self.layout.sets or self._fitted) and len(self.normalizers) == len(parts):
            # While nothing has varied, all inputs are 1: at 0, no hidden layer would learn.
            largest = [tf.reduce_max(n.applied_variance()) for n in self.normalizers.values()]
            is_constant = tf.equal(functools.reduce(tf.maximum, largest), 0.0)
            parts = [part + tf.cast(is_constant, tf.float32) for part in parts]
        return self.layout.nest(parts)

    def for_policy(self, encoded: Any) -> Any:
        """An encoded observation with zeros for what only critics see, which it does not read."""
        seen = [part for part in self.layout.parts if not self._hides(part.path)]
        if len(seen) == len(self.layout.parts):
            return encoded

        def entry(path: Path) -> Any:
            return functools.reduce(operator.getitem, path, encoded)

        rows = batch_size_of(leaves_of(entry(seen[0].path))[0])
        return self.layout.nest(
            [
                map_structure(lambda x: tf.zeros([rows, *x.shape[1:]]), entry(part.path))
                if self._hides(part.path)
                else entry(part.path)
                for part in self.layout.parts
            ]
        )

    def update(self, observation: Any, weight: tf.Tensor) -> None:
        """Moves the normalisers' statistics by raw observations `[B, ...]`."""
        arrays = self.layout.by_name(observation)
        for leaf in self.layout.leaves:
            if leaf.name in self.normalizers:
                self.normalizers[leaf.name].update(*self._samples(leaf, arrays, weight))

    def fit(self, observation: Mapping[str, np.ndarray]) -> None:
        """Gives the normalisers that have no statistics those of raw leaves `[B, ...]`, by name.

        Leaves may be left out. One that a log's fitted preprocessing encodes needs none.
        """
        for leaf in self.layout.leaves:
            normalizer = self.normalizers.get(leaf.name)
            is_given = leaf.name in observation and leaf.name not in self._fitted
            if is_given and normalizer is not None and not normalizer.samples_seen:
                every = np.ones(len(observation[leaf.name]), np.float32)
                normalizer.update(*self._samples(leaf, observation, every))

    def await_statistics(self) -> None:
        """Has the normalisers that have no statistics treat every feature as constant.

        Otherwise a run's first steps and first update would see raw values, in whatever unit.
        """
        for normalizer in self.normalizers.values():
            if not normalizer.samples_seen:
                normalizer.variance.assign(tf.zeros_like(normalizer.variance))

    def guess_statistics(self, first: Mapping[str, np.ndarray]) -> None:
        """Has the normalisers that await statistics go by the environments' `first` observations.

        The first update then learns from more than constants. Its batch replaces the guess.
        """
        for leaf in self.layout.leaves:
            normalizer = self.normalizers.get(leaf.name)
            if normalizer is None or normalizer.samples_seen or normalizer.variance.numpy().any():
                continue
            every = np.ones(len(first[leaf.name]), np.float32)
            normalizer.update(*self._samples(leaf, first, every))
            normalizer.variance.assign(normalizer.variance * _EPISODE_SPREAD**2)
            normalizer.count.assign(-_NO_WEIGHT)

    def _samples(self, leaf: Leaf, arrays: Mapping[str, Any], weight: Any) -> tuple[Any, Any]:
        """What a leaf's normaliser learns from: rows, and their weights, which are 0 for padding.

        `arrays` are raw leaves `[B, ...]` by name, and `weight` is `[B]`.
        """
        if not leaf.item_axes:
            return arrays[leaf.name], weight
        own = self._set_of[leaf.name]
        present = _presence(own, arrays)
        if leaf is own.edges:
            present = tf.minimum(_links(own, arrays, present), 1.0)
        weights = present * tf.reshape(weight, [-1] + [1] * leaf.item_axes)
        values = _zero_padding(tf.cast(arrays[leaf.name], _float_type(leaf)), present)
        return tf.reshape(values, [-1, *leaf.shape[leaf.item_axes :]]), tf.reshape(weights, [-1])

    def example(self, leaf: Leaf, batch: int, rng: np.random.Generator) -> np.ndarray:
        """Plausible raw values of a leaf."""
        shape, own = (batch, *leaf.shape), self._set_of.get(leaf.name)
        values: np.ndarray
        if leaf.path[:1] == ("action_mask",):
            values = np.ones(shape)
        elif own and leaf is own.mask:
            values = rng.random(shape) < 0.7
            values[:, -1] = True
        elif own and leaf is own.links:
            values = rng.random(shape) < 3 / own.limit
        elif leaf.holds_codes:
            values = leaf.start + rng.integers(0, leaf.counts, shape)
        elif leaf.is_image:
            values = rng.integers(0, int(leaf.space.high.max()) + 1, shape)
        elif moments := self.normalizers.get(leaf.name):
            values = rng.normal(moments.mean.numpy(), np.sqrt(moments.variance.numpy()), shape)
        else:
            values = np.clip(rng.normal(size=shape), leaf.space.low, leaf.space.high)
        return values.astype(leaf.dtype)

    def encode_leaf(self, leaf: Leaf, part: Any) -> tf.Tensor:
        if leaf.name in self._fitted:
            return preprocess(self._fitted[leaf.name], tf.cast(part, _float_type(leaf)))
        if leaf.name in self.embeddings:
            return self.embeddings[leaf.name](tf.cast(part, tf.int32))
        if leaf.shows_image:
            return _unit_range(leaf, tf.cast(part, tf.float32), self._image_axes(leaf))
        if leaf.name in self.normalizers:
            return self.normalizers[leaf.name](tf.cast(part, _float_type(leaf)))
        if leaf.kind == "raw":
            return tf.cast(part, tf.float32)
        if leaf.item_axes and isinstance(leaf.space, gym.MultiDiscrete):
            return Codes(leaf).one_hot(tf.cast(part, tf.int32))
        if not hasattr(leaf.space, "start"):
            return tf.cast(part, tf.float32)
        flat = tf.reshape(tf.cast(part, tf.int32), [-1, leaf.size])
        counts, starts = leaf.counts.ravel(), leaf.start.ravel()
        if counts.max() > _MAX_QUIET_ONE_HOT:
            _suggest_embedding(key_of(leaf.path), int(counts.sum()))
        if leaf.size > 1:
            flat = tf.gather(flat, np.repeat(np.arange(leaf.size, dtype=np.int32), counts), axis=1)
        values = np.concatenate([s + np.arange(n) for s, n in zip(starts, counts, strict=True)])
        return tf.cast(tf.equal(flat, values.astype(np.int32)), tf.float32)

    def _encode_set(self, own: ItemSet, arrays: Mapping[str, Any]) -> dict[str, tf.Tensor]:
        present = _presence(own, arrays)
        columns = [self.encode_leaf(leaf, arrays[leaf.name]) for leaf in own.columns]
        if own.is_pointer and self._action_mask:
            columns.append(tf.cast(arrays[self._action_mask.name], tf.float32)[:, : own.limit])
        rows = [tf.reshape(c, [-1, own.limit, math.prod(c.shape[2:])]) for c in columns]
        encoded = {ITEMS: _zero_padding(tf.concat(rows, -1), present), MASK: present}
        if own.links:
            links = _links(own, arrays, present)
            channels = [tf.expand_dims(links, -1)]
            if own.edges:
                features = self.encode_leaf(own.edges, arrays[own.edges.name])
                channels.append(_zero_padding(features, links) * channels[0])
            encoded[EDGES] = tf.concat(channels, -1)
        return encoded

    def _is_mask(self, leaf: Leaf) -> bool:
        return any(leaf is own.mask for own in self.layout.sets)


def mask_of_items(spaces: Spaces) -> Leaf | None:
    """The observation's `action_mask`, if it is about a pointer's items and joins their features.

    As a flat input it would tell the network in which order the items stand.
    """
    layout = spaces.observation_layout
    masks = [part for part in layout.parts if part.path == ("action_mask",)]
    is_flat = masks and isinstance(masks[0], Leaf) and len(masks[0].shape) == 1
    return masks[0] if layout.pointer and is_flat else None  # type: ignore[return-value]


@functools.cache
def _suggest_embedding(key: str, width: int) -> None:
    logging.getLogger("tfrl").warning(
        "%s becomes %s one-hot inputs, which is slow. If it holds ids, give encode=%r.",
        *(key or "The observation", f"{width:,}", {key: "embed"} if key else "embed"),
    )


def _float_type(leaf: Leaf) -> str:
    return "float64" if leaf.dtype == np.float64 else "float32"


def _presence(own: ItemSet, arrays: Mapping[str, Any]) -> tf.Tensor:
    """`[B, N]`: 1 for an item and 0 for padding."""
    if own.mask:
        return tf.cast(tf.not_equal(tf.cast(arrays[own.mask.name], tf.float32), 0.0), tf.float32)
    first = own.columns[0]
    rows = tf.reshape(
        tf.cast(arrays[first.name], tf.float32), [-1, own.limit, first.size // own.limit]
    )
    return tf.ones_like(rows[:, :, 0])


def _links(own: ItemSet, arrays: Mapping[str, Any], present: tf.Tensor) -> tf.Tensor:
    """`[B, N, N]`: the number of edges between real nodes."""
    assert own.links is not None
    pairs = tf.expand_dims(present, 2) * tf.expand_dims(present, 1)
    return _zero_padding(tf.cast(arrays[own.links.name], tf.float32), pairs)


def _zero_padding(values: tf.Tensor, present: tf.Tensor) -> tf.Tensor:
    """A choice and not a product, which would keep an infinity or a NaN that stood there."""
    shape = [-1, *present.shape[1:], *[1] * (len(values.shape) - len(present.shape))]
    return tf.where(tf.reshape(present, shape) > 0, values, 0.0)


def _unit_range(leaf: Leaf, pixels: tf.Tensor, axes: str) -> tf.Tensor:
    """An image as `[B, H, W, C]` in [0, 1]. One without bounds keeps its values."""
    pixels = channels_last(pixels, axes)
    if not leaf.is_box:
        return pixels
    low, high = float(leaf.space.low.min()), float(leaf.space.high.max())
    if leaf.is_image:
        return pixels * (1 / max(high, 1.0))
    return (pixels - low) * (1 / (high - low)) if 0 < high - low < NO_BOUND else pixels


def observed_mask(spaces: Spaces, leaves: Mapping[str, tf.Tensor]) -> tf.Tensor:
    """`[..., mask_size]` booleans from the named leaves of an observation that holds a mask."""
    parts = []
    for leaf in spaces.mask_leaves:
        part = tf.cast(leaves[leaf.name], tf.float32)
        further_axes = part.shape[1 : len(part.shape) - len(leaf.shape)]
        parts.append(tf.reshape(part, [-1, *further_axes, leaf.size]))
    return tf.not_equal(tf.concat(parts, -1), 0.0)


def channels_last(pixels: tf.Tensor, axes: str) -> tf.Tensor:
    """A batch of images with these `axes` as `[B, H, W, C]`; stacked frames become channels."""
    if len(axes) == 2:
        pixels, axes = pixels[..., None], axes + "C"
    if axes != "HWC":
        pixels = tf.transpose(pixels, [0, *(axes.index(a) + 1 for a in "HWKC" if a in axes)])
    if len(axes) == 4:
        _, height, width, frames, channels = pixels.shape
        pixels = tf.reshape(pixels, [-1, height, width, frames * channels])
    return pixels
