"""Scores a run's policy, an export or a function on whole episodes.

Usage: tfrl evaluate RUN [--episodes=20] [--seed=1] [--which=best|last] [--env=ID] [--json]
       [--policy=NAME] [--opponent=random]
       tfrl evaluate EXPORT|module:function|random --env=ID [--cost_limits=heat=5]
"""

import math
from collections.abc import Sequence
from typing import Any

from absl import flags

from tfrl.cli import binary, common
from tfrl.configs.run import MAX_EPISODE_STEPS

FLAGS = flags.FlagValues()
common.define_policy(FLAGS)
common.define_team(FLAGS)
common.define_environment(FLAGS)
common.define_episodes(FLAGS, episodes=10, max_steps=MAX_EPISODE_STEPS)
flags.DEFINE_string("log", None, "A new .parquet, .jsonl or .csv for each step.", flag_values=FLAGS)
common.define_cost_limits(FLAGS)
flags.DEFINE_boolean("json", False, "Print one JSON object.", flag_values=FLAGS)


def evaluate(arguments: list[str]) -> None:
    run_dir = binary.one_argument(arguments, "a run directory, an export or module:function")
    with binary.json_output(FLAGS.json) as output:
        env, options = common.environment(FLAGS, run_dir)
        is_run = common.is_run(run_dir)
        agent = common.load_players(FLAGS, run_dir) if is_run else common.load_other(run_dir)
        from tfrl.api import policies

        options |= common.episode_options(FLAGS) | {"opponent": common.opponent(FLAGS, agent)}
        options |= {name: FLAGS[name].value for name in ("log", "cost_limits")}
        result: Any = policies.evaluate(agent, env, **options)
        output.update(
            mean_return=result.mean,
            std_return=result.std,
            returns=result.returns.tolist(),
            lengths=result.lengths.tolist(),
        )
        finite = {name: mean for name, mean in result.means().items() if math.isfinite(mean)}
        measures = {k: v for k, v in finite.items() if k not in ("mean_return", "mean_length")}
        output.update(measures)
        if has_outcomes := options["opponent"] is not None:
            output.update(wins=result.wins, draws=result.draws, losses=result.losses)
    if not FLAGS.json:
        who = f"the {FLAGS.which} policy" if is_run else run_dir
        print(
            f"Mean return {result.mean:.2f} (deviation {result.std:.2f}) over "
            f"{FLAGS.episodes} episodes of {env}, with {who}."
        )
        if has_outcomes:
            counts = f"{result.wins} wins, {result.draws} draws and {result.losses} losses"
            print(f"Against {options['opponent']}: {counts}.")
        if result.cost_limits:
            verdict = "Within" if result.within_limits else "Not within"
            print(f"{verdict} the limits: {result.cost_report}.")
        for name, mean in measures.items():
            if name not in result.cost_report.columns():
                print(f"  {name} {mean:.6g}")


def main(argv: Sequence[str] | None = None) -> None:
    binary.run(evaluate, FLAGS, __doc__, argv)


if __name__ == "__main__":
    main()
