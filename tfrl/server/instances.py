"""A request's instances as checked arrays: by a signature's inputs, or by a log's features."""

import dataclasses
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from tfrl.errors import UsageError
from tfrl.logs.rows import all_or_none, log_schema, request_reading
from tfrl.logs.schema import OTHER_CATEGORY, plain_name
from tfrl.models.inputs import Arrays
from tfrl.server.payloads import require_known
from tfrl.server.plain_rows import PlainRows, Texts
from tfrl.serving import names
from tfrl.serving.candidates import padded
from tfrl.serving.interface import SpacesInterface
from tfrl.serving.requests import LISTED, read_rows
from tfrl.serving.tensors import TEXT, Spec, as_batch, as_text
from tfrl.spaces.description import Spaces
from tfrl.spaces.features import CANDIDATES, MISSING

EPISODE = "episode_id"
# Lists are padded to the longest, so one long list among many would otherwise fill the memory.
MAX_CANDIDATE_SLOTS = 100_000
MAX_EPISODE_ID_LENGTH = 200


class Instances(NamedTuple):
    """B instances, ready for the policy.

    Attributes:
        arrays: The policy's inputs.
        episodes: Each instance's episode, or `None`.
        texts: The text of each category that the policy cannot name, because it is new or because
            the export holds only its digest. The next policy learns it from the log.
        rows: The instances, if they are already as the log holds an observation.
    """

    arrays: Arrays
    episodes: list[str | None]
    texts: Texts
    rows: list[Any] | None = None


def tensors(instances: list[Any], specs: Mapping[str, Spec]) -> Arrays:
    """The instances as exactly the tensors of `specs`."""
    return {name: _tensor(name, column, specs[name]) for name, column in _columns(instances, specs)}


def copied(instances: Iterable[Any]) -> list[Any]:
    """For reading them twice, since that takes their episode and their state out of them."""
    return [instance.copy() if type(instance) is dict else instance for instance in instances]


def episode_columns(spaces: Spaces) -> list[str]:
    """The column that told episodes apart in the policy's log, if there was one."""
    return list(request_reading(spaces).get("columns", {}).get("episode", ()))


class InstanceReader:
    """Reads instances for a policy with a manifest.

    Attributes:
        specs: The inputs of the signature, as its SavedModel has them. Unless it is `coded`, each
            categorical feature is a text input of its own.
    """

    def __init__(self, interface: SpacesInterface, *, coded: bool) -> None:
        self._interface, self.specs = interface, dict(interface.specs)
        if interface.offered and not interface.spaces.masked:
            del self.specs[names.MASK]
        self._matrices = names.feature_matrices(interface.spaces)
        self._texts = {} if coded else names.text_inputs(self._matrices, self.specs)
        for matrix, texts in self._texts.items():
            whole = self.specs.pop(matrix)
            self.specs |= {name: Spec(TEXT, whole.shape[:-1]) for name in texts.values()}
            if numbers := len(self._matrices[matrix]) - len(texts):
                self.specs[matrix] = dataclasses.replace(whole, shape=(*whole.shape[:-1], numbers))
        features = {feature.name for feature in log_schema(interface.spaces).features}
        self._tensor_names = self.specs.keys() - {names.MASK, names.STATE} - features
        self._episode_fields = {*map(plain_name, episode_columns(interface.spaces))}
        self._plain = PlainRows.of(interface)

    def __call__(self, instances: list[Any]) -> Instances:
        own = self._episode_fields
        episodes = [
            _take_episode(x, own) if isinstance(x, dict) and (own or EPISODE in x) else None
            for x in instances
        ]
        if self._plain and (found := self._plain(instances)):
            arrays = {self._plain.name: found.matrix}
            is_whole = len(self._interface.specs) == 1
            arrays = arrays if is_whole else self._interface.completed(arrays)
            return Instances(
                arrays, episodes, found.texts, instances if found.is_verbatim else None
            )
        first = instances[0]
        is_named = self._interface.encoder and isinstance(first, dict)
        if is_named and all(isinstance(first[x], dict) for x in self._tensor_names & first.keys()):
            arrays, texts = self._from_features(instances)
        else:
            arrays, texts = self._from_tensors(instances)
        return Instances(arrays, episodes, texts)

    def _from_tensors(self, instances: list[Any]) -> tuple[Arrays, Texts]:
        given, lengths = {}, None
        for name, column in _columns(instances, self.specs):
            spec = self.specs[name]
            if spec.shape[:1] != (None,):
                given[name] = _tensor(name, column, spec)
                continue
            _require_few_slots(name, column)
            given[name], in_use = padded(name, column, spec)
            if lengths is not None and not np.array_equal(lengths, in_use):
                raise UsageError(f"{name} must have an entry for each of the {CANDIDATES}.")
            lengths = in_use
        if lengths is not None:
            given.setdefault(names.MASK, lengths)
        unnamed: Texts = {}
        for matrix, texts in self._texts.items():
            features = self._matrices[matrix]
            shape = (*given[next(iter(texts.values()))].shape, len(features))
            joined = np.empty(shape, self._interface.specs[matrix].dtype)
            joined[..., [i for i in range(len(features)) if i not in texts]] = given.pop(matrix, 0)
            for index, name in texts.items():
                for place, text in np.ndenumerate(given.pop(name)):
                    joined[(*place, index)] = code = features[index].code(text)
                    if code == OTHER_CATEGORY or features[index].salt:
                        unnamed[matrix, (*place, index)] = text.strip()
            given[matrix] = np.nan_to_num(joined, nan=MISSING)
        return self._interface.completed(given), unnamed

    def _from_features(self, instances: list[Any]) -> tuple[Arrays, Texts]:
        interface, encoder, state = self._interface, self._interface.encoder, None
        assert encoder is not None
        if names.STATE in self.specs:
            states = [x.pop(names.STATE, None) if isinstance(x, dict) else None for x in instances]
            state = all_or_none(states, names.STATE)
        requests = encoder.split(instances)
        _require_few_slots(CANDIDATES, requests.candidates or [])
        arrays = read_rows(interface, requests, state)
        matrices = {name: (arrays[name], own) for name, own in self._matrices.items()}
        if encoder.table is not None and LISTED in arrays:
            described = encoder.schema.action_features or ()
            matrices[LISTED] = encoder.table[arrays[LISTED]], described
        texts: Texts = {}
        for name, (codes, features) in matrices.items():
            is_categorical = [x.categories is not None for x in features]
            is_unnamed = ((codes == OTHER_CATEGORY) & is_categorical) | [
                x.salt != "" for x in features
            ]
            for row, *slot in np.argwhere(is_unnamed.any(axis=-1)).tolist():
                lists = requests.candidates or []
                given = lists[row][slot[0] : slot[0] + 1] if slot else [requests.rows[row]]
                if given and isinstance(given[0], dict):
                    for index, text in encoder.texts(given[0], of_candidate=bool(slot)).items():
                        if is_unnamed[(row, *slot, index)]:
                            texts[name, (row, *slot, index)] = text
        return arrays, texts


def _columns(instances: list[Any], specs: Mapping[str, Spec]) -> Iterator[tuple[str, list[Any]]]:
    """Each input's values. An instance of a signature with one input may be that value alone."""
    for index, instance in enumerate(instances):
        if not isinstance(instance, dict):
            if len(specs) > 1:
                raise UsageError(f"Instance {index + 1} must be an object with {', '.join(specs)}.")
        elif instance.keys() != specs.keys():
            require_known(instance, specs, "input")
            absent = next(name for name in specs if name not in instance)
            raise UsageError(f"Instance {index + 1} lacks the input {absent!r}.")
    for name in specs:
        yield name, [row[name] if isinstance(row, dict) else row for row in instances]


def _tensor(name: str, column: list[Any], spec: Spec) -> np.ndarray:
    if spec.dtype == TEXT:
        return as_text(name, column, spec)
    array, is_single = as_batch(name, column, spec)
    if is_single:
        raise UsageError(
            f"{name} must have shape {spec.describe()} in each instance, got {array.shape[2:]}."
        )
    return array


def _take_episode(instance: dict[str, Any], own_fields: Collection[str]) -> str | None:
    """Removes `episode_id`. Without it, the field that held episodes in the policy's log counts."""
    field, episode = EPISODE, instance.pop(EPISODE, None)
    if episode is None and own_fields:
        field = next((key for key in instance if plain_name(key) in own_fields), EPISODE)
        episode = instance.get(field)
    if episode is None:
        return None
    if type(episode) not in (str, int) or not 0 < len(str(episode)) <= MAX_EPISODE_ID_LENGTH:
        raise UsageError(
            f"{field} must be a whole number, or text of 1 to {MAX_EPISODE_ID_LENGTH} characters."
        )
    return str(episode)


def _require_few_slots(name: str, lists: list[Any]) -> None:
    longest = max((len(items) for items in lists if isinstance(items, list)), default=0)
    if longest * len(lists) > MAX_CANDIDATE_SLOTS:
        raise UsageError(
            f"{name}: {len(lists):,} instances times the longest list, {longest:,}, is over the "
            f"limit of {MAX_CANDIDATE_SLOTS:,}."
        )
