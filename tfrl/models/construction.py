"""Makes an agent's model, under its seed."""

import contextlib
import random
import threading
from collections.abc import Callable, Iterator
from typing import Any

import keras
import numpy as np

from tfrl.errors import UsageError
from tfrl.models.base import Model
from tfrl.spaces.description import Spaces

# The generators are global, so threads take turns to build their models.
_SEEDING = threading.RLock()


def make_model(
    model: Any, spaces: Spaces, stock: Callable[[], Model], expected: type[Model], owner: str
) -> Model:
    """The user's `model`, a class, a function or an instance, or else the `stock` one; built."""
    if model is None:
        model = stock()
    elif callable(model) and not isinstance(model, keras.Layer):
        model = model(spaces)
    if not isinstance(model, expected):
        raise UsageError(
            f"{owner} needs a subclass of tfrl.{expected.__name__} as its model, got "
            f"{type(model).__name__}. A plain Keras network goes in as torso=."
        )
    model.spaces.require_same(spaces, "the model", "the agent")
    if model.spaces.encode != spaces.encode and spaces.encode:
        raise UsageError(
            f"The model was built with encode={model.spaces.encode}, so it cannot follow "
            f"encode={spaces.encode}. Build it on spaces.encoded(...), or give its class."
        )
    if model.spaces.critic_only != spaces.critic_only and spaces.critic_only:
        raise UsageError(
            f"The model was built with critic_only={list(model.spaces.critic_only)}, so it cannot "
            f"follow critic_only={list(spaces.critic_only)}. Build it on "
            "spaces.with_critic_only(...), or give its class."
        )
    model.initialize()
    return model


@contextlib.contextmanager
def building(seed: int, dtype_policy: str | None) -> Iterator[None]:
    """A block in which new layers get this `seed` and policy. The caller's state is put back.

    Keras draws its layers' seeds from Python's generator.
    """
    with _SEEDING:
        python_state, numpy_state = random.getstate(), np.random.get_state()
        previous = keras.config.dtype_policy()
        random.seed(seed % 2**32)
        np.random.seed(seed % 2**32)
        keras.config.set_dtype_policy(dtype_policy or previous)
        try:
            yield
        finally:
            random.setstate(python_state)
            np.random.set_state(numpy_state)
            keras.config.set_dtype_policy(previous)
