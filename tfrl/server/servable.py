"""One version of an export, with the signatures that the server answers for it."""

import dataclasses
import logging
from pathlib import Path
from typing import Any

import numpy as np

from tfrl.errors import UsageError
from tfrl.logs.decision_files import DecisionWriter
from tfrl.models.inputs import Arrays
from tfrl.server.instances import EPISODE, InstanceReader, episode_columns, tensors
from tfrl.server.payloads import require_known, signature_definition
from tfrl.server.records import decision_records, require_loggable
from tfrl.serving import names
from tfrl.serving.interface import SpacesInterface
from tfrl.serving.loading import load_export
from tfrl.serving.manifest import describe_spaces
from tfrl.serving.policy import Policy
from tfrl.serving.runtimes import Program
from tfrl.serving.tensors import Spec

# What only an export that samples by default gives.
_DETAILS = ("scores", "probabilities", "propensity", names.BEST)
_logger = logging.getLogger("tfrl")


class Servable:
    """Loads the export at `path`, and runs it once so that no request waits for that.

    With a `log`, each decision is written there before it is returned.
    """

    def __init__(self, path: Path, log: DecisionWriter | None, seed: int | None = None) -> None:
        export = load_export(path)
        self.version, self.manifest = export.version, export.manifest
        if log is not None:
            require_loggable(export.manifest, path)
        self.signatures: dict[str, _Plain | _Deciding] = {
            name: _Plain(program) for name, program in export.signatures.items()
        }
        if self.manifest is None:
            return
        policy, samples = Policy.from_export(export), self.manifest["samples_by_default"]
        # An export of tfrl 0.2 holds its vocabularies and paths in the clear.
        assert policy.spaces is not None
        self.manifest = self.manifest | describe_spaces(policy.spaces)
        # A LiteRT or ONNX file has one signature, and is served with those of its SavedModel.
        added = {names.SAMPLE, names.DETERMINISTIC} if samples else set()
        for name in (self.signatures.keys() | added) - {names.RANK}:
            self.signatures[name] = _Deciding(policy, name, self.version, log)
        policy.seed(None if seed is None else seed + self.version)

    def predict(self, signature_name: str, instances: list[Any]) -> Arrays:
        require_known([signature_name], sorted(self.signatures), "signature_name")
        return self.signatures[signature_name](instances)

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

    def __call__(self, instances: list[Any]) -> Arrays:
        arrays = tensors(instances, self.inputs)
        lists = [name for name, spec in self.inputs.items() if spec.shape[:1] == (None,)]
        if len({arrays[name].shape[1] for name in lists}) > 1:
            raise UsageError(f"{' and '.join(lists)} must have the same length.")
        return _finite(self._run(arrays))


class _Deciding:
    """A signature that takes a decision, with the outputs that it has in a SavedModel."""

    def __init__(self, policy: Policy, name: str, version: int, log: DecisionWriter | None) -> None:
        assert policy.manifest is not None and isinstance(policy.interface, SpacesInterface)
        self._policy, self._interface = policy, policy.interface
        self._version, self._log = version, log
        self._header = {"version": version, "manifest": policy.manifest}
        by_default = policy.manifest["samples_by_default"]
        self._deterministic = name != names.SAMPLE and (
            name == names.DETERMINISTIC or not by_default
        )
        self._read = InstanceReader(self._interface, coded=name == names.CODED)
        self._expects_episodes = bool(episode_columns(self._interface.spaces))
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

    def __call__(self, instances: list[Any]) -> Arrays:
        given = self._read(instances)
        outputs = _finite(self._policy.run(given.arrays, self._deterministic))
        reply = {name: outputs[name] for name in self.outputs}
        if self._log is None:
            return reply
        if self._expects_episodes and None in given.episodes:
            self._expects_episodes = False
            _logger.warning(
                "Version %d learned from episodes, but a request has no %s. Such decisions are "
                "logged as episodes of one step, which hides what an action costs later.",
                *(self._version, EPISODE),
            )
        records = decision_records(self._interface, given, outputs)
        ids = self._log.write_decisions(self._header, records)
        reply |= {"id": np.array(ids, object), "version": np.full(len(ids), self._version)}
        if self._interface.spaces.is_discrete:
            reply["propensity"] = np.array([record["propensity"] for record in records])
        return reply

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
        if array.dtype.kind == "f" and not np.isfinite(array).all():
            raise UsageError(f"The policy's {name} is not finite for these instances.")
    return outputs
