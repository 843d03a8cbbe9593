"""Loads a `.keras` file that holds a tfrl model."""

from pathlib import Path
from typing import Any

import keras

from tfrl.errors import UsageError, first_line
from tfrl.files import PathLike
from tfrl.models.action_critics import ActionCriticNetwork
from tfrl.models.actor_critic import ActorCriticNetwork
from tfrl.models.bandit import BanditNetwork, CandidateBanditNetwork
from tfrl.models.base import Model
from tfrl.models.continuous import ContinuousNetwork
from tfrl.models.discrete_critics import DiscreteCriticsNetwork
from tfrl.models.parametric import ParametricQNetwork
from tfrl.models.q import QNetwork
from tfrl.models.recurrent_q import RecurrentQNetwork

# Importing a stock model registers it with Keras, which `import tfrl` is too lazy to do.
STOCK_MODELS = (
    ActionCriticNetwork,
    ActorCriticNetwork,
    BanditNetwork,
    CandidateBanditNetwork,
    ContinuousNetwork,
    DiscreteCriticsNetwork,
    ParametricQNetwork,
    QNetwork,
    RecurrentQNetwork,
)


def load_model(
    path: PathLike, custom_objects: dict[str, Any] | None = None, **options: Any
) -> Model:
    """The model that `model.save("x.keras")` wrote; `evaluate` and `export` take it.

    Args:
        path: The file.
        custom_objects: Your own unregistered classes and functions in it, by name.
        **options: `compile` and `safe_mode`, as for `keras.saving.load_model`.

    Returns:
        The model, with its spaces and its normaliser.

    Examples:
        >>> tfrl.load("runs/a").model.save("policy.keras")
        >>> action, value = tfrl.load_model("policy.keras").action_value(np.zeros(4))
    """
    path = Path(path).expanduser()
    if not path.is_file():
        hint = " For a run's folder, use tfrl.load." if path.is_dir() else ""
        raise UsageError(f"{path} is not a .keras file.{hint}")
    try:
        model = keras.saving.load_model(path, custom_objects, **options)
    except (TypeError, ValueError) as error:
        cause: BaseException = error
        while cause.__context__ is not None:
            cause = cause.__context__
        raise UsageError(
            f"Keras could not load {path}: {first_line(cause)} "
            "If it holds classes or functions of yours, give them by name in custom_objects."
        ) from error
    if not isinstance(model, Model):
        raise UsageError(
            f"{path} holds a {type(model).__name__}, not a tfrl model. Load it with "
            "keras.saving.load_model, and give it to an agent as torso=."
        )
    return model
