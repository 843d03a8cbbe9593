"""What every command shares: flag parsing, help, quiet start-up and short errors."""

import contextlib
import gc
import json
import logging
import os
import re
import sys
import tempfile
import textwrap
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

from absl import flags

from tfrl.console import STDERR, STDOUT, redirected
from tfrl.errors import TfrlError, UsageError, suggest

Command = Callable[[list[str]], int | None]
USER_ERROR = 2
_INTERRUPTED = 130
_NOISE = re.compile(r"^(WARNING: All log messages before absl|[IWE]0000 00:00:).*\n", re.MULTILINE)


def run(
    command: Command, values: flags.FlagValues, usage: str | None, argv: Sequence[str] | None = None
) -> NoReturn:
    """Parses `argv` into `values`, calls `command(positional arguments)` and exits.

    A `TfrlError` becomes its message on standard error and exit status 2.
    """
    arguments = list(sys.argv[1:] if argv is None else argv)
    if {"--help", "-h", "--helpfull"} & set(arguments):
        print(_help(values, usage or ""))
        sys.exit(0)
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    # As with `python -m`, the user's modules in the current folder can be named.
    sys.path.append(os.getcwd())
    _show_notices()
    try:
        sys.exit(command(_parse(values, arguments)) or 0)
    except TfrlError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(USER_ERROR)
    except KeyboardInterrupt:
        sys.exit(_INTERRUPTED)
    finally:
        if "ale_py" in sys.modules:
            # At exit, the emulator's bindings list whatever was never collected as a leak.
            gc.unfreeze()


def load_tensorflow() -> None:
    """Imports TensorFlow and Keras without their start-up messages, unless the import fails."""
    os.environ["KERAS_BACKEND"] = "tensorflow"
    # The collector would walk TensorFlow's objects again and again, for seconds, and free none.
    gc.disable()
    with tempfile.TemporaryFile() as noise:
        try:
            with redirected(STDERR, noise.fileno()):
                import keras  # noqa: F401
                import tensorflow as tf

                tf.config.list_physical_devices()
        except Exception:
            noise.seek(0)
            sys.stderr.write(noise.read().decode(errors="replace"))
            raise
        finally:
            gc.freeze()
            gc.enable()
    tf.get_logger().setLevel(logging.ERROR)
    logging.getLogger("absl").setLevel(logging.ERROR)


@contextlib.contextmanager
def without_tensorflow_noise() -> Iterator[None]:
    """For importing a user's module, which may load TensorFlow. All else is shown afterwards."""
    with tempfile.TemporaryFile() as written:
        try:
            with redirected(STDERR, written.fileno()):
                yield
        finally:
            written.seek(0)
            sys.stderr.write(_NOISE.sub("", written.read().decode(errors="replace")))


@contextlib.contextmanager
def json_output(enabled: bool) -> Iterator[dict[str, Any]]:
    """Yields a dict to fill. If `enabled`, it is all that reaches standard output."""
    result: dict[str, Any] = {}
    with redirected(STDOUT, STDERR) if enabled else contextlib.nullcontext():
        yield result
    if enabled:
        print(json.dumps(result, allow_nan=False))


def one_argument(arguments: list[str], what: str) -> str:
    """The single positional argument of a command."""
    if len(arguments) != 1:
        raise UsageError(f"Expected {what}, got {len(arguments)} arguments. See --help.")
    return arguments[0]


def _parse(values: flags.FlagValues, arguments: list[str]) -> list[str]:
    try:
        return values(["tfrl", *arguments])[1:]
    except flags.UnrecognizedFlagError as error:
        hint = suggest(f"--{error.flagname}", [f"--{name}" for name in values])
        raise UsageError(f"Unknown flag --{error.flagname}.{hint or ' See --help.'}") from None
    except flags.Error as error:
        raise UsageError(str(error)) from None


def _help(values: flags.FlagValues, usage: str) -> str:
    lines = [usage.strip(), "", "Flags (--flagfile=FILE reads more of them from a file):"]
    for name in values:
        flag = values[name]
        default = f" Default: {flag.default}." if flag.default not in (None, False, []) else ""
        lines.append(f"  --{'[no]' if flag.boolean else ''}{name}")
        lines.append(textwrap.indent(textwrap.fill(f"{flag.help}{default}", 90), " " * 6))
    return "\n".join(lines)


def _show_notices() -> None:
    logger = logging.getLogger("tfrl")
    logger.handlers = [logging.StreamHandler(sys.stderr)]
    logger.setLevel(logging.INFO)
    logger.propagate = False
