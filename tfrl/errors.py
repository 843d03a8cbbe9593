"""The errors that tfrl raises on purpose. Commands print them without a traceback."""

import difflib
import importlib
import pkgutil
from collections.abc import Iterable
from types import ModuleType
from typing import Any


class TfrlError(Exception):
    """Base of every error whose message names a cause and a remedy.

    Examples:
        >>> try:
        ...     tfrl.train("ppo", "CartPole-v1", gamma=2)
        ... except tfrl.TfrlError as error:
        ...     print(type(error).__name__)
        UsageError
    """


class UsageError(TfrlError, ValueError):
    """A wrong setting, space, shape, file or id."""


class GameGivenError(UsageError):
    """A PettingZoo game where one agent's environment was expected."""

    MESSAGE = (
        "This is a PettingZoo game, with several agents. Give it to tfrl.train or tfrl.evaluate, "
        "as their env."
    )


class EnvError(TfrlError, RuntimeError):
    """An environment broke its contract, raised in a worker, or its worker died."""


class DivergedError(TfrlError, FloatingPointError):
    """A gradient was not finite, and was not applied; or the policy's outputs were not."""


class StorageError(TfrlError, OSError):
    """A run, checkpoint or export could not be written or read back."""


def describe_error(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}".removesuffix(": ")


def first_line(error: BaseException | str) -> str:
    """An error's own message, without the frame that Keras puts around it."""
    lines = [line for line in str(error).splitlines() if line.strip()]
    own = [line for line in lines if not line.startswith("Exception encountered when calling")]
    return (own or [""])[0].replace("\x1b[1m", "").replace("\x1b[0m", "")[:300]


def suggest(word: str, known: Iterable[str], cutoff: float = 0.6) -> str:
    """Returns " Did you mean 'x'?" for the nearest of `known`, or "" if none is near."""
    matches = difflib.get_close_matches(word, list(known), n=1, cutoff=cutoff)
    return f" Did you mean {matches[0]!r}?" if matches else ""


def install_hint(extra: str) -> str:
    """The command that installs an optional part of tfrl."""
    from importlib import metadata

    # "tfrl[extra]" would fetch whatever has that name in the index, were tfrl not installed.
    hint = f'pip install ".[{extra}]" in the tfrl checkout'
    installed = metadata.distributions(name="tfrl")
    pairs = [line.partition(";") for found in installed for line in found.requires or ()]
    packages = sorted({f'"{name}"' for name, _, marker in pairs if f'"{extra}"' in marker})
    return f"{hint}, or pip install {' '.join(packages)}" if packages else hint


def import_extra(module: str, extra: str) -> ModuleType:
    """Imports an optional dependency, or says which extra brings it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise UsageError(
            f"This needs {module}, which cannot be imported ({error}). Run {install_hint(extra)}."
        ) from error


def import_user_code(path: str, what: str) -> Any:
    """Resolves a `module:name` that the user gave. Never call it on a stored name."""
    try:
        return pkgutil.resolve_name(path)
    except (ImportError, AttributeError, ValueError) as error:
        raise UsageError(f"Cannot import the {what} {path!r} (as module:name): {error}.") from None
