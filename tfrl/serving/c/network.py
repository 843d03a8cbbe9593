"""Has emx-onnx-cgen turn an ONNX model into C, and fits its output to live in firmware.

The generator exports every weight's name, calls `memcpy`, and gives each intermediate array its
own place on the stack. That is changed here, as is what compilers warn of. The arithmetic is all
its own.
"""

import dataclasses
import functools
import math
import re
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

from tfrl.errors import import_extra

FUNCTION = "run_network"
_TEMPORARY = r"\btmp\d+_\w+"
_DECLARATION = re.compile(rf"\s*(\w+) ({_TEMPORARY})((?:\[\d+\])+);")
_NODE = re.compile(r"^(EMX_NODE_FN void [^\n]*\{\n)(.*?^\})", re.MULTILINE | re.DOTALL)
_BYTES = {"float": 4, "double": 8, "bool": 1}
# The generator includes these whether or not it uses their constants.
_USES_OF_HEADERS = {
    "float.h": r"\b(FLT|DBL)_",
    "limits.h": r"\b(U?(INT|L?LONG)|CHAR)_(MIN|MAX|BIT)",
}
_COPY = """\
static inline void copy_bytes(void *target, const void *source, uint32_t count) {
    for (uint32_t i = 0; i < count; ++i) {
        ((unsigned char *)target)[i] = ((const unsigned char *)source)[i];
    }
}
"""


class Network(NamedTuple):
    """C in which nothing is visible from outside, and whose static `FUNCTION` runs the model.

    Attributes:
        inputs: The names of the function's first parameters; its `outputs` follow.
        scratch_bytes: The size of the arrays on its stack.
    """

    source: str
    inputs: list[str]
    outputs: list[str]
    scratch_bytes: int


@dataclasses.dataclass
class _Slot:
    """A place that arrays of one type take in turn. The last is read on the line `busy_until`."""

    kind: str
    size: int = 0
    busy_until: int = -1
    declarations: list[str] = dataclasses.field(default_factory=list)


def require_generator() -> None:
    for name in ("tf2onnx", "onnxruntime", "emx_onnx_cgen"):
        import_extra(name, "c")


def generate(proto: Any) -> Network:
    """From an ONNX model whose shapes are all known."""
    proto = _simplified(proto)
    source = _generator().compile(proto)
    definitions, _, rest = source.partition(f"_Bool {FUNCTION}_load(")
    head, *body, end = rest[rest.index(f"void {FUNCTION}(") :].strip().splitlines()
    inputs, outputs = ([x.name for x in side] for side in (proto.graph.input, proto.graph.output))
    body, scratch_bytes = _with_shared_slots(body, outputs)
    source = "\n".join([_self_contained(definitions), f"static {head}", *body, end, ""])
    return Network(source, inputs, outputs, scratch_bytes)


@functools.cache
def _generator() -> Any:
    """It takes a second to load its templates."""
    module = import_extra("emx_onnx_cgen.compiler", "c")
    # At 0, no weight goes into a file of its own, and no array becomes static.
    options = module.CompilerOptions(
        model_name=FUNCTION, large_weight_threshold=0, large_temp_threshold_bytes=0
    )
    return module.Compiler(options)


def _simplified(proto: Any) -> Any:
    """With its constants folded, and without the inputs that nothing reads."""
    onnx, runtime = import_extra("onnx", "c"), import_extra("onnxruntime", "c")
    _drop_empty_arguments(proto.graph)
    options = runtime.SessionOptions()
    # Higher levels bring in operators of ONNX Runtime's own.
    options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    with tempfile.TemporaryDirectory() as folder:
        options.optimized_model_filepath = str(Path(folder, "model.onnx"))
        runtime.InferenceSession(proto.SerializeToString(), options, ["CPUExecutionProvider"])
        proto = onnx.load(options.optimized_model_filepath)
    graph = proto.graph
    graph.doc_string = ""
    del graph.value_info[:]
    read = {name for node in graph.node for name in node.input}
    for unread in [tensor for tensor in graph.input if tensor.name not in read]:
        graph.input.remove(unread)
    return proto


def _drop_empty_arguments(graph: Any) -> None:
    """tf2onnx writes "no axes" and "no region" as empty tensors, which the generator refuses."""
    empty = {tensor.name for tensor in graph.initializer if 0 in tensor.dims}
    for node in graph.node:
        if node.op_type == "Unsqueeze" and node.input[1] in empty:
            node.op_type = "Identity"
            del node.input[1]
        elif node.op_type == "Resize":
            node.input[:] = ["" if name in empty else name for name in node.input]


def _self_contained(source: str) -> str:
    """With static weights, so that policies do not collide, and with no call of the C library."""
    source = re.sub(r"^extern const .*\n", "", source, flags=re.MULTILINE)
    source = re.sub(r"^const ", "static const ", source, flags=re.MULTILINE)
    for header, use in _USES_OF_HEADERS.items():
        if not re.search(use, source):
            source = source.replace(f"#include <{header}>\n", "")
    source = _NODE.sub(_using_every_parameter, source)
    source, copies = re.subn(r"\bmemcpy\(", "copy_bytes(", source)
    return source.replace("#include <string.h>\n", _COPY if copies else "")


def _using_every_parameter(node: re.Match[str]) -> str:
    """Compilers warn of a parameter that a node ignores, such as a shape that is known anyway."""
    head, body = node.groups()
    unused = [name for name in re.findall(r"(\w+)\[", head) if not re.search(rf"\b{name}\b", body)]
    return head + "".join(f"    (void){name};\n" for name in unused) + body


def _with_shared_slots(body: list[str], outputs: list[str]) -> tuple[list[str], int]:
    """The function's body, where arrays that are never needed at once share a union; their size."""
    declared = {found[2]: found for line in body if (found := _DECLARATION.fullmatch(line))}
    steps = [line for line in body if not _DECLARATION.fullmatch(line)]
    uses = [re.findall(_TEMPORARY, line) for line in steps]
    last_use = {name: line for line, names in enumerate(uses) for name in names}
    slots: list[_Slot] = []
    places: dict[str, str] = {}
    for line, names in enumerate(uses):
        for name in (name for name in names if name not in places):
            kind, shape = declared[name][1], declared[name][3]
            size = _size_of(kind) * math.prod(map(int, re.findall(r"\d+", shape)))
            free = [i for i, x in enumerate(slots) if x.kind == kind and x.busy_until < line]
            index = min(free, key=lambda i: abs(slots[i].size - size), default=len(slots))
            slots += [] if free else [_Slot(kind)]
            slot = slots[index]
            slot.size, slot.busy_until = max(slot.size, size), last_use[name]
            slot.declarations.append(f"        {kind} {name}{shape};")
            places[name] = f"slot{index}.{name}"
    lines = []
    for index, slot in enumerate(slots):
        lines += ["    union {", *slot.declarations, f"    }} slot{index};"]
    # C99 does not convert a pointer to an array into one to a constant array, but `void *` does.
    argument = re.compile("|".join([_TEMPORARY, *(rf"\b{name}\b" for name in outputs)]))
    lines += [argument.sub(lambda x: f"(void *){places.get(x[0], x[0])}", step) for step in steps]
    return lines, sum(slot.size for slot in slots)


def _size_of(kind: str) -> int:
    return _BYTES.get(kind) or int(re.sub(r"\D", "", kind)) // 8
