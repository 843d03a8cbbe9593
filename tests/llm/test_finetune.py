"""Whole runs: learning, the run's files, resuming, presets, exports and the command."""

import csv
import json
import subprocess
import sys

import keras
import numpy as np
import pytest

import tfrl
from tests.llm import tiny
from tfrl.cli import sequence as command
from tfrl.errors import UsageError
from tfrl.runs.archive import read_archive
from tfrl.sequence import finetune

SMALL = {"max_new_tokens": 6, "progress": False}
SHORT = ["a", "bad", "cafe", "he", "fed", "egg?", "a bag", "dad.", "bee", "face"]
WITHOUT_TFRL = """
import json, sys
sys.modules["tfrl"] = None
import keras_hub, tensorflow as tf
preset, export, texts, prompts = json.loads(sys.argv[1])
model = keras_hub.models.CausalLM.from_preset(preset)
model.compile(sampler="greedy")
lengths = [len(model.preprocessor.tokenizer(text)) + 1 for text in texts]
own = [model.generate(t, max_length=n + 6, strip_prompt=True) for t, n in zip(texts, lengths)]
served = tf.saved_model.load(export).signatures["serving_default"](prompt=tf.constant(prompts))
print(json.dumps([own, [text.decode() for text in served["completion"].numpy()]]))
"""


def table(path):
    with open(path) as file:
        return list(csv.DictReader(file))


def elsewhere(*arguments):
    arguments = [sys.executable, "-c", WITHOUT_TFRL, json.dumps(arguments, default=str)]
    return json.loads(subprocess.check_output(arguments).splitlines()[-1])


def stops_at_once(completions, **others):
    return [float(not text) for text in completions]


def test_grpo_tunes_the_given_model_and_keeps_only_its_adapters(tmp_path):
    model, rewards = tiny.gpt2(), [tiny.share_of_c, stops_at_once]
    options = {"lora_rank": 4, "learning_rate": 0.03, "reward_weights": [2, -1], "held_out": 0.2}
    run = finetune(
        model, SHORT, rewards, updates=30, eval_every=15, run_dir=tmp_path, **options, **SMALL
    )
    first, _, last = table(tmp_path / "evaluations.csv")
    assert run.model is model and run.trainer.collector.counts == {"training": 8, "validation": 2}
    assert float(last["mean_return"]) > float(first["mean_return"]) + 0.5
    assert abs(float(first["mean_kl"])) < 1e-4 and float(last["mean_kl"]) > 1
    parts = 2 * float(last["mean_reward_share_of_c"]) - float(last["mean_reward_stops_at_once"])
    assert float(last["mean_return"]) == pytest.approx(parts)

    files = sorted((tmp_path / "samples").iterdir())
    assert [file.name for file in files] == ["000000.jsonl", "000015.jsonl", "000030.jsonl"]
    samples = [json.loads(line) for line in files[-1].read_text().splitlines()]
    assert len(samples) == 16
    for sample in samples:
        text = sample["completion"]
        assert sample["reward"] == pytest.approx(text.count("c") / 3 - (not text))
    assert {"kl", "entropy", "reward"} < set(table(tmp_path / "metrics.csv")[0])
    tfrl.plot(tmp_path, tmp_path / "own.png", metrics=["return", "kl", "length", "entropy"])

    state = read_archive(max((tmp_path / "checkpoints").glob("*.npz")))["agent"]
    names = [*state["policy"], *state["parts"]["start_weights"]]
    assert len(names) == 9 and sum("lora_kernel" in name for name in names) == 8

    texts = run.generate(tiny.PROMPTS)
    assert run.generate(tiny.PROMPTS[1]) == texts[1] and "cc" in texts[1]
    saved = run.save_preset(tmp_path / "preset"), run.export(tmp_path / "export")
    assert elsewhere(*saved, tiny.PROMPTS, tiny.PROMPTS) == [texts, texts]
    with pytest.raises(UsageError, match="not empty"):
        run.save_preset(tmp_path / "preset")

    with pytest.raises(UsageError, match="model in memory"):
        tfrl.sequence.load(tmp_path)
    with pytest.raises(UsageError, match="original model"):
        tfrl.sequence.load(tmp_path, model=tiny.gpt2(seed=1))
    loaded, _ = tfrl.sequence.load(tmp_path, which="last", model=tiny.gpt2())
    np.testing.assert_equal(loaded.causal_lm.get_weights(), model.get_weights())


def test_the_end_token_gets_a_gradient_and_frozen_layers_stay():
    model = tiny.llama()
    model.backbone.transformer_layers[0].trainable = False
    frozen = model.backbone.transformer_layers[0].get_weights()
    schedule = keras.optimizers.schedules.PolynomialDecay(0.02, 20, 0.0)
    options = {"algo": "reinforce", "optimizer": keras.optimizers.AdamW(schedule), "kl_weight": 0}
    run = finetune(model, SHORT, stops_at_once, updates=20, eval_every=0, **options, **SMALL)
    assert np.mean(run.episodes.returns[:32]) < 0.3 and np.mean(run.episodes.returns[-32:]) > 0.9
    np.testing.assert_equal(model.backbone.transformer_layers[0].get_weights(), frozen)
    assert isinstance(run.agent.optimizer.keras, keras.optimizers.AdamW)


def test_a_run_whose_reward_fails_is_saved_and_resumes_exactly(tmp_path):
    budget = [100]

    def reward(prompts, completions):
        budget[0] -= 1
        return tiny.share_of_c(prompts, completions) if budget[0] >= 0 else [np.nan] * 32

    options = {"algo": "actor_critic", "critic_warmup": 1, "learning_rate": 0.01, "updates": 5}
    options |= {"validation_data": ["bed"], **SMALL}
    whole = finetune(tiny.gpt2(), SHORT, reward, **options)
    budget[0], model = 4, tiny.gpt2()
    with pytest.raises(UsageError, match="returned nan .*\n  prompt: '"):
        finetune(model, SHORT, reward, run_dir=tmp_path, **options)
    assert read_archive(tmp_path / "last.npz")["step"] == 3 * 32

    budget[0], again = 100, {"run_dir": tmp_path, "resume": True, "validation_data": ["bed"]}
    with pytest.raises(UsageError, match="your own model"):
        finetune(None, SHORT, reward, **again)
    with pytest.raises(UsageError, match="has changed"):
        finetune(model, SHORT[1:], reward, **again)
    # The model has been trained in place, and the reference must still be the original.
    resumed = finetune(model, SHORT, reward, **again)
    np.testing.assert_equal(resumed.agent.state_dict(), whole.agent.state_dict())
    np.testing.assert_equal(resumed.episodes.returns, whole.episodes.returns)


def test_completions_without_a_score_are_left_out(tmp_path):
    def reward(prompts, completions, **others):
        return [None if len(ids) < 6 else 1.0 for ids in others["completion_ids"]]

    options = {"updates": 2, "lora_rank": 2, "run_dir": tmp_path, **SMALL}
    run = finetune(tiny.gpt2(), SHORT, reward, **options)
    assert 0 < len(run.episodes) < 64 and set(run.episodes.returns) == {1}
    assert {float(row["mean_return"]) for row in table(tmp_path / "evaluations.csv")} == {1}


def repeats_letter(prompts, completions, letter):
    assert all(prompt[0]["role"] == "user" for prompt in prompts)
    return [answer[0]["content"].count(x) for answer, x in zip(completions, letter, strict=True)]


def test_the_command_tunes_a_chat_model_from_a_folder(tmp_path, monkeypatch, capsys):
    def tfrl_sequence(*arguments):
        with pytest.raises(SystemExit) as end:
            command.main([*arguments, "--json"])
        assert not end.value.code
        return json.loads(capsys.readouterr().out)

    from tfrl.text.llm.presets import save_preset

    monkeypatch.chdir(tmp_path)
    save_preset(tiny.llama(), tiny.TEMPLATE, "base", {})
    rows = [{"prompt": [{"role": "user", "content": text}], "letter": "e"} for text in SHORT]
    (tmp_path / "chat.jsonl").write_text("\n".join(map(json.dumps, rows)))
    reward, data = f"--reward={__name__}:repeats_letter", "--data=chat.jsonl"
    settings = ["--lora_rank=2", "--max_new_tokens=6", "--learning_rate=0.03", "--top_p=0.95"]
    settings += ["--algo=grpo", "--model=base", "--run_dir=run", "--updates=15"]
    assert tfrl_sequence("train", *settings, data, reward)["updates"] == 15
    before = float(table("run/evaluations.csv")[0]["mean_return"])

    (tmp_path / "base").rename("moved")
    scores = tfrl_sequence("evaluate", "run", data, reward, "--model=moved")
    assert scores["mean_return"] > before + 1 and scores["prompts"] == 10
    tfrl_sequence("export", "run", "--out=preset", "--format=preset", "--model=moved")
    path = tfrl_sequence("export", "run", "--out=export", "--model=moved")["path"]
    model, _ = tfrl.sequence.load("run", model="moved")
    assert model.render("bad") == "<|im_start|>e\nbad<|im_end|><|im_start|>a\n"
    texts = model.generate(SHORT[:2])
    # KerasHub adds the start token itself.
    rendered = [model.render(text).removeprefix("<|im_start|>") for text in SHORT[:2]]
    assert elsewhere("preset", path, rendered, SHORT[:2]) == [texts, texts]


def without_preprocessor():
    model = tiny.gpt2()
    model.preprocessor = None
    return model


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"model": keras.Sequential}, "must be a keras_hub.models.CausalLM"),
        ({"model": without_preprocessor}, "no preprocessor"),
        ({"model": lambda: "no_such_preset"}, "Cannot load no_such_preset"),
        ({"model": lambda: tiny.gpt2(dtype="mixed_float16")}, "float16"),
        ({"model": lambda: tiny.gpt2(dtype="bfloat16")}, "not float32"),
        ({"prompts": ["a", "c" * 34]}, "'ccc.* has 35 tokens.* leaves 34"),
        ({"chat": True}, "need a chat template"),
        ({"chat": True, "chat_template": "{{ raise_exception(messages|length) }}"}, "fails on"),
        ({"lora_rank": 2, "lora_layers": ["q_proj"]}, "this model's layers: .*query"),
        ({"stop_tokens": ["cafe"]}, "one token"),
    ],
)
def test_refusals_come_before_anything_is_written(arguments, message, tmp_path):
    arguments = {"model": tiny.gpt2, "prompts": SHORT, "reward": tiny.share_of_c} | arguments
    with pytest.raises(UsageError, match=message):
        finetune(arguments.pop("model")(), run_dir=tmp_path / "run", **arguments, **SMALL)
    assert not (tmp_path / "run").exists()
