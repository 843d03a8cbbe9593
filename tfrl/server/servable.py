"""One version of an export, with the signatures that the server answers for it."""

import dataclasses
import functools
import logging
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tfrl.errors import UsageError
from tfrl.logs.decision_files import DecisionWriter
from tfrl.logs.limits import MAX_FEATURES
from tfrl.logs.spaces import first_action
from tfrl.models.inputs import Arrays
from tfrl.online.records import Records
from tfrl.server.instances import EPISODE, InstanceReader, episode_columns, tensors
from tfrl.server.metrics import Metrics
from tfrl.server.payloads import require_known, signature_definition
from tfrl.server.records import Recorder, require_loggable
from tfrl.server.teacher import TEACHER, ServedTeacher
from tfrl.serving import names
from tfrl.serving.interface import SpacesInterface
from tfrl.serving.loading import load_export
from tfrl.serving.manifest import describe_spaces
from tfrl.serving.policy import Policy
from tfrl.serving.runtimes import Program
from tfrl.serving.tensors import TEXT, Spec
from tfrl.spaces.description import Spaces
from tfrl.spaces.features import candidates_leaf
from tfrl.spaces.ranges import Ranges

# What only an export that samples by default gives.
_DETAILS = ("scores", "probabilities", "propensity", names.BEST)
_logger = logging.getLogger("tfrl")


class Draft(NamedTuple):
    """The answers to B instances, which nothing has logged or counted yet.

    Attributes:
        records: What the log is to keep of each; none without a log, or if these are no decisions.
        inputs: Those of the policy, if these are decisions.
    """

    reply: Arrays
    records: list[dict[str, Any]]
    inputs: Arrays

    def only(self, rows: list[int]) -> "Draft":
        reply, inputs = ({k: x[rows] for k, x in own.items()} for own in (self.reply, self.inputs))
        return Draft(reply, [self.records[row] for row in rows], inputs)


class Servable:
    """Loads the export at `path`, and runs it once so that no request waits for that.

    Args:
        log: Each decision is written there before it is returned.
        metrics: Counts the decisions.
        learning: Whether a learner reads the log, and so needs more of each decision.
        teacher: Loads the run's teacher, for a version in whose place that acts.

    Attributes:
        id: Tells this export from any other with the same version number.
        cost_limits: Those of its run.
        has_separate_rows: False where lists are padded to the longest, or a teacher may remember.
    """

    def __init__(
        self,
        path: Path,
        log: DecisionWriter | None,
        seed: int | None = None,
        *,
        metrics: Metrics | None = None,
        learning: bool = False,
        teacher: Callable[[Spaces], ServedTeacher] | None = None,
    ) -> None:
        export = load_export(path)
        self.path, self.version, self.manifest = path, export.version, export.manifest
        self._log, self._metrics = log, metrics
        self._header = {"version": self.version, "manifest": self.manifest}
        self.id = (self.manifest or {}).get("id", "")
        self.run = (self.manifest or {}).get("run") or {}
        self.cost_limits = (self.manifest or {}).get("cost_limits", {})
        self.teacher: ServedTeacher | None = None
        self._ranges: Ranges | None = None
        self.has_separate_rows = False
        if log is not None:
            require_loggable(export.manifest, path)
        self.signatures: dict[str, _Plain | _Deciding] = {
            name: _Plain(program) for name, program in export.signatures.items()
        }
        if self.manifest is None:
            return
        policy, samples = Policy.from_export(export), self.manifest["samples_by_default"]
        assert isinstance(policy.interface, SpacesInterface)
        spaces = self.spaces = policy.interface.spaces
        # An export of tfrl 0.2 holds its vocabularies and paths in the clear.
        self.manifest = self.manifest | describe_spaces(spaces)
        self._ranges = policy.ranges
        if teacher and self.run.get("policy") == TEACHER:
            self.teacher = teacher(spaces)
        encoder = policy.interface.encoder
        takes_lists = candidates_leaf(spaces) or (encoder and encoder.table is not None)
        self.has_separate_rows = not (takes_lists or self.teacher)
        recorder = None
        if log is not None:
            needs_all = learning and self.run.get("algorithm") == "acer"
            recorder = Recorder(policy.interface, with_state=learning, with_probabilities=needs_all)
        # A LiteRT or ONNX file has one signature, and is served with those of its SavedModel.
        added = {names.SAMPLE, names.DETERMINISTIC} if samples else set()
        for name in (self.signatures.keys() | added) - {names.RANK}:
            self.signatures[name] = _Deciding(policy, name, self.version, recorder, self.teacher)
        policy.seed(None if seed is None else seed + self.version)

    def predict(self, signature_name: str, instances: list[Any]) -> Arrays:
        return self.commit(self.draft(signature_name, instances))

    def draft(self, signature_name: str, instances: list[Any]) -> Draft:
        if signature_name not in self.signatures:
            require_known([signature_name], sorted(self.signatures), "signature_name")
        return self.signatures[signature_name](instances)

    def commit(self, draft: Draft) -> Arrays:
        """Logs and counts the `draft`, and returns its reply with any `id` and `version`."""
        reply, records, inputs = draft
        ids: list[str] = []
        if self._log and records:
            ids = self._log.write_decisions(self._header, records)
            reply["id"] = np.array(ids, object)
            reply["version"] = np.array([self.version] * len(ids))
            if "propensity" not in reply and "propensity" in records[0]:
                reply["propensity"] = np.array([record["propensity"] for record in records])
        if self.teacher:
            self.teacher.decided(ids, records)
        if self._metrics:
            self._metrics.decided(self.version, len(next(iter(reply.values()))), ids)
            if inputs and self._ranges:
                self._metrics.observed(self.version, self._ranges, inputs)
        return reply

    def logged_observation(self, instance: Any) -> dict[str, Any]:
        """The log's fields for an observation, which is sent as an instance is."""
        signature = self.signatures[names.DEFAULT]
        assert isinstance(signature, _Deciding)
        try:
            return signature.observed(instance)
        except UsageError as error:
            raise UsageError(f"next_observation: {error}") from None

    def logged_action(self, action: Any) -> Any:
        """The log's field for an action, which is sent as a reply gives it, or by its name."""
        layout, known = self.spaces.action_layout, names.action_names(self.spaces)
        first = first_action(self.spaces)
        if known and isinstance(action, str):
            require_known([action], [*map(str, known)], "action")
            action = first + [*map(str, known)].index(action)
        is_position = candidates_leaf(self.spaces) and self.spaces.is_discrete
        if is_position and type(action) is int and 0 <= action - first < MAX_FEATURES:
            return action - first  # A list may be longer than the model's own.
        if layout.is_nested and isinstance(action, dict) and action.keys() == {*layout.names}:
            action = layout.unflatten([action[name] for name in layout.names])
        return self._records.action(action)

    @functools.cached_property
    def _records(self) -> Records:
        return Records(self.spaces)

    def signature_definitions(self) -> dict[str, Any]:
        return {
            name: signature_definition(signature.inputs, signature.outputs)
            for name, signature in sorted(self.signatures.items())
        }


class _Plain:
    """A signature that runs as it was exported: `rank`, or any of an export without a manifest."""

    def __init__(self, program: Program) -> None:
        self._run, self.outputs = program.run, program.outputs
        self.inputs = {
            name: dataclasses.replace(spec, allows_missing=True)
            for name, spec in program.inputs.items()
        }

    def __call__(self, instances: list[Any]) -> Draft:
        arrays = tensors(instances, self.inputs)
        lists = [name for name, spec in self.inputs.items() if spec.shape[:1] == (None,)]
        if len({arrays[name].shape[1] for name in lists}) > 1:
            raise UsageError(f"{' and '.join(lists)} must have the same length.")
        outputs = _finite(self._run(arrays))
        for name in (name for name, array in outputs.items() if array.dtype == TEXT):
            outputs[name] = np.char.decode(outputs[name].astype(bytes), "utf-8")
        return Draft(outputs, [], {})


class _Deciding:
    """A signature that takes a decision, with the outputs that it has in a SavedModel."""

    def __init__(
        self,
        policy: Policy,
        name: str,
        version: int,
        recorder: Recorder | None,
        teacher: ServedTeacher | None,
    ) -> None:
        assert policy.manifest is not None and isinstance(policy.interface, SpacesInterface)
        self._policy, self._interface = policy, policy.interface
        self._version, self._recorder, self._teacher = version, recorder, teacher
        by_default = policy.manifest["samples_by_default"]
        draws = name == names.SAMPLE or (by_default and name != names.DETERMINISTIC)
        self._deterministic = not draws or teacher is not None
        self._read = InstanceReader(self._interface, coded=name == names.CODED)
        self._expects_episodes = bool(recorder and episode_columns(self._interface.spaces))
        left_out: tuple[str, ...] = _DETAILS if self._deterministic or not by_default else ()
        left_out += ("action_name",) if name == names.CODED else ()
        example = policy.run(self._example(), self._deterministic)
        self.inputs = self._read.specs
        self.outputs = {
            output: Spec(
                x.dtype, (None,) if self._interface.offered and x.ndim > 1 else x.shape[1:]
            )
            for output, x in example.items()
            if not output.startswith(left_out)
        }

    def __call__(self, instances: list[Any]) -> Draft:
        given = self._read(instances)
        outputs = _finite(self._policy.run(given.arrays, self._deterministic))
        if self._teacher:
            outputs |= self._teacher.act(self._interface, given)
        if self._expects_episodes and None in given.episodes:
            self._expects_episodes = False
            _logger.warning(
                "Version %d learned from episodes, but a request has no %s. Such decisions are "
                "logged as episodes of one step, which hides what an action costs later.",
                *(self._version, EPISODE),
            )
        records = self._recorder(given, outputs) if self._recorder else []
        for record in records if self._teacher else ():
            record[TEACHER] = True
        return Draft({name: outputs[name] for name in self.outputs}, records, given.arrays)

    def observed(self, instance: Any) -> dict[str, Any]:
        assert self._recorder
        return {
            name: rows[0] for name, rows in self._recorder.inputs(self._read([instance])).items()
        }

    def _example(self) -> Arrays:
        layout = self._interface.spaces.observation_layout
        pairs = zip(layout.leaves, layout.zeros(1), strict=True)
        masks = [leaf.name for leaf in self._interface.spaces.mask_leaves]
        masks += [own.mask.name for own in layout.sets if own.mask]
        arrays = {leaf.name: zeros + (leaf.name in masks) for leaf, zeros in pairs}
        for leaf in (leaf for leaf in layout.leaves if leaf.is_box):
            arrays[leaf.name] = arrays[leaf.name].clip(leaf.space.low, leaf.space.high)
        return self._interface.completed(arrays)


def _finite(outputs: Arrays) -> Arrays:
    for name, array in outputs.items():
        if array.dtype.kind != "f":
            continue
        # For the few numbers of one decision, a call of NumPy takes longer than Python's sum.
        total = sum(array.ravel().tolist()) if array.size < 100 else array.sum(dtype=float)
        if not math.isfinite(total):
            raise UsageError(f"The policy's {name} is not finite for these instances.")
    return outputs
