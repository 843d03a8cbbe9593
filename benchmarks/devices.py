"""What a policy costs on a small device: C on a Cortex-M4, and LiteRT in int8.

python -m benchmarks.devices cortex-m4 [--seed=0] [--run=RUN]
python -m benchmarks.devices int8 [--seed=0] [--run=RUN]

`cortex-m4` trains SAC on Pendulum, and needs Debian's gcc-arm-none-eabi, libnewlib-arm-none-eabi
and qemu-system-arm. `int8` trains CrossQ on HalfCheetah. --run takes a trained run instead.
"""

import argparse
import json
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import tfrl

FIRMWARE = Path(__file__).with_name("cortex_m4")
COMPILER = ["arm-none-eabi-gcc", "-mcpu=cortex-m4", "-mthumb", "-mfloat-abi=hard"]
COMPILER += ["-mfpu=fpv4-sp-d16", "-std=c99", "-Wall", "-Wextra", "-Werror", "-Os"]
COMPILER += ["-ffunction-sections", "-fdata-sections", "-Wl,--gc-sections", "-nostartfiles"]
COMPILER += ["--specs=nano.specs", "-DPOLICY_NO_MAIN", f"-T{FIRMWARE / 'memory.ld'}"]
# An instruction takes one virtual nanosecond, and the board's clock runs at 25 MHz.
EMULATOR = ["qemu-system-arm", "-machine", "mps2-an386", "-icount", "shift=0", "-nic", "none"]
EMULATOR += ["-display", "none", "-monitor", "none", "-serial", "none", "-semihosting"]
INSTRUCTIONS_PER_TICK = 40
# Other episodes than those that the export itself plays.
EPISODES, FIRST_SEED = 20, 1000


def run_firmware(folder: Path, *options: str) -> dict[str, int]:
    """Its sizes, and the numbers that it prints."""
    image, sources = folder / "firmware.elf", [FIRMWARE / "firmware.c", *folder.glob("*.c")]
    subprocess.run([*COMPILER, *options, f"-I{folder}", "-o", image, *sources, "-lm"], check=True)
    sizes = subprocess.check_output(["arm-none-eabi-size", image], text=True).splitlines()[1]
    code, data, zeros = map(int, sizes.split()[:3])
    printed = subprocess.check_output(
        [*EMULATOR, "-kernel", image], stderr=subprocess.STDOUT, text=True, timeout=60
    )
    rows = [words for line in printed.splitlines() if len(words := line.split()) == 2]
    return {"flash": code + data, "static": data + zeros} | {key: int(x) for key, x in rows}


def cortex_m4(agent: Any, folder: Path) -> dict[str, Any]:
    """Flash and RAM are what the policy adds to an empty firmware, the maths library included."""
    tfrl.export(agent, folder, format="c")
    empty, step = run_firmware(folder), run_firmware(folder, "-DSTEP")
    static = step["static"] - empty["static"]
    return {
        "return": tfrl.evaluate(agent, "Pendulum-v1", episodes=EPISODES, seed=FIRST_SEED).mean,
        "failed_cases": run_firmware(folder, "-DCHECK")["failed_cases"],
        "flash_bytes": step["flash"] - empty["flash"],
        "ram_bytes": step["stack_bytes"] + step["structure_bytes"] + static,
        "static_bytes": static,
        "instructions": step["ticks"] * INSTRUCTIONS_PER_TICK,
    }


def int8(agent: Any, folder: Path) -> dict[str, Any]:
    env, results = "HalfCheetah-v5", dict[str, Any]()
    results["with_critic_bytes"] = tfrl.export(agent, folder, format="litert").stat().st_size
    for name, options in (("float", {}), ("int8", {"quantize": "int8", "env": env})):
        path = tfrl.export(agent, folder, format="litert", value=False, **options)
        policy = tfrl.Policy.load(path)
        played = tfrl.evaluate(policy, env, episodes=EPISODES, seed=FIRST_SEED)
        results |= {f"{name}_bytes": path.stat().st_size, f"{name}_return": played.mean}
        results[f"{name}_deviation"] = played.std
    return results | {"own_report": (policy.manifest or {})["quantization"]}


CASES: dict[str, tuple[Any, dict[str, Any]]] = {
    "cortex-m4": (
        cortex_m4,
        {"algo": "sac", "env": "Pendulum-v1", "hidden": (64, 64), "steps": 10_000},
    ),
    "int8": (
        int8,
        {"algo": "crossq", "env": "HalfCheetah-v5", "hidden": (256, 256), "steps": 60_000},
    ),
}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("case", choices=CASES)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--run")
    flags = parser.parse_args()
    measure, training = CASES[flags.case]
    if flags.run:
        agent = tfrl.load(flags.run, which="last")
    else:
        agent = tfrl.train(**training, seed=flags.seed, preset="none", progress=False).agent
    with tempfile.TemporaryDirectory() as folder:
        print(json.dumps(measure(agent, Path(folder)), indent=1))


if __name__ == "__main__":
    main()
