"""Tunes distilgpt2 with GRPO to continue neutral openings in a positive way.

The reward is the probability of "positive" from a DistilBERT that was trained on SST-2. It needs
pip install ".[llm]", and downloads both models from the Hugging Face Hub.

Usage: python examples/sentiment.py [--updates=60] [--seed=0] [--run_dir=runs/sentiment [--resume]]
"""

import argparse
import itertools
import time

import keras_hub
import tensorflow as tf
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file

import tfrl

JUDGE = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
SUBJECTS = """film book hotel meal concert album game phone lecture flight museum show restaurant
camera course weekend ending service story meeting""".split()  # noqa: SIM905
HELD_OUT_SUBJECTS = ["play", "novel", "laptop", "trip", "interview", "soup", "match", "garden"]
OPENINGS = ["The {} was", "I thought the {}", "After the {}, we", "This {} is"]


def openings(subjects):
    return [opening.format(subject) for subject, opening in itertools.product(subjects, OPENINGS)]


def load_judge():
    """A function from texts to their probability of being positive."""
    tokenizer = keras_hub.tokenizers.Tokenizer.from_preset(f"hf://{JUDGE}")
    prepare = keras_hub.models.DistilBertTextClassifierPreprocessor(tokenizer, sequence_length=32)
    encoder = keras_hub.models.Backbone.from_preset(f"hf://{JUDGE}")
    # KerasHub would leave the classifier's head random, so it is read from the file.
    stored = load_file(hf_hub_download(JUDGE, "model.safetensors"))
    head = {name: weight.T for name, weight in stored.items() if "classifier" in name}

    @tf.function(reduce_retracing=True)
    def judge(inputs):
        first = encoder(inputs)[:, 0]
        hidden = tf.nn.relu(first @ head["pre_classifier.weight"] + head["pre_classifier.bias"])
        return tf.nn.softmax(hidden @ head["classifier.weight"] + head["classifier.bias"])[:, 1]

    good, bad = judge(prepare(["A wonderful, moving film.", "A dull and tedious mess."]))
    assert good > 0.99 and bad < 0.01, "The judge was not loaded correctly."
    return lambda texts: judge(prepare(texts)).numpy()


class Report(tfrl.Callback):
    def on_evaluation(self, trainer, result):
        print(
            f"update {trainer.agent.updates}: held-out reward {result.mean:.3f}, "
            f"KL {result.info['kl'].mean():.1f}, "
            f"distinct bigrams {result.details['distinct_bigrams']:.2f}, "
            f"{time.process_time() / 60:.1f} CPU minutes"
        )
        for sample in result.samples[:: len(result.samples) // 5][:5]:
            print(f"  {sample['reward']:.2f} {sample['prompt'] + sample['completion']!r}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--updates", type=int, default=60)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--run_dir")
    parser.add_argument("--resume", action="store_true")
    options = parser.parse_args()
    judge = load_judge()

    def positive(prompts, completions):
        return judge([prompt + text for prompt, text in zip(prompts, completions, strict=True)])

    tfrl.sequence.finetune(
        "hf://distilbert/distilgpt2",
        openings(SUBJECTS),
        positive,
        validation_data=openings(HELD_OUT_SUBJECTS),
        lora_rank=8,
        kl_weight=0.1,
        max_new_tokens=20,
        eval_every=options.updates,
        checkpoint_every=10,
        callbacks=[Report()],
        **vars(options),
    )


if __name__ == "__main__":
    main()
