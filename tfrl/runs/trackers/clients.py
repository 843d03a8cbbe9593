"""MLflow and Weights & Biases behind one interface. Each is set up in its own usual way."""

import contextlib
import contextvars
import json
import os
import re
import time
import uuid
import zlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

from tfrl.errors import import_extra

# The folder `seed-N` or `trial-N` within its sweep's, while such a run is made. It need not exist.
SWEEP_MEMBER: contextvars.ContextVar[Path | None] = contextvars.ContextVar("member", default=None)
_MLFLOW_PARENT = "TFRL_MLFLOW_PARENT_RUN"
_MLFLOW_NAME_LENGTH = 250


@contextlib.contextmanager
def sweep_member(path: Path) -> Iterator[None]:
    """A run in here gets a tracked run of its own, below any that the user has started."""
    token = SWEEP_MEMBER.set(path)
    try:
        yield
    finally:
        SWEEP_MEMBER.reset(token)


class Tracker(Protocol):
    """It is made in the user's thread, where it finds any run that they have started themselves.

    Its methods are called in another, and may wait for a server.
    """

    def variables(self) -> dict[str, str]:
        """The environment under which another process sends its runs where this one would."""

    def start(self, run_id: str | None, name: str | None, settings: Mapping[str, Any]) -> str:
        """Starts a tracked run, or goes on with `run_id`. Returns its id."""

    def log(self, step: int, values: Mapping[str, float]) -> None: ...

    def finish(self, files: Sequence[Path], outcome: str) -> None:
        """`outcome` is "finished", "failed" or "killed"."""


class MLflow:
    """Uses `mlflow.set_tracking_uri` and `set_experiment`, or their environment variables."""

    def __init__(self) -> None:
        self._mlflow = import_extra("mlflow", "mlflow")
        self._users_run, self._parent = self._mlflow.active_run(), None
        if SWEEP_MEMBER.get():
            # `mlflow run` names the user's run like this, and `start_run` would go on with it.
            if launched := os.environ.pop("MLFLOW_RUN_ID", None):
                os.environ[_MLFLOW_PARENT] = launched
            self._parent, self._users_run = self.variables().get(_MLFLOW_PARENT), None

    def variables(self) -> dict[str, str]:
        parent = {_MLFLOW_PARENT: self._users_run.info.run_id} if self._users_run else {}
        return _environment("MLFLOW_", "DATABRICKS_", _MLFLOW_PARENT) | parent

    def start(self, run_id: str | None, name: str | None, settings: Mapping[str, Any]) -> str:
        mlflow = self._mlflow
        self._client = mlflow.MlflowClient()
        if self._users_run and run_id in (None, self._users_run.info.run_id):
            run = self._users_run
        else:
            # The active run is a thread's own, so this one is not the user's.
            self._users_run, nesting = None, {}
            if self._parent and not run_id:
                nesting["experiment_id"] = self._client.get_run(self._parent).info.experiment_id
                nesting["tags"] = {"mlflow.parentRunId": self._parent}
            run = mlflow.start_run(run_id, run_name=name, **nesting)
        self._id, known = run.info.run_id, self._client.get_run(run.info.run_id).data.params
        texts = {_mlflow_name(key): _text(value) for key, value in settings.items()}
        # MLflow's parameters never change, so a value that differs on resuming becomes a tag.
        params = [mlflow.entities.Param(k, v) for k, v in texts.items() if k not in known]
        tags = [mlflow.entities.RunTag(k, v) for k, v in texts.items() if known.get(k, v) != v]
        self._client.log_batch(self._id, params=params, tags=tags)
        return str(self._id)

    def log(self, step: int, values: Mapping[str, float]) -> None:
        now, metric = int(time.time() * 1000), self._mlflow.entities.Metric
        metrics = [metric(_mlflow_name(name), value, now, step) for name, value in values.items()]
        self._client.log_batch(self._id, metrics)

    def finish(self, files: Sequence[Path], outcome: str) -> None:
        try:
            for file in files:
                self._client.log_artifact(self._id, str(file))
        finally:
            if self._users_run is None:
                self._mlflow.end_run(outcome.upper())


class WeightsAndBiases:
    """Uses `wandb login` and the `WANDB_` environment variables. The default project is tfrl."""

    def __init__(self) -> None:
        self._wandb = import_extra("wandb", "wandb")
        self._users_run, self._is_member = self._wandb.run, bool(SWEEP_MEMBER.get())
        self._variables = self.variables() if self._is_member else _environment("WANDB_")
        if self._is_member:
            self._users_run = None

    def variables(self) -> dict[str, str]:
        variables = _environment("WANDB_")
        variables.pop("WANDB_SERVICE", None)  # A socket of this machine.
        if run := self._users_run:
            own = {"PROJECT": run.project, "ENTITY": run.entity, "MODE": run.settings.mode}
            own["RUN_GROUP"] = run.group or run.name or run.id
            variables |= {f"WANDB_{name}": value for name, value in own.items() if value}
        return variables

    def start(self, run_id: str | None, name: str | None, settings: Mapping[str, Any]) -> str:
        if self._users_run and run_id in (None, self._users_run.id):
            self._run = self._users_run
        else:
            self._users_run, variables = None, self._variables
            self._run = self._wandb.init(
                project=variables.get("WANDB_PROJECT", "tfrl"),
                entity=variables.get("WANDB_ENTITY"),
                group=variables.get("WANDB_RUN_GROUP"),
                mode=variables.get("WANDB_MODE"),
                # WANDB_RUN_ID would give all of a sweep's runs one id.
                id=run_id or (uuid.uuid4().hex[:8] if self._is_member else None),
                name=variables.get("WANDB_NAME", name),
                resume="allow" if run_id else None,
                reinit="create_new",
                # The metadata holds the command line, and with it any --env_kwargs.
                settings=self._wandb.Settings(console="off", x_disable_meta=True),
            )
        self._run.config.update(dict(settings), allow_val_change=True)
        # W&B's own step drops rows that do not rise, as after resuming from an older checkpoint.
        for section in ("train", "evaluation"):
            self._run.define_metric(f"{section}/*", step_metric="step")
        return str(self._run.id)

    def log(self, step: int, values: Mapping[str, float]) -> None:
        self._run.log({"step": step, **values})

    def finish(self, files: Sequence[Path], outcome: str) -> None:
        try:
            if files:
                artifact = self._wandb.Artifact(f"run-{self._run.id}", type="model")
                for file in files:
                    artifact.add_file(str(file))
                self._run.log_artifact(artifact)
        finally:
            if self._users_run is None:
                self._run.finish(exit_code=int(outcome != "finished"))


CLIENTS: dict[str, type[Tracker]] = {"mlflow": MLflow, "wandb": WeightsAndBiases}


def _environment(*prefixes: str) -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if name.startswith(prefixes)}


def _mlflow_name(name: str) -> str:
    """MLflow refuses a whole batch for one name that is no plain relative path.

    A name that must change ends in a checksum of the original, so that no two become one.
    """
    parts = re.sub(r"[^\w./ -]", "_", name).split("/")
    plain = "/".join(part for part in parts if part.strip(".")).lstrip(".")
    if plain == name and len(name) <= _MLFLOW_NAME_LENGTH:
        return name
    checksum = f"-{zlib.crc32(name.encode(errors='backslashreplace')):08x}"
    return plain[: _MLFLOW_NAME_LENGTH - len(checksum)] + checksum


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)
