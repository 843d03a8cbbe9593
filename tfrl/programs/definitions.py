"""Turns a trace into TensorFlow function definitions that are named by a hash of their content.

Keras and TensorFlow number every layer and trace, so the names in two equal graphs differ.
"""

import hashlib
import re
from collections.abc import Callable
from typing import Any

# Attributes that hold such numbered names, and change no result.
_LABELS = ("_user_specified_name", "_gradient_op_type", "_class")
Definition = Any


def definitions_of(
    traced: Any, rewrite: Callable[[Definition], None] = lambda definition: None
) -> list[Definition]:
    """The functions that `traced` calls, and last `traced` itself. `rewrite` may change each."""
    graph = traced.graph.as_graph_def(add_shapes=True)
    library = {function.signature.name: function for function in graph.library.function}
    renamed: dict[str, Definition] = {}

    def rename(definition: Definition) -> str:
        old = definition.signature.name
        if old not in renamed:
            _number_nodes(definition)
            for node in definition.node_def:
                node.op = rename(library[node.op]) if node.op in library else node.op
                for value in node.attr.values():
                    for callee in [value.func] if value.HasField("func") else value.list.func:
                        callee.name = rename(library[callee.name])
            rewrite(definition)
            renamed[old] = type(definition)()
            renamed[old].CopyFrom(definition)
            renamed[old].signature.name = ""
            content = renamed[old].SerializeToString(deterministic=True)
            renamed[old].signature.name = f"tfrl_{hashlib.sha256(content).hexdigest()[:32]}"
        return renamed[old].signature.name  # type: ignore[no-any-return]

    own = type(traced.function_def)()
    own.CopyFrom(traced.function_def)
    shapes = {node.name: node.attr["_output_shapes"] for node in graph.node}
    for node in own.node_def:
        if shapes[node.name].list.shape:
            node.attr["_output_shapes"].CopyFrom(shapes[node.name])
    rename(own)
    return list({function.signature.name: function for function in renamed.values()}.values())


def fingerprint(traced: Any) -> str:
    """Equal for two traces that compute the same from their arguments and captured variables."""
    return definitions_of(traced)[-1].signature.name  # type: ignore[no-any-return]


def compiling_caller(body: Definition) -> Definition:
    """A function with the signature of `body` that calls it under XLA, as `jit_compile` does."""
    caller = type(body)(signature=body.signature)
    caller.signature.name += "_compiled"
    inputs, outputs = body.signature.input_arg, body.signature.output_arg
    call = caller.node_def.add(name="call", op="StatefulPartitionedCall")
    call.input[:] = [argument.name for argument in inputs]
    call.attr["Tin"].list.type[:] = [argument.type for argument in inputs]
    call.attr["Tout"].list.type[:] = [argument.type for argument in outputs]
    call.attr["f"].func.name = body.signature.name
    call.attr["_XlaMustCompile"].b = True
    caller.ret.update({output.name: f"call:output:{i}" for i, output in enumerate(outputs)})
    caller.signature.control_output[:] = ["call"]
    caller.control_ret["call"] = "call"
    return caller


def _number_nodes(definition: Definition) -> None:
    """Names arguments, nodes and results by position, and drops their labels."""
    signature, nodes = definition.signature, definition.node_def
    # Padded, since TensorFlow orders nodes by name where nothing else decides.
    names = {x.name: f"n{i:06}" for i, x in enumerate([*signature.input_arg, *nodes])}

    def renamed(reference: str) -> str:
        return re.sub(r"[^\^:]+", lambda match: names[match[0]], reference, count=1)

    for argument in signature.input_arg:
        argument.name = names[argument.name]
    for node in nodes:
        data = [renamed(x) for x in node.input if x[0] != "^"]
        node.input[:] = data + sorted(renamed(x) for x in node.input if x[0] == "^")
        node.name = names[node.name]
        node.ClearField("experimental_debug_info")
    for owner in (*nodes, *definition.arg_attr.values()):
        for label in _LABELS:
            owner.attr.pop(label, None)
    results = [renamed(definition.ret.pop(output.name)) for output in signature.output_arg]
    for index, (output, result) in enumerate(zip(signature.output_arg, results, strict=True)):
        output.name = f"result{index}"
        definition.ret[output.name] = result
    effects = sorted(names[name] for name in definition.control_ret.values())
    definition.control_ret.clear()
    definition.control_ret.update({name: name for name in effects})
    signature.control_output[:] = effects
