"""Serves an export over HTTP, on the REST routes of TensorFlow Serving.

Usage: tfrl serve EXPORT [--port=8501] [--log=FOLDER] [--missing_reward=zero|unknown]

There is no authentication: whoever reaches the port can take decisions and send rewards.
"""

import contextlib
import ipaddress
import logging
import os
import re
import signal
import socket
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

from absl import flags

from tfrl.cli import binary
from tfrl.errors import UsageError, import_extra
from tfrl.runs.startup import load_tensorflow

FLAGS = flags.FlagValues()
_OWN: dict[str, Any] = {"flag_values": FLAGS}
flags.DEFINE_string("host", "127.0.0.1", "The address to listen on.", **_OWN)
flags.DEFINE_integer("port", 8501, "0 takes a free port.", lower_bound=0, upper_bound=65535, **_OWN)
flags.DEFINE_string("name", None, "The model's name in URLs. By default, its folder's.", **_OWN)
flags.DEFINE_string("log", None, "A folder for every decision and its reward.", **_OWN)
flags.DEFINE_enum(
    "missing_reward",
    None,
    ("zero", "unknown"),
    "What it means that a decision has no reward: it earned 0, or its reward has not come yet.",
    **_OWN,
)
flags.DEFINE_integer("seed", None, "Makes the draws repeatable, for tests.", lower_bound=0, **_OWN)
flags.DEFINE_integer("max_body_bytes", 4 * 2**20, "The largest request.", lower_bound=1, **_OWN)
flags.DEFINE_integer("max_batch", 1024, "The most instances in a request.", lower_bound=1, **_OWN)
flags.DEFINE_float(
    "poll_seconds",
    1.0,
    "How often to look for a new version, and to sync the log to the disk.",
    lower_bound=0.01,
    **_OWN,
)
_SHUTDOWN_SECONDS = 10
_logger = logging.getLogger("tfrl")


def _serve(arguments: list[str]) -> None:
    path = Path(binary.one_argument(arguments, "an export")).expanduser().absolute()
    uvicorn, _ = (import_extra(module, "serve") for module in ("uvicorn", "starlette"))
    from tfrl.logs.decision_files import DecisionWriter
    from tfrl.server.app import Service
    from tfrl.server.watcher import Watcher
    from tfrl.serving.loading import find_exports

    newest, name = find_exports(path)[0], _model_name(path)
    with _listen(FLAGS.host, FLAGS.port) as listener:
        if newest.is_dir():
            load_tensorflow()
        log = None
        if FLAGS.log:
            log = DecisionWriter(Path(FLAGS.log).expanduser().absolute(), FLAGS.missing_reward)
        watcher = Watcher(path, log, FLAGS.seed)
        app = Service(
            name=name,
            watcher=watcher,
            log=log,
            max_body_bytes=FLAGS.max_body_bytes,
            max_batch=FLAGS.max_batch,
            poll_seconds=FLAGS.poll_seconds,
        ).app()
        config = uvicorn.Config(
            app, log_level="warning", access_log=False, timeout_graceful_shutdown=_SHUTDOWN_SECONDS
        )
        # Uvicorn answers the requests that are under way, then raises the signal again.
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        with contextlib.suppress(KeyboardInterrupt):
            _announce(listener, name, watcher.loaded[0])
            uvicorn.Server(config).run([listener])
        if log:
            log.sync()


def _model_name(path: Path) -> str:
    """`--name`, or else that of the export's own file or folder."""
    if FLAGS.name is not None:
        if not re.fullmatch(r"\w[\w.-]*", FLAGS.name, re.ASCII):
            raise UsageError(f"--name takes letters, digits and _.- only, got {FLAGS.name!r}.")
        return str(FLAGS.name)
    path = Path(os.path.normpath(path))
    own = path.stem if path.is_file() else path.name
    is_stock = (
        own == "model" if path.is_file() else (path / "saved_model.pb").exists() and own.isdecimal()
    )
    return re.sub(r"[^A-Za-z0-9_.-]", "_", path.parent.name if is_stock else own) or "model"


def _listen(host: str, port: int) -> socket.socket:
    if not host:
        raise UsageError("--host is empty. Name an address, or leave it out for loopback.")
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise UsageError(
            f"Could not listen on {host}, port {port}: {error.strerror}. Change --host or --port."
        ) from error
    # Connections inherit this. Without it, a reply's body waits for the header's acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _announce(listener: socket.socket, name: str, servable: Any) -> None:
    host, port = listener.getsockname()[:2]
    if not ipaddress.ip_address(host).is_loopback:
        _logger.warning("There is no authentication, and other machines can reach %s.", host)
    if FLAGS.log and not servable.manifest["samples_by_default"]:
        _logger.warning(
            "This export's default signature never explores, so its log cannot show what other "
            "actions would earn. Export with --epsilon=0.1 or --sample."
        )
    address = f"[{host}]" if ":" in host else host
    print(
        f"Serving version {servable.version} at http://{address}:{port}/v1/models/{name}",
        flush=True,
    )


def main(argv: Sequence[str] | None = None) -> NoReturn:
    binary.run(_serve, FLAGS, __doc__, argv)


if __name__ == "__main__":
    main()
