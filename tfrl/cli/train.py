"""Trains an agent, or resumes a run.

Usage: tfrl train --algo=ppo --env=CartPole-v1 [--steps=100000] [--seed=0] [--run_dir=runs/a]
       tfrl train --algo=ppo --env=CartPole-v1 --seeds=0,1,2,3,4 [--run_dir=runs/many]
       tfrl train --algo=cql --data=log.csv [--updates=30000] [--run_dir=runs/b]
       tfrl train --algo=gail --env=Pendulum-v1 --demos=expert.npz [--run_dir=runs/c]
       tfrl train --algo=sac --env=plant:Plant-v0 --teacher=plant:thermostat
       tfrl train --algo=ppo --env=pettingzoo.classic.tictactoe_v3:env --self_play
       tfrl train --run_dir=runs/a --resume [--steps=200000]
"""

import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from absl import flags

from tfrl.cli import binary, common, seeds, training
from tfrl.origins import origin_of
from tfrl.training.cost_report import cost_report, stored_report

_NO_JUDGEMENT = "Verdict: unknown. No episodes were held out or played."

FLAGS = flags.FlagValues()
_OWN: dict[str, Any] = {"flag_values": FLAGS}
flags.DEFINE_string("run_dir", None, "A new folder for the run. Default: one under runs/.", **_OWN)
training.define_start(FLAGS, "the run in run_dir")
flags.DEFINE_integer("seed", None, "Decides the whole run. Default: 0.", **_OWN)
seeds.define_seeds(FLAGS)
training.define_training(FLAGS)


def train(arguments: list[str]) -> int:
    training.refuse_arguments(arguments)
    from tfrl.sweeps.folders import new_folder

    request = training.request_of(FLAGS).replace(seed=FLAGS.seed)
    run_dir = FLAGS.run_dir or (None if FLAGS.resume else str(new_folder("runs", request)))
    if seeds.are_wanted(FLAGS, run_dir):
        return seeds.train_seeds(FLAGS, request, run_dir, FLAGS.threads, "train")
    print(_summary(training.train_one(FLAGS, request, run_dir, FLAGS.threads), request))
    return 0


def _summary(run: Any, request: Any) -> str:
    has_env = origin_of(run.agent)["has_env"]
    trainer = run.trainer
    spent = [(phase, seconds) for phase, seconds in trainer.time_spent.items() if seconds]
    shares = ", ".join(f"{phase} {seconds / trainer.seconds:.0%}" for phase, seconds in spent)
    lines = [f"Trained {run.agent.steps:,} steps in {trainer.seconds:.1f} s ({shares})."]
    if actor := getattr(trainer.collector, "actor", None):
        lines[0] += f" Actor: {actor.backend}."
    if trainer.stop_reason:
        lines.append(f"Stopped early: {trainer.stop_reason}.")
    if trainer.best_score is not None:
        score = f"Evaluation {trainer.criterion.name}" if has_env else "Held-out score"
        lines.append(
            f"{score}: best {trainer.best_score:.6g} at step {trainer.best_step:,}, "
            f"last {trainer.last_score:.6g}."
        )
    if costs := stored_report(trainer.best_weights):
        lines.append(f"Costs: best {costs}; last {cost_report(run.agent)}.")
    folder = shlex.quote(str(run.run_dir))
    network = training.code_flags(request, *training.POLICY_CODE)
    env = training.code_flags(request, *training.ENVIRONMENT_CODE)
    out = shlex.quote(str(Path("export") / run.run_dir.name))
    log = origin_of(run.agent).get("log")
    commands = [f"ope --data=NEWER_LOG --policy={folder}{network}"]
    if has_env:
        commands = [
            f"evaluate {folder} --episodes=100{network}{env}",
            f"record {folder}{network}{env}",
        ]
    commands += [f"plot {folder}", f"report {folder}{network}{env}"]
    judgement, needs_verdict = run.judgement, log is not None and log["setting"] == "data"
    is_better = judgement is not None and judgement.verdict == "better"
    if needs_verdict:
        lines.append(judgement.conclusion() if judgement else _NO_JUDGEMENT)
    if is_better or not needs_verdict:
        commands.append(f"export {folder} --out={out}{network}")
    lines += ["Next:", *(f"  tfrl {command}" for command in commands)]
    return "\n".join([*lines, common.KEEP_EXPLORING] if is_better and not has_env else lines)


def main(argv: Sequence[str] | None = None) -> None:
    binary.run(train, FLAGS, __doc__, argv, training.define_own_algorithm)


if __name__ == "__main__":
    main()
