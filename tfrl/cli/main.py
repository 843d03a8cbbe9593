"""The `tfrl` command: hands over to the binary that its first argument names."""

import importlib
import sys

import tfrl
from tfrl.errors import suggest

COMMANDS = {
    "train": "Train an agent, or resume a run",
    "tune": "Search for good settings",
    "evaluate": "Score a run's policy, an export or a function",
    "report": "Write a page on a run's policy, for whoever signs it off",
    "export": "Export a run's policy for serving",
    "serve": "Serve an export over HTTP, and log its decisions",
    "plot": "Draw learning curves",
    "compare": "Compare the final scores of runs",
    "record": "Record a run's policy as a GIF or MP4",
    "sequence": "Train, evaluate and export a text decoder",
    "ope": "Estimate a policy's return from a log",
}


def main() -> None:
    name, *arguments = sys.argv[1:] or ["--help"]
    if name == "--version":
        print(f"tfrl {tfrl.__version__}")
    elif name in ("--help", "-h", "help"):
        print("Usage: tfrl COMMAND [flags]. Each command has its own --help.\n")
        print("\n".join(f"  {command:<10}{summary}" for command, summary in COMMANDS.items()))
    elif name in COMMANDS:
        importlib.import_module(f"tfrl.cli.{name}").main(arguments)
    else:
        hint = suggest(name, COMMANDS) or f" Commands: {', '.join(COMMANDS)}."
        print(f"error: Unknown command {name!r}.{hint}", file=sys.stderr)
        sys.exit(2)
