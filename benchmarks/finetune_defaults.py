"""Checks that the default settings teach distilgpt2 a simple reward: to avoid the word "the".

python benchmarks/finetune_defaults.py [--seed=1] [--updates=40] [--max_new_tokens=20]

It needs the `llm` extra. It prints the count in a completion of held-out prompts, before and after.
"""

import argparse
import time
from typing import Any

import tfrl

OPENINGS = ["The {} was", "I thought the {}", "After the {}, we", "This {} is"]
SUBJECTS = ["film", "book", "hotel", "meal", "concert", "album", "game", "phone"]
HELD_OUT_SUBJECTS = ["play", "trip", "garden"]


def prompts(subjects: list[str]) -> list[str]:
    return [opening.format(subject) for subject in subjects for opening in OPENINGS]


def avoids_the(completions: list[str]) -> list[int]:
    return [-text.lower().split().count("the") for text in completions]


class Report(tfrl.Callback):
    def on_evaluation(self, trainer: Any, result: Any) -> None:
        print(
            f"update {trainer.agent.updates}: count {-result.mean:.3f}, "
            f"{result.lengths.mean():.1f} tokens, KL {result.info['kl'].mean():.1f}, "
            f"distinct bigrams {result.details['distinct_bigrams']:.2f}, "
            f"{time.process_time() / 60:.1f} CPU minutes; {result.samples[0]}",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--updates", type=int, default=40)
    parser.add_argument("--max_new_tokens", type=int, default=20)
    tfrl.sequence.finetune(
        "hf://distilbert/distilgpt2",
        prompts(SUBJECTS),
        avoids_the,
        validation_data=prompts(HELD_OUT_SUBJECTS),
        lora_rank=8,
        callbacks=[Report()],
        **vars(parser.parse_args()),
    )


if __name__ == "__main__":
    main()
