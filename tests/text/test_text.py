import pytest

from hast_jax.text.tokenizer import SPECIAL_WORDS, Tokenizer
from hast_jax.text.words import tokenize, tokenize_question


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("  No, it Isn\u2019t\r\n", ["no", ",", "it", "is", "n't"]),
        ("$", ["$"]),
        ("<pad>", ["<", "pad", ">"]),
        ("", []),
    ],
)
def test_words(text, words):
    assert tokenize(text) == words


@pytest.mark.parametrize("text", ["is it red", "Is it red?", "is it red ?? "])
def test_a_question_ends_in_one_mark(text):
    assert tokenize_question(text) == ["is", "it", "red", "?"]


def test_vocabulary_keeps_frequent_words_in_a_fixed_order():
    tokenizer = Tokenizer.from_counts({"rare": 4, "b": 5, "a": 5, "unk": 9}, min_count=5)
    assert tokenizer.words == (*SPECIAL_WORDS, "unk", "a", "b")
    assert tokenizer.ids(["b", "rare", "unk"]).tolist() == [6, 1, 4]
