"""The torso of the stock models: encoded observations to flat features."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import keras
import tensorflow as tf

from tfrl.errors import UsageError
from tfrl.models.attention import Items, SetEncoder, pool
from tfrl.models.dense import dense, initializer
from tfrl.models.encoder import channels_last, mask_of_items
from tfrl.models.renormalization import BatchRenormalization
from tfrl.spaces.actions import policy_bounds
from tfrl.spaces.description import Spaces
from tfrl.spaces.layout import Leaf, leaves_of
from tfrl.spaces.sets import EDGES, ITEMS, MASK, ItemSet

UserTorso: TypeAlias = keras.layers.Layer | Callable[[], keras.layers.Layer]
# Filters, kernel size and stride of each layer, and the smallest image that they fit.
_CONVOLUTIONS = {"nature": ([(32, 8, 4), (64, 4, 2), (64, 3, 1)], 36), "small": ([(16, 3, 1)], 5)}


def flat_features(parts: Sequence[tf.Tensor]) -> tf.Tensor:
    """Joins `[B, ...]` tensors into float32 `[B, features]`."""
    parts = [tf.cast(part, tf.float32) for part in parts]
    flat = [
        part if len(part.shape) == 2 else tf.reshape(part, [-1, math.prod(part.shape[1:])])
        for part in parts
    ]
    return flat[0] if len(flat) == 1 else tf.concat(flat, -1)


def action_features(spaces: Spaces, action: Any) -> tf.Tensor:
    """Actions in the policy's scale as `[B, A]`: choices one-hot, and a Box within its bounds."""

    def features(leaf: Leaf, part: Any) -> tf.Tensor:
        if not leaf.is_box:
            return tf.one_hot(tf.reshape(part, [-1, leaf.size]), int(leaf.counts.max()))
        low, high = policy_bounds(leaf)
        return tf.minimum(tf.maximum(tf.cast(part, tf.float32), low), high)

    layout = spaces.action_layout
    return flat_features(list(map(features, layout.leaves, layout.flatten(action))))


class Torso(keras.layers.Layer):
    """Encoded observations to features `[B, F]`: convolutions for each image, then dense layers.

    The `nature` convolutions are those of Mnih et al. 2015; the `small` one is MinAtar's (Young
    and Tian 2019). Each set goes through a `SetEncoder` and is pooled. A user's `layer` takes the
    place of all of this. With `renormalized`, the dense layers' inputs and outputs are normalised
    over the batch. With `weight_norm`, each unit's weights have length 1, and the normalisation
    comes before the activation; it is over the layer unless `renormalized`.
    """

    def __init__(
        self,
        spaces: Spaces,
        *,
        hidden: Sequence[int] = (64, 64),
        activation: str = "tanh",
        cnn: str = "auto",
        dropout: float = 0.0,
        layer_norm: bool = False,
        attention_layers: int = 2,
        attention_size: int = 32,
        orthogonal: bool = False,
        renormalized: bool = False,
        weight_norm: bool = False,
        layer: keras.layers.Layer | None = None,
        **kwargs: Any,
    ) -> None:
        # Each layer inside casts its own inputs to the precision that it computes in.
        super().__init__(dtype="float32", **kwargs)
        self._gain = math.sqrt(2) if orthogonal else None
        self._layout = spaces.observation_layout
        self._plans = _convolution_plans(spaces, cnn) if layer is None else {}
        self._skipped = mask_of_items(spaces)
        self.custom = layer
        self.set_encoders = [
            SetEncoder(attention_size, attention_layers, has_edges=own.links is not None)
            for own in (self._layout.sets if layer is None else ())
        ]
        self.convolutions: list[keras.layers.Layer] = []
        self.stack: list[keras.layers.Layer] = []
        self.stack += [BatchRenormalization()] if renormalized else []
        for units in hidden if layer is None else ():
            constraint = keras.constraints.UnitNorm() if weight_norm else None
            self.stack.append(dense(units, self._gain, kernel_constraint=constraint))
            if layer_norm or (weight_norm and not renormalized):
                self.stack.append(keras.layers.LayerNormalization(epsilon=1e-5))
            activating = [keras.layers.Activation(activation)]
            normalizing = [BatchRenormalization()] if renormalized else []
            self.stack += normalizing + activating if weight_norm else activating + normalizing
            if dropout:
                self.stack.append(keras.layers.Dropout(dropout))

    def build(self, observation_shape: Any) -> None:
        for _, plan in self._plans.values():
            layers = [
                keras.layers.Conv2D(
                    *sizes,
                    activation="relu",
                    kernel_initializer=initializer(self._gain),
                    data_format="channels_last",
                )
                for sizes in plan
            ]
            self.convolutions.append(keras.Sequential(layers))

    def call(
        self,
        observation: Any,
        extra: tf.Tensor | None = None,
        training: bool = False,
        with_items: bool = False,
    ) -> Any:
        """`extra [B, E]`, such as a critic's action, joins before the dense layers.

        `with_items` gives a list: the features, and then the `Items` that the action points at, if
        it points at any.
        """
        if self.custom is not None:
            parts, items = self._custom_parts(observation, training)
        else:
            parts, items = self._stock_parts(observation)
        features = flat_features(parts if extra is None else [*parts, extra])
        for layer in self.stack:
            features = layer(features, training=training)
        return [features, *items] if with_items else features

    def _stock_parts(self, observation: Any) -> tuple[list[tf.Tensor], list[Items]]:
        if not (self._plans or self._layout.sets):
            return leaves_of(observation), []
        convolutions, set_encoders = iter(self.convolutions), iter(self.set_encoders)
        parts, pointed = [], []
        for part, value in self._by_part(observation):
            if isinstance(part, ItemSet):
                items = Items(next(set_encoders)(value), value[MASK])
                parts.append(pool(items))
                pointed += [items] * part.is_pointer
            elif part.name in self._plans:
                parts.append(next(convolutions)(channels_last(value, self._plans[part.name][0])))
            elif part is not self._skipped:
                parts.append(value)
        return parts, pointed

    def _custom_parts(self, observation: Any, training: bool) -> tuple[list[Any], list[Items]]:
        assert self.custom is not None
        parts = keras.tree.flatten(self.custom(observation, training=training))
        if (pointer := self._layout.pointer) is None:
            return parts, []
        rows = item_rows(parts, pointer)[0]
        mask = next(value[MASK] for part, value in self._by_part(observation) if part is pointer)
        items = Items(tf.cast(rows, tf.float32), mask)
        return [pool(items) if part is rows else part for part in parts], [items]

    def _by_part(self, observation: Any) -> Iterator[tuple[Leaf | ItemSet, Any]]:
        """Each of the layout's parts, with its tensor or, for a set, its dict."""
        tensors = iter(leaves_of(observation))
        for part in self._layout.parts:
            if isinstance(part, Leaf):
                yield part, next(tensors)
            else:
                keys = (EDGES, ITEMS, MASK) if part.links else (ITEMS, MASK)
                yield part, {key: next(tensors) for key in keys}


def _convolution_plans(spaces: Spaces, cnn: str) -> dict[str, tuple[str, list[Any]]]:
    """By the name of each leaf that is convolved: its axes once it is encoded, and its layers."""
    plans = {}
    for leaf in spaces.observation_layout.leaves:
        if leaf.kind == "symbols":
            is_grid, axes = len(leaf.shape) in (2, 3), "HWC"
        else:
            is_grid = leaf.is_box and 2 <= len(leaf.shape) <= 4
            axes = spaces.image_axes(leaf) if is_grid or leaf.shows_image else ""
        is_grid = is_grid and not leaf.item_axes and leaf.kind not in ("embed", "flat")
        if cnn == "none" or not (leaf.shows_image or is_grid):
            continue
        side = min(leaf.shape[axes.index(axis)] for axis in "HW")
        fitting = [name for name, (_, least) in _CONVOLUTIONS.items() if side >= least]
        if not leaf.shows_image and cnn not in fitting:
            # Other grids count as an image only if they fit convolutions asked for by name.
            continue
        if cnn != "auto" and cnn not in fitting:
            needs = ", ".join(f"{name} needs {least}" for name, (_, least) in _CONVOLUTIONS.items())
            raise UsageError(f"cnn={cnn} does not fit an image of {side} pixels a side: {needs}.")
        if fitting:
            # The encoder puts the channels of images and symbols last, and leaves other grids.
            encoded_axes = "HWC" if leaf.shows_image else axes
            plans[leaf.name] = encoded_axes, _CONVOLUTIONS[fitting[0] if cnn == "auto" else cnn][0]
    return plans


def item_rows(outputs: Sequence[tf.Tensor], pointer: ItemSet) -> list[tf.Tensor]:
    """Those of a torso's `outputs` that have a row for each of the pointer's items."""
    return [part for part in outputs if len(part.shape) == 3 and part.shape[1] == pointer.limit]
