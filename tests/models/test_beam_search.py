import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from hast_jax.models.heads.beam_search import beam_search
from hast_jax.text.tokenizer import Tokenizer
from tests.reference import END, START
from tests.reference.model import Literal

WORDS = 4, 5, 6
# A language model of two searches, whose state is the search and the word before last.
TABLE = np.log(np.random.default_rng(0).dirichlet(np.ones(7), (2, 7, 7))).astype(np.float32)


def step(state, words):
    search, before = state
    return (search, words), jnp.array(TABLE)[search, before, words]


def log_probability(search, words):
    padded = [0, START, *words]
    return sum(TABLE[search, *padded[n : n + 3]] for n in range(len(words)))


def found(beams, *index):
    pairs = zip(beams.words[index].tolist(), beams.log_probabilities[index].tolist(), strict=True)
    return [(tuple(filter(None, words)), score) for words, score in pairs if any(words)]


def assert_same(actual, expected):
    assert [words for words, _ in actual] == [words for words, _ in expected]
    assert dict(actual) == pytest.approx(dict(expected), abs=1e-4)


def by_score(search, sequences):
    scored = [(words, log_probability(search, words)) for words in sequences]
    return sorted(scored, key=lambda pair: -pair[1])


def without_end(scored):
    return [(tuple(word for word in words if word != END), score) for words, score in scored]


def search_both(width, steps):
    return beam_search(step, (jnp.arange(2), jnp.zeros(2, int)), Tokenizer(()), width, steps)


def test_a_wide_beam_equals_exhaustive_search():
    beams = search_both(width=45, steps=3)
    complete = [(*words, END) for n in (1, 2) for words in itertools.product(WORDS, repeat=n)]
    for search in range(2):
        expected = by_score(search, complete) + by_score(search, itertools.product(WORDS, repeat=3))
        assert_same(found(beams, search), without_end(expected))


@pytest.mark.parametrize(("width", "steps"), [(1, 6), (3, 3), (4, 12)])
def test_a_narrow_beam_follows_the_papers_lists(width, steps):
    beams = search_both(width, steps)
    for search in range(2):
        partial, complete = [()], []
        for _ in range(steps):
            longer = [(*words, w) for words in partial for w in (*WORDS, END) if words or w != END]
            kept = [words for words, _ in by_score(search, longer)[:width]]
            complete += [words for words in kept if words[-1] == END]
            partial = [words for words in kept if words[-1] != END]
        expected = (by_score(search, complete) + by_score(search, partial))[:width]
        assert_same(found(beams, search), without_end(expected))


def test_generated_answers_carry_the_models_own_scores(sample):
    model, dialog = sample.model("synergistic_generative"), sample.dialogs[0]
    params = sample.params(model)
    params["generator"]["word_biases"][END] += 2
    generate = jax.jit(
        lambda dialogs: model.apply({"params": params}, dialogs, 5, 3, True, method="generate")
    )
    beams, second = generate(sample.batch(model, [3, 0]).dialogs)
    literal = Literal(model, params)
    for t, (turn, encoded) in enumerate(zip(dialog.rounds, literal.encode(dialog), strict=True)):
        answers = [words for words, _ in found(beams, 1, t)]
        assert len(set(answers)) == 5
        expected = [literal.log_probability(encoded, words, len(words) < 3) for words in answers]
        np.testing.assert_allclose(beams.log_probabilities[1, t], expected, atol=1e-4)
        expected = [literal.second_score(encoded, turn.question, words) for words in answers]
        np.testing.assert_allclose(second[1, t], expected, atol=1e-4)
