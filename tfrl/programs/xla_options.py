"""Has XLA compile for a CPU sooner. No TensorFlow."""

import os

_FLAG = "--xla_backend_extra_options"
# Together they save two fifths of the compile time, and updates run as fast. Where XLA ends the
# process for a flag that it does not know, it ignores such an option.
_OPTIONS = "xla_cpu_disable_new_fusion_emitters=1,xla_cpu_disable_loop_unrolling=1"


def prefer_quick_compiling() -> None:
    """XLA reads this once for the whole process. It gives way to the user's own options."""
    if _FLAG not in (flags := os.environ.get("XLA_FLAGS", "")):
        os.environ["XLA_FLAGS"] = f"{flags} {_FLAG}={_OPTIONS}".strip()
