"""Serves an export over HTTP, on the REST routes of TensorFlow Serving; or a run, which learns on.

Usage: tfrl serve EXPORT [--port=8501] [--log=FOLDER] [--missing_reward=zero|unknown]
       tfrl serve RUN --learn [--trial_share=0.2] [--teacher=module:function]

If TFRL_SERVE_TOKEN is set, each request needs the header "Authorization: Bearer TOKEN".
"""

import contextlib
import functools
import gc
import ipaddress
import logging
import os
import re
import signal
import socket
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

from absl import flags

from tfrl.cli import binary
from tfrl.cli.common import define_user_code
from tfrl.configs.online import OnlineConfig
from tfrl.errors import UsageError, import_extra
from tfrl.runs.directory import RunDirectory
from tfrl.runs.startup import load_tensorflow

if TYPE_CHECKING:
    from tfrl.server.traffic import Traffic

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
flags.DEFINE_boolean(
    "allow_unauthenticated", False, "Listen beyond loopback without TFRL_SERVE_TOKEN.", **_OWN
)
flags.DEFINE_float(
    "trial_share",
    None,
    "A new version plays this share of new episodes, until it is promoted or rolled back.",
    **_OWN,
)
flags.DEFINE_float(
    "reward_timeout", None, "Seconds that a trial or the learner waits for a reward.", **_OWN
)
flags.DEFINE_float(
    "episode_timeout", None, "Seconds without a decision after which an episode is closed.", **_OWN
)
flags.DEFINE_boolean("learn", False, "Serve a run, and learn from the rewards that come.", **_OWN)
flags.DEFINE_string(
    "run_dir", None, "Where a run that did not learn online goes on. Default: RUN-online.", **_OWN
)
flags.DEFINE_float(
    "publish_seconds", 10.0, "The least time between the learner's versions.", lower_bound=0, **_OWN
)
flags.DEFINE_string("algo", None, "Another algorithm to learn on with, or module:Class.", **_OWN)
flags.DEFINE_string("teacher", None, "The run's teacher, as module:function.", **_OWN)
define_user_code(FLAGS)

TOKEN_VARIABLE = "TFRL_SERVE_TOKEN"
_FOR_LEARNER = ("algo", "teacher", "model", "torso")
_SHUTDOWN_SECONDS = 10
_logger = logging.getLogger("tfrl")


def _serve(arguments: list[str]) -> None:
    given = binary.one_argument(arguments, "a run" if FLAGS.learn else "an export")
    path, token = _absolute(given), _take_token()
    _check_flags()
    uvicorn, _ = (import_extra(module, "serve") for module in ("uvicorn", "prometheus_client"))
    from tfrl.server.app import Service

    name = _model_name(path)
    with contextlib.ExitStack() as stack:
        may_be_public = bool(token or FLAGS.allow_unauthenticated)
        listener = stack.enter_context(_listen(FLAGS.host, FLAGS.port, may_be_public))
        # Uvicorn answers the requests that are under way, then raises the signal again.
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        traffic = _learning_traffic(path, stack) if FLAGS.learn else _export_traffic(path)
        stack.callback(traffic.sync)
        app = Service(
            traffic,
            name=name,
            token=token,
            max_body_bytes=FLAGS.max_body_bytes,
            max_batch=FLAGS.max_batch,
            poll_seconds=FLAGS.poll_seconds,
        )
        config = uvicorn.Config(
            app,
            interface="asgi3",
            ws="none",
            log_level="warning",
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_graceful_shutdown=_SHUTDOWN_SECONDS,
        )
        # The collector would otherwise stall a request now and then, to walk all that was imported.
        gc.freeze()
        with contextlib.suppress(KeyboardInterrupt):
            _announce(listener, name, traffic.loaded[0], token)
            uvicorn.Server(config).run([listener])


def _export_traffic(path: Path) -> "Traffic":
    from tfrl.logs.decision_files import DecisionWriter
    from tfrl.server.traffic import Traffic
    from tfrl.serving.loading import find_exports

    if RunDirectory(path).holds_run():
        raise UsageError(
            f"{path} is a run. Export it first, with tfrl export {path} --out=FOLDER; or give "
            "--learn, to serve it while it learns on."
        )
    if find_exports(path)[0].is_dir():
        load_tensorflow()
    waiting = OnlineConfig.from_dict(_given(OnlineConfig.fields()))
    log = DecisionWriter(_absolute(FLAGS.log), waiting.missing_reward) if FLAGS.log else None
    return Traffic(path, log, waiting, seed=FLAGS.seed, trial_share=FLAGS.trial_share)


def _learning_traffic(path: Path, stack: contextlib.ExitStack) -> "Traffic":
    """Starts the learner, which `stack` stops."""
    from tfrl.logs.decision_files import DecisionWriter
    from tfrl.server.supervisor import JOURNAL, Supervisor
    from tfrl.server.teacher import served_teacher
    from tfrl.server.traffic import Traffic

    arguments = _given([*OnlineConfig.fields(), *_FOR_LEARNER])
    if "online" not in RunDirectory(path).description():
        arguments["init_from"] = str(path)
        path = _absolute(FLAGS.run_dir or f"{path}-online")
        _logger.info("Learning goes on in %s.", path)
    elif FLAGS.run_dir:
        raise UsageError(f"{path} learns online, so it goes on in place. Leave out --run_dir.")
    learner = stack.enter_context(
        Supervisor(path, arguments | {"publish_seconds": FLAGS.publish_seconds})
    )
    learner.wait_for_first_version()
    stored = RunDirectory(path).description()
    waiting = OnlineConfig.from_dict(stored["online"] | _given(OnlineConfig.fields()))
    return Traffic(
        learner.export,
        DecisionWriter(path / JOURNAL, waiting.missing_reward, has_one_run=True),
        waiting,
        seed=FLAGS.seed,
        trial_share=FLAGS.trial_share,
        learner=learner,
        teacher=functools.partial(served_teacher, FLAGS.teacher, stored["settings"].get("teacher")),
    )


def _given(names: Iterable[str]) -> dict[str, Any]:
    return {name: FLAGS[name].value for name in names if FLAGS[name].value is not None}


def _absolute(path: str) -> Path:
    return Path(os.path.abspath(os.path.expanduser(path)))


def _check_flags() -> None:
    if FLAGS.learn and FLAGS.log:
        raise UsageError("With --learn, the log is the run's own journal. Leave out --log.")
    for name in () if FLAGS.learn else ("run_dir", "publish_seconds", *_FOR_LEARNER):
        if FLAGS[name].present:
            raise UsageError(f"--{name} needs --learn.")
    if FLAGS.trial_share is not None and not 0 < FLAGS.trial_share < 1:
        raise UsageError(f"--trial_share must lie between 0 and 1, got {FLAGS.trial_share}.")
    if FLAGS.trial_share and not (FLAGS.learn or FLAGS.log):
        raise UsageError("--trial_share judges by rewards, so it needs --log or --learn.")


def _take_token() -> str | None:
    """Takes it out of the environment, which the learner would inherit."""
    token = os.environ.pop(TOKEN_VARIABLE, None)
    if token is not None and not re.fullmatch(r"[!-~]+", token.strip()):
        raise UsageError(
            f"{TOKEN_VARIABLE} is empty, or holds spaces or characters beyond ASCII. Set it to the "
            "output of openssl rand -hex 32, or unset it."
        )
    return token and token.strip()


def _model_name(path: Path) -> str:
    """`--name`, or else that of the export's own file or folder."""
    if FLAGS.name is not None:
        if not re.fullmatch(r"\w[\w.-]*", FLAGS.name, re.ASCII):
            raise UsageError(f"--name takes letters, digits and _.- only, got {FLAGS.name!r}.")
        return str(FLAGS.name)
    own = path.stem if path.is_file() else path.name
    is_stock = (
        own == "model" if path.is_file() else (path / "saved_model.pb").exists() and own.isdecimal()
    )
    return re.sub(r"[^A-Za-z0-9_.-]", "_", path.parent.name if is_stock else own) or "model"


def _listen(host: str, port: int, may_be_public: bool) -> socket.socket:
    if not host:
        raise UsageError("--host is empty. Name an address, or leave it out for loopback.")
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        address = socket.getaddrinfo(host, port, family, socket.SOCK_STREAM)[0][4]
        if not (may_be_public or ipaddress.ip_address(address[0]).is_loopback):
            raise UsageError(
                f"Other machines could reach {host}, and take decisions and send rewards. Set "
                f"{TOKEN_VARIABLE}; or give --allow_unauthenticated, if a proxy checks the callers."
            )
        listener = socket.create_server(address, family=family)
    except OSError as error:
        raise UsageError(
            f"Could not listen on {host}, port {port}: {error.strerror}. Change --host or --port."
        ) from error
    # Connections inherit this. Without it, a reply's body waits for the header's acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _announce(listener: socket.socket, name: str, servable: Any, token: str | None) -> None:
    host, port = listener.getsockname()[:2]
    if not (token or ipaddress.ip_address(host).is_loopback):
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
