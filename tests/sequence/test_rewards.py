import functools
import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tfrl import UsageError
from tfrl.sequence import EditDistance, Vocabulary, bleu, per_token, rouge
from tfrl.text.rewards import as_reward, checked_increments
from tfrl.text.tokens import Padded, pad_rows

STOP, LETTERS = 2, (3, 4, 5)
WORDS = st.lists(st.sampled_from(LETTERS), max_size=4).map(tuple)
PAIRS = st.lists(st.tuples(WORDS, WORDS), min_size=1, max_size=4)


@functools.cache
def levenshtein(a, b):
    if not a or not b:
        return len(a) + len(b)
    swap = levenshtein(a[1:], b[1:]) + (a[0] != b[0])
    return min(swap, levenshtein(a[1:], b) + 1, levenshtein(a, b[1:]) + 1)


@functools.cache
def best_completion(prefix, reference):
    endings = (itertools.product(LETTERS, repeat=n) for n in range(len(reference) + 1))
    return min(levenshtein(prefix + ending, reference) for ending in itertools.chain(*endings))


def padded(pairs, spare_columns):
    """Pads with a real letter, which shows up any use of the padding."""
    outputs, references = (pad_rows(side, LETTERS[0]) for side in zip(*pairs, strict=True))
    return Padded(np.pad(outputs.tokens, [(0, 0), (0, spare_columns)]), outputs.lengths), references


@given(PAIRS, st.integers(0, 1))
def test_edit_increments_sum_to_minus_the_distance_even_at_the_length_limit(pairs, spare_columns):
    batch, expected = padded(pairs, spare_columns), [levenshtein(*pair) for pair in pairs]
    assert EditDistance().distances(*batch).tolist() == expected
    assert (-EditDistance().increments(*batch).sum(1)).tolist() == expected


def test_edit_distance_charges_the_wrong_token_and_the_early_stop():
    batch = padded([((3, 5, 3), (3, 4, 3)), ((3,), (3, 4, 5))], 1)
    assert EditDistance().increments(*batch).tolist() == [[0, -1, 0, 0], [0, -2, 0, 0]]


@given(PAIRS)
def test_true_q_equals_a_search_over_all_completions(pairs):
    q = EditDistance().true_q(*padded(pairs, 1), 6, STOP)
    for row, (output, reference) in enumerate(pairs):
        for time in range(len(output) + 1):
            prefix = output[:time]
            so_far = best_completion(prefix, reference)
            assert q[row, time, STOP] == so_far - levenshtein(prefix, reference)
            for token in LETTERS:
                assert q[row, time, token] == so_far - best_completion((*prefix, token), reference)


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda output, _: 10 + len(output), [[10, 0, 0], [0, 11, 0], [0, 0, 13]]),
        (lambda output, _: output, [[0, 0, 0], [4, 0, 0], [3, 4, 5]]),
        (lambda output, _: [*output, 10], [[10, 0, 0], [4, 10, 0], [3, 4, 15]]),
        (per_token(lambda output, _: 10 + sum(output)), [[10, 0, 0], [14, 0, 0], [13, 4, 5]]),
    ],
)
def test_a_function_pays_at_the_end_or_token_by_token(function, expected):
    batch = padded([((), ()), ((4,), ()), ((3, 4, 5), ())], 0)
    assert checked_increments(as_reward(function), *batch).tolist() == expected


@pytest.mark.parametrize(
    ("reward", "message"),
    [
        (lambda output, _: None, "returned None"),
        (lambda output, _: [1, 2, 3], "For 1 tokens"),
        (lambda output, _: float("nan"), r"not finite for the output \[4\]"),
        (EditDistance, r"such as EditDistance\(\)"),
        ("bleu", "must be a function"),
    ],
)
def test_a_bad_reward_is_named(reward, message):
    with pytest.raises(UsageError, match=message):
        checked_increments(as_reward(reward), *padded([((4,), (4,))], 1))


def test_rouge_and_bleu_equal_hand_calculations_in_any_script():
    pytest.importorskip("rouge_score")
    pytest.importorskip("sacrebleu")
    words = Vocabulary.from_texts(["кот сидит на старом ковре"])
    output, reference = (
        words.encode("кот сидит на ковре"),
        words.encode("кот сидит на старом ковре"),
    )
    assert rouge(words.spaced)(output, reference) == pytest.approx(2 * 4 / (4 + 5))
    assert rouge(words.spaced, kind="rouge2")(output, reference) == pytest.approx(2 * 2 / (3 + 4))
    # Precisions 4/4, 2/3, 1/2 and a smoothed 0/1, with the brevity penalty.
    expected = np.exp(1 - 5 / 4) * (1 * 2 / 3 * 1 / 2 * 1 / 2) ** 0.25
    assert bleu(words.spaced)(output, reference) == pytest.approx(expected)
    assert bleu(words.spaced)([], reference) == rouge(words.spaced)([], reference) == 0
