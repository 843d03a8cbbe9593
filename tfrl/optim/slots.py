"""Names an optimiser's variables after the weights that they belong to."""

from collections.abc import Sequence

import keras

from tfrl.state import NamedVariables, Shapes, distinct_names


def named_slots(
    optimizer: keras.Optimizer, stepped: Sequence[keras.Variable], contents: Sequence[Shapes]
) -> NamedVariables:
    """The state of an optimiser that was built on `stepped`, which hold the weights `contents`.

    A slot is named like `critic/kernel/momentum`. What belongs to no weight, such as `iteration`,
    keeps its own name.
    """
    # Keras names a slot after its weight's path. Weights that share a path get theirs in order.
    prefixes = [variable.path.replace("/", "_") + "_" for variable in stepped]
    longest_first = sorted(range(len(stepped)), key=lambda index: -len(prefixes[index]))
    slots: dict[int, Shapes] = {}
    taken = set()
    for variable in optimizer.variables:
        for index in longest_first:
            slot = variable.name.removeprefix(prefixes[index])
            fits = slot != variable.name and variable.shape == stepped[index].shape
            if fits and (index, slot) not in taken:
                taken.add((index, slot))
                slots[id(variable)] = {f"{name}/{slot}": s for name, s in contents[index].items()}
                break
    others = [variable for variable in optimizer.variables if id(variable) not in slots]
    # Where a weight's path is part of such a name, its counters are too.
    stems = ("_".join(p for p in other.name.split("_") if not p.isdigit()) for other in others)
    for variable, name in zip(others, distinct_names(stems), strict=True):
        slots[id(variable)] = {name: tuple(variable.shape)}
    return NamedVariables(optimizer.variables, [slots[id(v)] for v in optimizer.variables])
