import itertools

import numpy as np
import pytest

from tfrl import UsageError
from tfrl.configs.sequence import TextConfig
from tfrl.sequence import Pairs, Vocabulary
from tfrl.text.corpus import Vocabularies, encode, hold_out, read_rows
from tfrl.text.tsv import read_tsv

PLAIN = 'café\tK AE F\nsay "hi"\tS EY\n'


def read(tmp_path, content, **options):
    path = tmp_path / "pairs.tsv"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return read_tsv(path, **options)


@pytest.mark.parametrize(
    "content",
    [
        PLAIN,
        PLAIN.rstrip(),
        PLAIN.replace("\n", "\r\n"),
        PLAIN.replace("\n", "\r"),
        PLAIN.replace("\n", "\t\t\n"),
        PLAIN.encode("utf-8-sig"),
        PLAIN.encode("utf-16"),
        PLAIN.encode("cp1252"),
        "Source\tTarget\n" + PLAIN,
        'target\tsource\nK AE F\tcafé\nS EY\tsay "hi"\n',
        'café\tK AE F\n"say ""hi"""\tS EY\n',
    ],
)
def test_files_saved_in_different_ways_read_the_same(tmp_path, content):
    assert read(tmp_path, content)[:2] == (["café", 'say "hi"'], ["K AE F", "S EY"])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a\tb\nc,d\n", "line 2.*no tab"),
        ("a\tb\tc\n", "line 1.*3 columns"),
        ("\n\n", "no line with both"),
    ],
)
def test_an_unreadable_file_names_its_line(tmp_path, content, message):
    with pytest.raises(UsageError, match=message):
        read(tmp_path, content)


def test_a_named_encoding_is_used(tmp_path):
    assert read(tmp_path, PLAIN.encode("cp1252"), encoding="cp1252").sources[0] == "café"


def test_what_is_left_out_or_unknown_is_counted(tmp_path):
    path = tmp_path / "pairs.tsv"
    path.write_text("a b\tx\n\n \t\na\t\na a a a\tx\nc a\ty z\n")
    vocabularies = Vocabularies(Vocabulary(("a", "b")), Vocabulary(("x",)))
    rows = read_rows(path, TextConfig(max_length=3))
    for scoring, target in ((False, [3, 3]), (True, [5, 6])):
        corpus = encode(rows, vocabularies, "pairs", scoring=scoring)
        assert corpus.pairs.targets.lists() == [[4], target]
        assert corpus.counts == {
            "pairs": 2,
            "empty_lines": 2,
            "rows_with_an_empty_side": 1,
            "overlong_rows": 1,
            "unknown_source_tokens": 1,
            "unknown_target_tokens": 2,
        }


def test_no_source_is_on_both_sides_of_the_split(tmp_path):
    rows = read(tmp_path, "".join(f"word{n % 200}\t{n}\n" for n in range(600)))
    train, held = hold_out(rows, 0.2)
    assert not set(train.sources) & set(held.sources)
    assert len(held.sources) == 600 - len(train.sources) == pytest.approx(120, abs=40)


def test_text_that_spells_a_special_token_is_ordinary_text():
    vocabulary = Vocabulary.from_texts(["</s> b b"])
    assert vocabulary.encode("b\xa0</s> <pad>") == [4, 5, 3]
    assert vocabulary.decode([4, 5]) == "b </s>"


def test_each_epoch_holds_every_pair_once_and_batches_can_be_skipped():
    pairs = Pairs([[n] * (n % 5 + 1) for n in range(1, 24)], [[n] for n in range(1, 24)])
    batches = list(itertools.islice(pairs.batches(5, seed=3), 10))
    for epoch in (batches[:5], batches[5:]):
        assert sorted(np.concatenate([y[:, 0] for _, y in epoch])) == list(range(1, 24))
    assert all((x[:, 0] == y[:, 0]).all() and x[:, -1].any() for x, y in batches)
    assert np.array_equal(next(pairs.batches(5, seed=3, skip=7))[0], batches[7][0])


def test_a_path_may_start_at_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    assert read(tmp_path, PLAIN) == read_tsv("~/pairs.tsv")
