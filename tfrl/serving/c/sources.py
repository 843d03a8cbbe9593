"""The text of a C export: its header, its step function, and the program that checks it."""

import json
import re
import textwrap
from collections.abc import Mapping

import numpy as np

from tfrl.logs.spaces import first_action
from tfrl.models.inputs import Arrays
from tfrl.serving.c.network import FUNCTION, Network
from tfrl.serving.manifest import Manifest
from tfrl.serving.names import MASK, STATE, action_names, feature_matrices
from tfrl.spaces.description import Spaces
from tfrl.spaces.ranges import Ranges

# Every source starts with this, by which a later export knows that it may replace the file.
BANNER = "/* Written by tfrl export. The next export replaces this file. */\n"
_FLOAT_TYPES = {"float32": "float", "float64": "double", "bool": "bool"}
_MAX_LISTED = 256
_NOTES = {
    MASK: "True for each allowed action. Allow at least one.",
    STATE: "Zeros at an episode's start, and then the last step's next_state.",
    "uniform": "Fresh random numbers between 0 and 1, both excluded.",
    "normal": "Fresh standard normal random numbers.",
}

_HEADER = """\
{about}#ifndef {guard}
#define {guard}

#include <stdbool.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {{
#endif

typedef struct {{
{inputs}
}} {prefix}_input;

typedef struct {{
{outputs}
}} {prefix}_output;

/* Takes raw observations, and gives the action as the environment takes it. It keeps nothing
   between calls. Its arrays take {scratch:,} bytes of the stack. */
void {prefix}_step(const {prefix}_input *in, {prefix}_output *out);

/* In {prefix}_check.c. Returns how many recorded cases give other outputs than the model did. */
int {prefix}_check(void);

#ifdef __cplusplus
}}
#endif

#endif
"""

_STEP = """\
#include "{prefix}.h"

{network}
void {prefix}_step(const {prefix}_input *in, {prefix}_output *out) {{
    (void)in;
    {function}(
        {arguments});
}}
"""

_CHECK = """\
/* Runs {prefix}_step on recorded cases:
       cc -std=c99 {prefix}.c {prefix}_check.c -lm && ./a.out
   In firmware, define {macro}_NO_MAIN and call {prefix}_check(). The inputs are generated ones. */
#include <math.h>

#include "{prefix}.h"

#define CASES {count}

static const struct {{
    {prefix}_input in;
    {prefix}_output out;
}} cases[CASES] = {{
{cases}
}};

/* Returns 0 from the function unless each number of the field is close to the expected one. */
#define REQUIRE_CLOSE(field, type, relative, absolute)                                   \\
    for (uint32_t i = 0; i < sizeof got->field / sizeof(type); ++i) {{                    \\
        const double wanted = (double)((const type *)&expected->field)[i];               \\
        const double error = fabs((double)((const type *)&got->field)[i] - wanted);      \\
        if (!(error <= relative * fabs(wanted) + absolute)) return 0;                    \\
    }}

static int agrees(const {prefix}_output *got, const {prefix}_output *expected) {{
{comparisons}
    return 1;
}}

int {prefix}_check(void) {{
    int failures = 0;
    for (int i = 0; i < CASES; ++i) {{
        {prefix}_output out;
        {prefix}_step(&cases[i].in, &out);
        failures += !agrees(&out, &cases[i].out);
    }}
    return failures;
}}

#ifndef {macro}_NO_MAIN
#include <stdio.h>

int main(void) {{
    const int failures = {prefix}_check();
    printf("%d of %d cases agree with the model.\\n", CASES - failures, CASES);
    return failures != 0;
}}
#endif
"""


def header(
    prefix: str, inputs: Arrays, outputs: Arrays, network: Network, manifest: Manifest
) -> str:
    """The structures have a field for each of the batches `inputs` and `outputs`."""
    return BANNER + _HEADER.format(
        about=_about(manifest),
        prefix=prefix,
        guard=f"TFRL_{prefix}_H",
        inputs=_fields(inputs),
        outputs=_fields(outputs),
        scratch=network.scratch_bytes,
    )


def step(prefix: str, network: Network) -> str:
    arguments = [f"(void *)&in->{name}" for name in network.inputs]
    arguments += [f"(void *)&out->{name}" for name in network.outputs]
    return BANNER + _STEP.format(
        prefix=prefix,
        network=network.source,
        function=FUNCTION,
        arguments=",\n        ".join(arguments),
    )


def check(
    prefix: str, inputs: Arrays, outputs: Arrays, tolerances: Mapping[str, tuple[float, float]]
) -> str:
    """A case for each row. An output without `tolerances`, relative and absolute, must be equal."""

    def structure(arrays: Arrays, row: int) -> str:
        return "{" + ", ".join(f".{k} = {_literal(x[row])}" for k, x in arrays.items()) + "}"

    count = len(next(iter(inputs.values())))
    cases = [f"{{{structure(inputs, row)}, {structure(outputs, row)}}}," for row in range(count)]
    comparisons = [
        "    REQUIRE_CLOSE({}, {}, {:.3g}, {:.3g})".format(
            name, _type_of(array), *tolerances.get(name, (0, 0))
        )
        for name, array in outputs.items()
    ]
    lines = textwrap.TextWrapper(100, " " * 4, " " * 8, break_on_hyphens=False)
    return BANNER + _CHECK.format(
        prefix=prefix,
        macro=prefix.upper(),
        count=count,
        cases="\n".join(map(lines.fill, cases)),
        comparisons="\n".join(comparisons),
    )


def _about(manifest: Manifest) -> str:
    """A comment on what the numbers mean, and on what the policy has seen."""
    spaces, run = Spaces.from_dict(manifest["spaces"]), manifest["run"] or {}
    lines = [f"Export {manifest['id']}, of {manifest['created']}."]
    lines += [f"{key}: {run[key]}" for key in ("name", "algorithm", "env") if run.get(key)]
    if wrappers := [name for name in manifest["wrappers"] or () if name != "TimeLimit"]:
        lines += ["", f"It learned behind wrappers that are not in here: {', '.join(wrappers)}."]
    if manifest["limits_warning"]:
        lines += ["", f"WARNING: {manifest['limits_warning']}"]
    lists = {}
    for name, features in feature_matrices(spaces).items():
        lists[f"The features of {name}. A category is its position in the list, or else -1"] = [
            f"[{index}] {feature.name}"
            + (f": {json.dumps(feature.categories)}" if feature.categories else "")
            + (" (digests)" if feature.salt else "")
            for index, feature in enumerate(features)
        ]
    numbered = enumerate(action_names(spaces) or (), first_action(spaces))
    lists["Actions"] = [f"{action}: {name}" for action, name in numbered]
    ranges = Ranges.from_dict(spaces, manifest["ranges"]).by_feature()
    lists["Ranges in training. Beyond them the policy guesses"] = [
        f"{name}: {low:.7g} to {high:.7g}" for name, (low, high) in ranges.items() if low <= high
    ]
    for title, items in lists.items():
        shown = items if len(items) <= _MAX_LISTED else ["See the manifest."]
        lines += ["", f"{title}:", *(f"  {item}" for item in shown)] if items else []
    return "/*\n" + "".join(f" * {_as_comment(line)}".rstrip() + "\n" for line in lines) + " */\n"


def _as_comment(text: str) -> str:
    """Escapes whatever could end a comment, open one or join lines, and what is not ASCII."""
    text = text.replace("±", "+-")
    risky = r"[^ -~]|\\(?=\s*$)|(?<=\*)/|(?<=/)\*|(?<=\?)\?"
    return re.sub(risky, lambda found: f"<U+{ord(found[0]):04X}>", text)


def _fields(arrays: Arrays) -> str:
    return "\n".join(
        f"    {_type_of(array)} {name}{''.join(f'[{size}]' for size in array.shape[1:])};"
        + (f" /* {_NOTES[name]} */" if name in _NOTES else "")
        for name, array in arrays.items()
    )


def _type_of(array: np.ndarray) -> str:
    return _FLOAT_TYPES.get(array.dtype.name, f"{array.dtype.name}_t")


def _literal(values: np.ndarray) -> str:
    if values.ndim:
        return "{" + ", ".join(map(_literal, values)) + "}"
    if values.dtype.kind != "f":
        return str(int(values))
    return "NAN" if np.isnan(values) else str(values) + "f" * (values.dtype == np.float32)
