"""What every command shares: flag parsing, help and output."""

import contextlib
import json
import os
import sys
import textwrap
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

from absl import flags

from tfrl.cli.flagfiles import with_flagfiles
from tfrl.console import STDERR, STDOUT, redirected
from tfrl.errors import UsageError, suggest
from tfrl.runs.exit_status import exit_status

Command = Callable[[list[str]], int | None]


def run(
    command: Command,
    values: flags.FlagValues,
    usage: str | None,
    argv: Sequence[str] | None = None,
    extend: Callable[[flags.FlagValues, list[str]], None] | None = None,
) -> NoReturn:
    """Parses `argv` into `values`, calls `command(positional arguments)` and exits.

    A `TfrlError` becomes its message on standard error and exit status 2. `extend` may
    first define further flags, given the arguments.
    """
    given = list(sys.argv[1:] if argv is None else argv)
    # As with `python -m`, the user's modules in the current folder can be named.
    sys.path.append(os.getcwd())

    def work() -> int | None:
        arguments = with_flagfiles(given)
        if extend:
            extend(values, arguments)
        if {"--help", "-h", "--helpfull"} & set(arguments):
            return print(_help(values, usage or ""))
        return command(_parse(values, arguments))

    sys.exit(exit_status(work))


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
