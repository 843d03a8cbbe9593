"""The folder of many seeds or of a study, and the record that lets it be resumed."""

import re
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tfrl.configs.registry import code_name, find_algorithm, given_name
from tfrl.errors import StorageError, UsageError, import_extra
from tfrl.formats.sweeps import upgrade_sweep
from tfrl.runs.datasets import storable
from tfrl.runs.json_values import settings_to_json
from tfrl.runs.plan import Plan
from tfrl.runs.planning import check_env, new_plan, resumed_plan
from tfrl.runs.records import read_record, require_empty, write_record
from tfrl.runs.replacing import move_aside, refuse_both
from tfrl.runs.request import Request
from tfrl.sweeps.migration import migrate_sweep


class SweepFolder:
    """Holds one plan for many runs. Nothing is written before `save`.

    Args:
        path: Of the record. `argument` is the one that names its folder.
        needs: The entries that a stored record must have, with their types.

    Attributes:
        request: Without a `ray_address` that is for the sweep and not for a run's workers.
        record: What is stored. Its `options` are the arguments that the user gave at the start.
    """

    def __init__(
        self,
        path: Path,
        argument: str,
        request: Request,
        *,
        resume: bool,
        overwrite: bool,
        threads: int | None,
        needs: Mapping[str, type],
    ) -> None:
        refuse_both(resume, overwrite)
        self.path, self._file = path.parent, path.absolute()
        self._replaces = overwrite and path.exists()
        self.record: dict[str, Any] = (
            _read(path, needs) if resume else {"options": options_of(request)}
        )
        settings = dict(request.settings)
        has_workers = (self.record["options"] | settings).get("num_workers")
        if "ray_address" in settings and not has_workers:
            self.record["ray_address"] = settings.pop("ray_address")
            self.record["options"].pop("ray_address", None)
        if threads is not None:
            self.record["threads"] = threads
        self.request = request.replace(settings=settings)
        if self.record.get("ray_address") is not None:
            import_extra("ray", "ray")
        if resume:
            self.plan = resumed_plan(self.record["plan"], self.request)
        elif path.exists() and not overwrite:
            raise UsageError(
                f"{self.path} is already in use. Resume it (--resume), move it aside "
                f"(--overwrite), or choose another {argument}."
            )
        else:
            self.plan = new_plan(self.request, is_stored=True)
            if not self._replaces:
                require_empty(self.path, argument)
        check_env(self.plan)

    def save(self, plan: Plan, **entries: Any) -> None:
        if self._replaces:
            move_aside(self.path)
            self._replaces = False
        self.record |= {"plan": plan.describe(), **entries}
        write_record(self._file, self.record)


def options_of(request: Request) -> dict[str, Any]:
    """The given arguments as JSON values. Classes and functions go by their `module:name`."""
    arguments = {**request.arguments(), **request.settings}
    if "transforms" in arguments:
        arguments["transforms"] = list(map(_code_or_name, arguments["transforms"]))
    named = {k: code_name(v) if callable(v) else storable(k, v) for k, v in arguments.items()}
    return settings_to_json(named)


def _code_or_name(code: Any) -> str:
    """An instance has arguments that no flag can give, so its name must not import."""
    if isinstance(code, str | type):
        return given_name(code)  # type: ignore[no-any-return]
    return f"<your {type(code).__name__}>"


def new_folder(parent: str, request: Request) -> Path:
    algo = (
        request.algo if isinstance(request.algo, str | None) else find_algorithm(request.algo).name
    )
    env = request.env if isinstance(request.env, str) else "log" if request.env is None else "own"
    name = f"{algo}-{env}-{time.strftime('%Y%m%d-%H%M%S')}"
    return Path(parent) / re.sub(r"[^\w.-]", "_", name)


def _read(path: Path, needs: Mapping[str, type]) -> dict[str, Any]:
    record = read_record(path, unversioned=True)
    try:
        if record["format_version"] == 1:
            record = migrate_sweep(record, path.parent)
        elif record["format_version"] == 2:
            record = upgrade_sweep(record)
        kinds = {"plan": dict, "options": dict, **needs}
        return record | {name: kind(record[name]) for name, kind in kinds.items()}
    except (KeyError, TypeError, AttributeError) as error:
        raise StorageError(f"{path} is damaged ({error!r}).") from None
