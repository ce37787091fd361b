"""Candidate answers for dialogs that have none, by VisDial's recipe (Das et al., 2017)."""

import re
from collections.abc import Iterator, Sequence

import numpy as np

from hast_jax.core.console import progress
from hast_jax.errors import UserError
from hast_jax.text.words import TokenizedPool, normalized

OPTIONS, PLAUSIBLE, POPULAR = 100, 50, 30
# Similar questions are sought among this many rounds, which keeps the search linear.
SEARCHED_ROUNDS = 10_000
QUESTIONS_AT_ONCE = 1000
# Chinese and Japanese have no blanks, so each of their characters counts as a word.
_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"
_TERM = re.compile(rf"[{_UNSPACED}]|[^\W{_UNSPACED}]+")


def candidate_lists(
    question_texts: Sequence[str],
    answer_texts: Sequence[str],
    questions: np.ndarray,
    answers: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Returns each round's shuffled options [rounds, N], and its true answer's place among them.

    They are the true answer, those to the most similar questions, the most popular ones, and
    then random ones, with no text twice. `questions` and `answers` [rounds] index the texts.
    The lists depend on the order of the rounds, and not on the order of the texts.
    """
    asked, questions = _by_first_use(questions)
    given, answers = _by_first_use(answers)
    question_texts = [question_texts[index] for index in asked]
    answer_texts = [answer_texts[index] for index in given]
    rng, spelling = np.random.default_rng(0), _first_alike(answer_texts)
    said = spelling[answers]
    distinct, first_use, uses = np.unique(said, return_index=True, return_counts=True)
    if len(distinct) < 2:
        raise UserError("every round has the same answer, which leaves no candidates to rank.")
    order = np.lexsort((first_use, -uses))
    distinct, size = distinct[order], min(OPTIONS, len(distinct))
    searched = rng.permutation(len(questions))[:SEARCHED_ROUNDS]
    similar = np.concatenate(list(_most_similar(question_texts, questions[searched])))

    options, targets = np.empty((len(said), size), np.int32), rng.integers(size, size=len(said))
    for index in progress(range(len(said)), "building candidate lists"):
        neighbours = searched[similar[questions[index]]]
        plausible = said[neighbours[neighbours != index][:PLAUSIBLE]]
        random = distinct[rng.choice(len(distinct), size, replace=False)]
        wanted = np.concatenate([said[index, None], plausible, distinct[:POPULAR], random])
        wrong = rng.permutation(list(dict.fromkeys(wanted.tolist()))[1:size])
        options[index] = np.insert(wrong, targets[index], answers[index])
    return given[options], targets.astype(np.int32)


def _by_first_use(indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the distinct indices in order of first use, and the place of each use among them."""
    distinct, first_use, place = np.unique(indices, return_index=True, return_inverse=True)
    order = first_use.argsort()
    return distinct[order].astype(np.int32), order.argsort()[place]


def _first_alike(texts: Sequence[str]) -> np.ndarray:
    """Finds for each text the first that differs from it only in case, blanks or a full stop."""
    first: dict[str, int] = {}
    return np.array([first.setdefault(normalized(t).rstrip(". "), i) for i, t in enumerate(texts)])


def _most_similar(texts: Sequence[str], searched: np.ndarray) -> Iterator[np.ndarray]:
    """Returns for each text the places in `searched`, by falling cosine of TF-IDF vectors."""
    from scipy import sparse  # `score` starts without it.

    pool = TokenizedPool.of((_TERM.findall(text.lower()) or [""] for text in texts), {})
    counts = sparse.csr_array((np.ones(len(pool.tokens), np.float32), pool.tokens, pool.offsets))
    counts.sum_duplicates()
    holders = np.bincount(counts[searched].indices, minlength=counts.shape[1])
    vectors = counts * np.log((2 + len(searched)) / (1 + holders)).astype(np.float32)
    vectors = sparse.csr_array(vectors / np.sqrt((vectors**2).sum(axis=1))[:, None])
    among, count = vectors[searched].T.tocsr(), min(PLAUSIBLE + 1, len(searched))
    for start in progress(range(0, len(texts), QUESTIONS_AT_ONCE), "comparing questions"):
        distances = -(vectors[start : start + QUESTIONS_AT_ONCE] @ among).toarray()
        nearest = np.argpartition(distances, count - 1)[:, :count]
        order = np.argsort(np.take_along_axis(distances, nearest, 1), kind="stable")
        yield np.take_along_axis(nearest, order, 1).astype(np.int32)
