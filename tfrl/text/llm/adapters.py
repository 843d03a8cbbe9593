"""LoRA (Hu et al. 2021, arXiv:2106.09685), through the adapters that Keras's layers have."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import keras
import numpy as np

from tfrl.errors import UsageError
from tfrl.models.sublayers import sublayers


def adapted_layers(model: Any) -> list[Any]:
    return [layer for layer in sublayers(model.backbone) if getattr(layer, "lora_enabled", False)]


def add_adapters(model: Any, rank: int, names: Sequence[str], seed: int) -> None:
    """Freezes `model` and adapts its layers with these `names`, unless it has adapters already."""
    if ranks := {layer.lora_rank for layer in adapted_layers(model)}:
        if ranks != {rank}:
            raise UsageError(
                f"The model has LoRA adapters of rank {min(ranks - {rank})} already, and "
                f"lora_rank is {rank}. Give that rank, or load the model again."
            )
        return
    known = {x.name for x in sublayers(model.backbone) if hasattr(x, "enable_lora")}
    wanted = names or known.intersection(model.backbone.default_lora_layer_names())
    if not wanted or set(wanted) - known:
        raise UsageError(
            f"lora_layers must name some of this model's layers: {', '.join(sorted(known))}. "
            f"Got {', '.join(names) or 'none'}."
        )
    model.backbone.enable_lora(rank, target_layer_names=list(wanted))
    model.generate_function = None  # If KerasHub has compiled one, it lacks the adapters.
    # Keras draws them from its global generator. This is the same He initialisation, seeded.
    rng = np.random.default_rng(seed)
    for layer in adapted_layers(model):
        for weight in layer.weights:  # Keras would go on training the layer's bias.
            weight.trainable = weight.name.startswith("lora_")
        first = getattr(layer, "lora_embeddings_a", None)
        first = layer.lora_kernel_a if first is None else first
        limit = np.sqrt(6 / np.prod(first.shape[:-1]))
        first.assign(rng.uniform(-limit, limit, first.shape))


@contextlib.contextmanager
def switched_off(layers: Sequence[Any]) -> Iterator[None]:
    """What is traced within computes without the adapters of these `layers`."""
    for layer in layers:
        layer.lora_enabled = False
    try:
        yield
    finally:
        for layer in layers:
            layer.lora_enabled = True


@contextlib.contextmanager
def merged(model: Any) -> Iterator[None]:
    """Adds each adapter to its kernel once. Keras would do so again for every sampled token."""
    layers = [x for x in adapted_layers(model) if not x.quantization_mode and hasattr(x, "kernel")]
    sums = [layer.kernel for layer in layers]
    with switched_off(layers):
        kernels = [layer.kernel for layer in layers]
        with keras.StatelessScope(list(zip(kernels, sums, strict=True))):
            yield
