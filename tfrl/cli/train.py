"""Trains an agent, or resumes a run.

Usage: tfrl train --algo=ppo --env=CartPole-v1 [--steps=100000] [--seed=0] [--run_dir=runs/a]
       tfrl train --algo=ppo --env=CartPole-v1 --seeds=0,1,2,3,4 [--run_dir=runs/many]
       tfrl train --algo=cql --data=log.csv [--updates=30000] [--run_dir=runs/b]
       tfrl train --algo=gail --env=Pendulum-v1 --demos=expert.npz [--run_dir=runs/c]
       tfrl train --run_dir=runs/a --resume [--steps=200000]
"""

import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from absl import flags

from tfrl.cli import binary, common, seeds, training
from tfrl.errors import UsageError

FLAGS = flags.FlagValues()
_OWN: dict[str, Any] = {"flag_values": FLAGS}
flags.DEFINE_string("run_dir", None, "A new folder for the run. Default: one under runs/.", **_OWN)
flags.DEFINE_boolean("resume", False, "Go on with the run in run_dir.", **_OWN)
flags.DEFINE_integer("seed", None, "Decides the whole run. Default: 0.", **_OWN)
flags.DEFINE_string(
    "seeds", None, "A run for each of these, such as 0,1,2; with ray_address, on Ray.", **_OWN
)
flags.DEFINE_integer(
    "parallel", None, "Seeds that run at once. Default: one for each core.", lower_bound=1, **_OWN
)
training.define_training(FLAGS)


def train(arguments: list[str]) -> int:
    training.refuse_arguments(arguments)
    run_dir = FLAGS.run_dir or (None if FLAGS.resume else training.new_folder(FLAGS, "runs"))
    if run_dir and (FLAGS.seeds is not None or Path(run_dir, seeds.RECORD).exists()):
        return seeds.train_seeds(FLAGS, Path(run_dir))
    if run_dir and FLAGS.parallel:
        raise UsageError("--parallel needs --seeds. One run collects in parallel by --num_workers.")
    plan = training.plan_of(FLAGS, FLAGS.seed, run_dir, FLAGS.resume)
    training.configure_tensorflow(FLAGS, plan)
    options = training.train_options(FLAGS) | common.user_code(FLAGS)
    from tfrl.api import runs

    run = runs.train(seed=FLAGS.seed, run_dir=run_dir, resume=FLAGS.resume, **options)
    print(_summary(run, has_env=plan.env is not None))
    return 0


def _summary(run: Any, has_env: bool) -> str:
    trainer = run.trainer
    spent = [(phase, seconds) for phase, seconds in trainer.time_spent.items() if seconds]
    shares = ", ".join(f"{phase} {seconds / trainer.seconds:.0%}" for phase, seconds in spent)
    lines = [f"Trained {run.agent.steps:,} steps in {trainer.seconds:.1f} s ({shares})."]
    if actor := getattr(trainer.collector, "actor", None):
        lines[0] += f" Actor: {actor.backend}."
    if trainer.stop_reason:
        lines.append(f"Stopped early: {trainer.stop_reason}.")
    if trainer.best_score is not None:
        score = "Evaluation return" if has_env else "Held-out score"
        lines.append(
            f"{score}: best {trainer.best_score:.6g} at step {trainer.best_step:,}, "
            f"last {trainer.last_score:.6g}."
        )
    folder = shlex.quote(str(run.run_dir))
    network = _repeated("model", "torso")
    env = _repeated("wrappers", *(["env"] if ":" in (FLAGS.env or "") else []))
    out = shlex.quote(str(Path("export") / run.run_dir.name))
    commands = [f"ope --data=NEWER_LOG --policy={folder}{network}"]
    if has_env:
        commands = [
            f"evaluate {folder} --episodes=100{network}{env}",
            f"record {folder}{network}{env}",
        ]
    commands += [f"plot {folder}", f"export {folder} --out={out}{network}"]
    return "\n".join([*lines, "Next:", *(f"  tfrl {command}" for command in commands)])


def _repeated(*names: str) -> str:
    """The flags among `names` that were given, for commands that need them again."""
    return "".join(f" --{n}={shlex.quote(str(FLAGS[n].value))}" for n in names if FLAGS[n].value)


def main(argv: Sequence[str] | None = None) -> None:
    binary.run(train, FLAGS, __doc__, argv)


if __name__ == "__main__":
    main()
