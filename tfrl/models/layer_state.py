"""What layers hold besides their weights: vocabularies, bin boundaries, a layer's own entries.

Keras saves these through `save_own_variables` and `save_assets`, and so does this module.
"""

import collections
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import keras
import numpy as np

from tfrl.errors import UsageError
from tfrl.models.sublayers import sublayers
from tfrl.programs.keras_internals import is_method_of_plain_layer

# The key of this state, beside the weights in a policy or a checkpoint.
LAYER_STATE = "layer_state"
# For each layer: its "variables" and its "assets" by name, or its "bin_boundaries".
LayerState = dict[str, dict[str, Any]]
_NEED_ADAPTING = (
    keras.layers.IntegerLookup,
    keras.layers.StringLookup,
    keras.layers.Discretization,
)
_HOOKS = ("save_own_variables", "load_own_variables", "save_assets", "load_assets")


def read_layer_state(model: keras.Layer) -> LayerState:
    """The state of each layer that has any, named as in `IntegerLookup_0`."""
    states = {name: _read(layer) for name, layer in _layers_with_hooks(model)}
    return {name: state for name, state in states.items() if state}


def write_layer_state(model: keras.Layer, states: Mapping[str, Mapping[str, Any]]) -> bool:
    """Loads `states` after the weights, and has layers compute anew what they derive from those.

    Returns whether any layer took part. Functions traced from the model are then out of date.
    """
    layers = dict(_layers_with_hooks(model))
    if missing := sorted(set(states) - set(layers)):
        raise UsageError(
            f"The stored state of the layer {missing[0]} fits no layer of this model. "
            "Use the torso or model that the run was trained with."
        )
    for name, layer in layers.items():
        _write(layer, states.get(name, {}))
    return bool(layers)


def write_adapted_state(torso: keras.Layer, states: Mapping[str, Mapping[str, Any]]) -> None:
    """Loads the part of `states` without which a fresh torso cannot even be called."""
    for name, layer in _layers_with_hooks(torso):
        if isinstance(layer, _NEED_ADAPTING) and name in states:
            _write(layer, states[name])


def with_adapted_state(network: Any, states: LayerState) -> Any:
    """A user's torso or model, or their function for one, with stored vocabularies and bins."""
    if isinstance(network, keras.Layer):
        write_adapted_state(network, states)
    elif callable(network):
        return lambda *arguments: with_adapted_state(network(*arguments), states)
    return network


def _layers_with_hooks(model: keras.Layer) -> Iterator[tuple[str, keras.Layer]]:
    counts = collections.Counter[str]()
    for layer in sublayers(model):
        if any(_overrides(layer, hook) for hook in _HOOKS):
            kind = type(layer).__name__
            yield f"{kind}_{counts[kind]}", layer
            counts[kind] += 1


def _overrides(layer: keras.Layer, hook: str) -> bool:
    method: Any = getattr(type(layer), hook, None)
    if method is getattr(keras.Layer, hook, None):
        return False
    # Those hooks serve quantised and LoRA weights only, and loading through them erases LoRA's.
    return not is_method_of_plain_layer(method)


def _read(layer: keras.Layer) -> dict[str, Any]:
    state: dict[str, Any] = {}
    store = _own_variables(layer)
    if not all(isinstance(value, keras.Variable) for value in store.values()):
        state["variables"] = {name: np.array(value) for name, value in store.items()}
    if _overrides(layer, "save_assets"):
        with tempfile.TemporaryDirectory() as folder:
            layer.save_assets(folder)
            files = [path for path in sorted(Path(folder).rglob("*")) if path.is_file()]
            assets = {p.relative_to(folder).as_posix(): np.fromfile(p, np.uint8) for p in files}
        if assets:
            state["assets"] = assets
    # Keras keeps what this layer adapted to in its config, and has no hook for it.
    if isinstance(layer, keras.layers.Discretization) and layer.bin_boundaries is not None:
        state["bin_boundaries"] = np.array(layer.bin_boundaries, np.float64)
    return state


def _write(layer: keras.Layer, state: Mapping[str, Any]) -> None:
    if not getattr(layer, "lora_enabled", False):
        store = state.get("variables") or _own_variables(layer)
        layer.load_own_variables({name: np.array(value) for name, value in store.items()})
    if "assets" in state:
        with tempfile.TemporaryDirectory() as folder:
            for name, content in state["assets"].items():
                path = Path(folder, name).resolve()
                if not path.is_relative_to(Path(folder).resolve()):
                    raise UsageError(f"The stored asset {name!r} lies outside its layer's folder.")
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(np.asarray(content).tobytes())
            layer.load_assets(folder)
    if "bin_boundaries" in state:
        layer.bin_boundaries = np.asarray(state["bin_boundaries"]).tolist()


def _own_variables(layer: keras.Layer) -> dict[str, Any]:
    store: dict[str, Any] = {}
    layer.save_own_variables(store)
    return store
