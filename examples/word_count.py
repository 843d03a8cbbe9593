"""Tunes SmolLM2-135M-Instruct with GRPO to answer in the number of words that it is asked for.

A program checks each answer, so no second model is needed. It needs pip install ".[llm]", and
downloads the model from the Hugging Face Hub.

Usage: python examples/word_count.py [--updates=25] [--seed=0] [--run_dir=runs/words [--resume]]
"""

import argparse
import time

import tfrl

TOPICS = """rain cats coffee winter music oceans trains bread clouds forests books cities sleep
fire gardens chess mountains rivers summer horses""".split()  # noqa: SIM905
HELD_OUT_TOPICS = ["snow", "dogs", "tea", "deserts", "stars", "bicycles", "autumn", "islands"]
# Every chat would otherwise begin with the model's stock system message, which is twice as long.
SYSTEM = {"role": "system", "content": "Be helpful."}


def rows(topics):
    requests = (f"Describe {topic} in three to eight words." for topic in topics)
    chats = ([SYSTEM, {"role": "user", "content": request}] for request in requests)
    return [{"prompt": chat, "fewest": 3, "most": 8} for chat in chats]


def distance(completions, fewest, most):
    """The words too many or too few. As a penalty, it leads the way while fits are rare."""
    counts = (len(answer[0]["content"].split()) for answer in completions)
    return [max(low - n, n - high, 0) for n, low, high in zip(counts, fewest, most, strict=True)]


def fits(completions, fewest, most):
    return [float(words == 0) for words in distance(completions, fewest, most)]


class Report(tfrl.Callback):
    def on_evaluation(self, trainer, result):
        print(
            f"update {trainer.agent.updates}: {result.info['reward_fits'].mean():.0%} of "
            f"{len(result.returns)} held-out answers fit, "
            f"KL {result.info['kl'].mean():.1f}, {time.process_time() / 60:.1f} CPU minutes"
        )
        for sample in result.samples[::8]:
            print(f"  {sample['prompt'][-1]['content']} {sample['completion']!r}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--updates", type=int, default=25)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--run_dir")
    parser.add_argument("--resume", action="store_true")
    options = parser.parse_args()
    tfrl.sequence.finetune(
        "hf://HuggingFaceTB/SmolLM2-135M-Instruct",
        rows(TOPICS),
        [fits, distance],
        reward_weights=[1, -0.1],
        validation_data=rows(HELD_OUT_TOPICS),
        lora_rank=8,
        kl_weight=0,
        batch_size=2,
        max_new_tokens=24,
        temperature=0.8,
        eval_every=options.updates,
        checkpoint_every=5,
        callbacks=[Report()],
        **vars(options),
    )


if __name__ == "__main__":
    main()
