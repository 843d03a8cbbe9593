"""The parts of fine-tuning that need no KerasHub: prompts, rewards, drawing a token, and plans."""

import asyncio
import json

import numpy as np
import pytest
import tensorflow as tf

from tfrl.errors import UsageError
from tfrl.runs.planning import new_plan
from tfrl.runs.request import Request
from tfrl.text.llm.prompts import hold_out, read_prompts
from tfrl.text.llm.rewards import Rewards
from tfrl.text.llm.sampling import GREEDY, Sampling, draw

ROWS = [{"prompt": "Café?", "answer": 1}, {"prompt": "two\u2028lines", "answer": None}]
CHAT = [{"role": "user", "content": "Hi"}]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_files_as_people_save_them(encoding, line_end, tmp_path):
    def read(name, lines):
        (tmp_path / name).write_bytes(line_end.join(lines).encode(encoding))
        return read_prompts(tmp_path / name)

    texts = [{"prompt": row["prompt"]} for row in ROWS]
    assert read("a.txt", ["", "Café? ", "", "two\u2028lines", ""]) == texts
    lines = [json.dumps(ROWS[0], ensure_ascii=False), "", '{"Prompt": "two\u2028lines"}']
    assert read("a.jsonl", lines) == read("b.txt", lines) == ROWS
    assert read("a.json", json.dumps(ROWS, indent=1).split("\n")) == ROWS
    assert read("one.jsonl", [json.dumps(CHAT)]) == [{"prompt": CHAT}]


def test_prompts_in_memory():
    pandas = pytest.importorskip("pandas")
    columns = {"prompt": ["a", "b"], "answer": [1, 2]}
    rows = [{"prompt": "a", "answer": 1}, {"prompt": "b", "answer": 2}]
    assert read_prompts(columns) == read_prompts(pandas.DataFrame(columns)) == rows
    assert read_prompts(np.array(["a"])) == read_prompts(iter("a")) == [{"prompt": "a"}]
    assert read_prompts([CHAT]) == read_prompts([{"messages": CHAT}]) == [{"prompt": CHAT}]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"prompt": "a"}\n{"prompt": "b', "line 2 is not JSON"),
        ('{"question": "a"}\n{"question": "b"}', 'line 1 has no "prompt", only: question'),
        ('{"prompt": "a"}\n{"prompt": 3}', "line 2: a prompt is some text"),
        ('{"prompt": "a"}\n' + json.dumps({"prompt": CHAT}), "line 2: plain .* mixed"),
        (json.dumps([*CHAT, {"role": "assistant", "content": "Yes"}]), "the assistant's"),
        ('{"prompt": "a", "completions": 1}', "Rename that column"),
        ("\n\n", "holds no prompt"),
        ("[" * 100_000, "too deep"),
    ],
    ids=range(8),
)
def test_a_bad_file_is_refused_by_its_line(text, message, tmp_path):
    (tmp_path / "a.jsonl").write_text(text)
    with pytest.raises(UsageError, match=message):
        read_prompts(tmp_path / "a.jsonl")


def test_no_held_out_prompt_is_trained_on():
    rows = [{"prompt": str(index % 50)} for index in range(100)]
    training, held = (
        {row["prompt"] for row in part} for part in hold_out(rows, share=0.2, limit=32)
    )
    assert (len(training), len(held), training & held) == (40, 10, set())
    assert {row["prompt"] for row in hold_out(rows[::-1], 0.2, 32)[1]} == held


def score(reward, weights=()):
    rows = [{"prompt": text, "answer": answer} for text, answer in [("p", 1), ("q", 0), ("r", 4)]]
    return Rewards(reward, weights)(rows, ["x", "yy", "zzz"], [[7], [8, 9], [9]])


def test_rewards_get_what_they_ask_for_and_add_up():
    async def later(completion_ids):
        return np.array([ids[-1] for ids in completion_ids])

    def everything(prompts, completions, **columns):
        assert (prompts, list(columns)) == (["p", "q", "r"], ["answer", "completion_ids"])
        return [None, True, tf.constant(2.0)]

    rewards = [lambda p, c: map(len, c), lambda a, b, answer: answer, later, everything]
    scores = score(rewards, [1, 10, 100, 1000])
    np.testing.assert_equal(scores.total, [711, 1902, 2943])
    assert list(scores.parts) == ["lambda", "lambda_2", "later", "everything"]
    np.testing.assert_equal(score(lambda p, c: [1, None, 0]).total, [1, np.nan, 0])


def test_a_reward_that_extends_a_chat_leaves_the_prompts_as_they_are():
    def by_position(chats, answers):
        for chat, answer in zip(chats, answers, strict=True):
            chat += answer
        return [len(chat) for chat in chats]

    def by_name(prompts, completions):
        return by_position(prompts, completions)

    rows = read_prompts([CHAT]) * 2
    scores = Rewards([by_position, by_name])(rows, ["x", "y"], [[7], [8]])
    assert scores.total.tolist() == [4, 4] and rows[0] == {"prompt": CHAT}


def test_async_rewards_share_a_semaphore_across_calls_and_wait_side_by_side():
    limit, meeting = asyncio.Semaphore(1), asyncio.Barrier(2)

    async def judge(text):
        async with limit:
            await asyncio.sleep(0)
            return len(text)

    async def reward(completions):
        await asyncio.wait_for(meeting.wait(), 30)
        return await asyncio.gather(*map(judge, completions))

    for _ in range(2):
        np.testing.assert_equal(score([reward, reward]).total, [2, 4, 6])


@pytest.mark.parametrize(
    ("reward", "message"),
    [
        (lambda answer: [1 / x for x in answer], "ZeroDivisionError.*\n  prompt: 'q'\n.*'yy'"),
        (lambda p, c: [0, 0, np.nan], "returned nan .*\n  prompt: 'r'"),
        (lambda p, c: [0, "1", 0], "returned '1' .*\n  prompt: 'q'"),
        (lambda p, c: [0, 0], "each of 3 completions, and returned 2 values\n  prompt: 'p'"),
        (lambda p, c: 0.5, "returned 0.5"),
        (lambda completions, label: [], "'label'"),
    ],
)
def test_a_bad_reward_is_shown_with_its_prompt(reward, message):
    with pytest.raises(UsageError, match=message):
        score(reward)


@pytest.mark.parametrize(
    "sampling", [(1.0, None, 1.0), (0.5, 7, 1.0), (2, None, 0.6), (1, 20, 0.8)]
)
def test_evenly_spread_noise_gives_the_tempered_and_cut_distribution(sampling):
    temperature, top_k, top_p = sampling
    logits = np.random.default_rng(0).normal(-90, 3, 700).astype(np.float32)
    whole = np.exp((logits - logits.max()) / temperature, dtype=float)
    order = np.argsort(-logits)[:top_k]
    shares = whole[order] / whole[order].sum()
    order = order[np.cumsum(shares) - shares < top_p]
    expected = np.bincount(order, whole[order] / whole[order].sum(), 700)

    noise = np.append((np.arange(2000) + 0.5) / 2000, [0, 1 - 2**-24, GREEDY]).astype(np.float32)
    tokens, log_probs, _ = draw(np.tile(logits, (len(noise), 1)), noise, Sampling(*sampling))
    tokens = tokens.numpy()
    assert set(tokens) <= set(order) and tokens[-1] == logits.argmax()
    np.testing.assert_allclose(
        np.bincount(tokens[:2000], minlength=700) / 2000, expected, atol=6e-4
    )
    np.testing.assert_allclose(log_probs, np.log(whole / whole.sum())[tokens], atol=1e-4)


def plan(**changes):
    arguments = {"algo": "grpo", "model": "hf://a/b", "data": ["a"], "reward": "m:f"} | changes
    return new_plan(Request.of(**arguments), is_stored=False)


def test_a_model_decides_which_reinforce_is_meant():
    assert plan(algo="reinforce").settings.model == "hf://a/b"
    assert plan(algo="reinforce", model=None, data="a.tsv").settings.hidden == 128
    assert plan(lora_rank=8).settings.learning_rate > 10 * plan().settings.learning_rate


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model": None}, "needs a pretrained model"),
        ({"reward": "bleu"}, "module:function"),
        ({"samples": 1}, "2 or more"),
        ({"reward_weights": [1, 2]}, "2 reward_weights for 1"),
        ({"hidden": 8}, "no setting 'hidden'"),
        ({"algo": "reinforce", "model": None}, "give a model too"),
    ],
)
def test_a_wrong_request_is_refused_before_the_model_loads(changes, message):
    with pytest.raises(UsageError, match=message):
        plan(**changes)
