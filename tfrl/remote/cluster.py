"""Starts a Ray that keeps to this machine, or joins a cluster."""

import contextlib
import logging
import os
import re
import signal
import socket
import sys
import threading
from collections.abc import Iterator
from typing import Any
from unittest import mock

import psutil

from tfrl.errors import TfrlError, UsageError, first_line, import_extra

LOCAL = "local"
_SECONDS_TO_CONNECT = 10
_STARTS = 3


@contextlib.contextmanager
def ray_session(address: str | None, cpus: int) -> Iterator[Any]:
    """Yields the `ray` module, connected to `address` or else to a new local Ray with `cpus`.

    A Ray that the caller has initialised is used as it is, and left running.
    """
    ray = import_extra("ray", "ray")
    if ray.is_initialized():
        yield ray
        return
    options = {"logging_level": logging.ERROR}
    with _handlers_restored():
        try:
            if address in (None, LOCAL):
                _start(ray, cpus, options)
            else:
                _join(ray, str(address), options)
            if threading.current_thread() is threading.main_thread():
                # Keeps Ray's orderly exit, without the native stack trace that it puts in front.
                signal.signal(signal.SIGTERM, signal.getsignal(signal.SIGTERM))
            yield ray
        finally:
            ray.shutdown()


@contextlib.contextmanager
def kept_to_this_machine() -> Iterator[None]:
    """Ray nodes that start in here listen on loopback, and have no dashboard or usage reports."""
    variables = {
        # Ray's one switch for loopback, on Linux too. It would replace an address of 127.0.0.1.
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_USAGE_STATS_ENABLED": "0",
        # By default Ray lowers their priority so far that any other program starves the learner.
        "RAY_worker_niceness": os.environ.get("RAY_worker_niceness", "0"),  # noqa: SIM112
        "PYTHONPATH": os.pathsep.join(sys.path),
    }
    with (
        mock.patch.dict(os.environ, variables),
        mock.patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),
        # Even with the dashboard and usage reports off, this server would start and ask three
        # clouds' metadata addresses where it runs. No setting prevents that.
        mock.patch("ray._private.node.Node.start_api_server"),
        # One machine needs no autoscaler or log relay. On a busy one, starting them would make
        # Ray's other processes miss their fixed deadline.
        mock.patch("ray._private.node.Node.start_monitor"),
        mock.patch("ray._private.node.Node.start_log_monitor"),
    ):
        yield


def _start(ray: Any, cpus: int, options: dict[str, Any]) -> None:
    # Ray asks Google's metadata server about any TPU that it finds.
    resources = {"num_cpus": cpus, "resources": {"TPU": 0}}
    for _ in range(_STARTS):
        before = psutil.Process().children()
        try:
            with kept_to_this_machine():
                ray.init(LOCAL, include_dashboard=False, **resources, **options)
            return
        except Exception as error:
            # On a busy machine its processes give up on each other, and it leaves the rest behind.
            reason = first_line(error)
            ray.shutdown()
            for process in set(psutil.Process().children()) - set(before):
                with contextlib.suppress(psutil.Error):
                    if os.path.dirname(ray.__file__) in " ".join(process.cmdline()):
                        process.kill()
    raise TfrlError(f"A local Ray did not start in {_STARTS} attempts. The last error: {reason}")


def _join(ray: Any, address: str, options: dict[str, Any]) -> None:
    try:
        if address != "auto":
            parts = re.fullmatch(r"\[?([\w.:-]+?)\]?:(\d{1,5})", address)
            if not parts or int(parts[2]) >= 2**16:
                raise UsageError(f"ray_address must be host:port, auto or local, got {address!r}.")
            # Ray itself would keep trying for many minutes.
            socket.create_connection((parts[1], int(parts[2])), _SECONDS_TO_CONNECT).close()
        ray.init(address, **options)
    except (OSError, RuntimeError) as error:
        reason = first_line(error)
        raise UsageError(
            f"Cannot join the Ray cluster at {address} ({reason}). Run this on one of its nodes, "
            "or use --ray_address=none for a local Ray."
        ) from None


@contextlib.contextmanager
def _handlers_restored() -> Iterator[None]:
    """Ray installs its own for SIGTERM and for uncaught errors, and leaves them behind."""
    handler, hook = signal.getsignal(signal.SIGTERM), sys.excepthook
    try:
        yield
    finally:
        sys.excepthook = hook
        if handler is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)
