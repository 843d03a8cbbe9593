"""The JSON of TensorFlow Serving's REST API: https://www.tensorflow.org/tfx/serving/api_rest."""

import itertools
import json
import re
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import orjson

from tfrl.errors import UsageError, suggest
from tfrl.models.inputs import Arrays
from tfrl.serving.names import DEFAULT
from tfrl.serving.tensors import Spec

_TENSORFLOW_TYPES = {"float16": "HALF", "float32": "FLOAT", "float64": "DOUBLE"}
_ESCAPED_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")
_DIGITS_TO_ZEROS, _LONG_NUMBER = bytes.maketrans(b"123456789", b"0" * 9), b"0" * 19


class Prediction(NamedTuple):
    """A predict request. `instances` holds its rows, whichever format it came in."""

    signature_name: str
    instances: list[Any]
    is_columnar: bool


def parse_object(body: bytes) -> dict[str, Any]:
    parsed = _parse_json(body)
    if not isinstance(parsed, dict):
        raise UsageError("The body must be a JSON object.")
    return parsed


def _parse_json(body: bytes) -> Any:
    # orjson takes a third of the time. But it rounds whole numbers beyond 64 bits, and refuses the
    # NaN that TensorFlow Serving's clients send.
    if _LONG_NUMBER not in body.translate(_DIGITS_TO_ZEROS):
        try:
            return orjson.loads(body)
        except orjson.JSONDecodeError:
            pass
    try:
        text = body.decode("utf-8-sig")
        parsed = json.loads(text)
        if _ESCAPED_SURROGATE.search(text):
            # JSON can spell half of a surrogate pair, which neither a tensor nor the log can hold.
            json.dumps(parsed, ensure_ascii=False).encode()
    except UnicodeEncodeError as error:
        before = error.object[max(error.start - 40, 0) : error.start]
        raise UsageError(f"After {before!r} comes half of a surrogate pair, not text.") from None
    except (ValueError, RecursionError) as error:
        raise UsageError(f"The body is not JSON: {error}.") from None
    return parsed


def require_known(given: Collection[str], known: Collection[str], what: str) -> None:
    """Refuses the first name in `given` that is not `known`."""
    for name in given:
        if name not in known:
            hint = suggest(name[:100], known) or f" Expected {', '.join(known)}."
            raise UsageError(f"Unknown {what} {name[:100]!r}.{hint}")


def require_batch(name: str, rows: Any, max_batch: int) -> None:
    if not isinstance(rows, list) or not rows:
        raise UsageError(f"{name} must be a list with at least one entry.")
    if len(rows) > max_batch:
        raise UsageError(f"{name} has {len(rows):,} entries, and the limit is {max_batch:,}.")


def parse_prediction(body: bytes, max_batch: int) -> Prediction:
    request = parse_object(body)
    require_known(request, ("instances", "inputs", "signature_name"), "field")
    signature_name = request.get("signature_name", "")
    if not isinstance(signature_name, str):
        raise UsageError("signature_name must be text.")
    if ("instances" in request) == ("inputs" in request):
        raise UsageError("The body needs either instances or inputs.")
    field = "inputs" if "inputs" in request else "instances"
    rows = request[field]
    if field == "inputs" and isinstance(rows, dict):
        for name, column in rows.items():
            require_batch(f"inputs.{name[:100]}", column, max_batch)
            if len(column) != len(rows[first := next(iter(rows))]):
                raise UsageError(f"inputs.{name[:100]} and inputs.{first[:100]} differ in length.")
        rows = as_rows(rows)
    require_batch(field, rows, max_batch)
    return Prediction(signature_name or DEFAULT, rows, field == "inputs")


def parse_rewards(body: bytes, max_batch: int) -> list[Any]:
    """The entries of `{"rewards": [...]}`, or the body as the only one. They are not checked."""
    request = parse_object(body)
    if "rewards" not in request:
        return [request]
    require_known(request, ("rewards",), "field")
    require_batch("rewards", request["rewards"], max_batch)
    return list(request["rewards"])


def prediction_reply(outputs: Arrays, is_columnar: bool) -> dict[str, Any]:
    columns = {name: array.tolist() for name, array in outputs.items()}
    return {"outputs": columns} if is_columnar else {"predictions": as_rows(columns)}


def as_rows(columns: Mapping[str, list[Any]]) -> list[dict[str, Any]]:
    """Columns of one length as a dict for each row."""
    return [*map(dict, map(zip, itertools.repeat(columns), zip(*columns.values(), strict=True)))]


def signature_definition(inputs: Mapping[str, Spec], outputs: Mapping[str, Spec]) -> dict[str, Any]:
    """A `SignatureDef` message, in which 64-bit numbers are text."""
    return {
        "inputs": {name: _tensor_info(name, spec) for name, spec in inputs.items()},
        "outputs": {name: _tensor_info(name, spec) for name, spec in outputs.items()},
        "method_name": "tensorflow/serving/predict",
    }


def _tensor_info(name: str, spec: Spec) -> dict[str, Any]:
    dtype = spec.to_dict()["dtype"]
    sizes = [{"size": str(-1 if n is None else n), "name": ""} for n in (None, *spec.shape)]
    return {
        "dtype": f"DT_{_TENSORFLOW_TYPES.get(dtype, dtype.upper())}",
        "tensor_shape": {"dim": sizes, "unknown_rank": False},
        "name": f"{name}:0",
    }
