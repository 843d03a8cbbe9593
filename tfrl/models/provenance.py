"""Whether a network is new, so that tfrl may choose the scale of its inputs."""

import logging
from collections.abc import Callable, Mapping
from typing import Any

import keras
import numpy as np

from tfrl.errors import UsageError
from tfrl.models.base import Model
from tfrl.models.sublayers import sublayers
from tfrl.spaces.leaf import NO_BOUND

# Observations between these sizes count as near unit scale.
_SMALLEST, _LARGEST = 1e-3, 30.0
_PREPROCESSING = (
    keras.layers.Normalization,
    keras.layers.Rescaling,
    keras.layers.Discretization,
    keras.layers.IntegerLookup,
    keras.layers.Hashing,
    keras.layers.CategoryEncoding,
)


def has_kernels(code: Any) -> bool:
    """Whether the user's `model` or `torso` is an instance that is built already."""
    return isinstance(code, keras.Layer) and bool(_kernels(code))


def takes_normalized_inputs(model: Model, has_own_weights: Callable[[], bool]) -> bool | None:
    """Whether to normalise `model`'s observations. `None` if its weights may have been trained.

    `has_own_weights` tells whether some came from elsewhere, and were not drawn under the seed.
    """
    if any(normalizer.samples_seen for normalizer in model.normalizers):
        return True
    if model.has_learned:
        return False
    if not model.normalizers:
        return True
    if reason := _knows_its_inputs(model):
        logging.getLogger("tfrl").warning(
            "The network gets raw observations, because %s. normalize_observations overrides that.",
            reason,
        )
        return False
    return None if has_own_weights() else True


def shares_a_kernel(first: Model, second: Model) -> bool:
    """For two models that were made under different seeds. A constant kernel shows nothing."""
    pairs = zip(_kernels(first), _kernels(second), strict=False)
    values = ((one.numpy(), other.numpy()) for one, other in pairs)
    return any(np.array_equal(one, other) and one.min() < one.max() for one, other in values)


def require_unit_scale(model: Model, observation: Mapping[str, Any]) -> None:
    """Asks about a network that may have been trained, if normalising would matter much.

    `observation` has whatever values of its leaves are known, by name. Their bounds count too.
    """
    for leaf in model.spaces.observation_layout.leaves:
        if leaf.name not in model.encoder.normalizers:
            continue
        bounds = np.abs([leaf.space.low, leaf.space.high], dtype=float)
        size = float(np.abs(observation.get(leaf.name, 0.0)).max(initial=0))
        size = max(size, bounds[bounds < NO_BOUND].max(initial=0))
        if size and not _SMALLEST <= size <= _LARGEST:
            raise UsageError(
                f"The {leaf.name} holds numbers of size {size:.3g}, and the network came with "
                "weights of its own. If it was trained on such numbers, give "
                "normalize_observations=False. If it is new, give normalize_observations=True."
            )


def _knows_its_inputs(model: Model) -> str | None:
    for layer in sublayers(model):
        if isinstance(layer, _PREPROCESSING):
            return f"it has a {type(layer).__name__} layer"
    frozen = [kernel for kernel in _kernels(model) if not kernel.trainable]
    return f"its weight {frozen[0].path} is frozen" if frozen else None


def _kernels(network: keras.Layer) -> list[keras.Variable]:
    """The matrices and filters of its layers, without what tfrl adds around them."""
    added = [*getattr(network, "normalizers", ()), *getattr(network, "embeddings", ())]
    added += [network.policy_head] if hasattr(network, "policy_head") else []
    skipped = {id(weight) for layer in added for weight in layer.weights}
    return [w for w in network.weights if len(w.shape) > 1 and id(w) not in skipped]
