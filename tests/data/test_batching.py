import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hast_jax.core.padding import NONE
from hast_jax.data.batch import BatchLayout
from hast_jax.data.loader import Loader
from hast_jax.data.size_classes import SizeClasses, padded_rounds
from hast_jax.models.layers.arithmetic import Arithmetic
from hast_jax.models.text.lstm.encoder import LstmText
from hast_jax.text.tokenizer import Tokenizer
from tests.reference import Round

PACKER = LstmText(tokenizer=Tokenizer(()), arithmetic=Arithmetic())
LAYOUT = BatchLayout(packer=PACKER, answers=True, option_words=True)


def words(tokens):
    return [token for token in tokens.tolist() if token]


def spelled(tree):
    """`tree.tokens()` without a compilation for each shape."""
    word_of_row = np.concatenate([[0], tree.branches.word.ravel(), tree.leaves.word.ravel()])
    return tree.words[word_of_row][tree.paths]


def read_back(batch):
    """The regions, history rows and rounds of every real dialog, over all devices."""
    for device in range(len(batch.targets)):
        dialogs, _, options, targets, option_words, answers, *_ = jax.tree.map(
            lambda leaf, d=device: leaf[d], batch
        )
        questions, history, pool = map(spelled, (dialogs.questions, dialogs.history, answers.plan))
        assert np.array_equal(option_words[options != NONE], pool[options[options != NONE]])
        assert np.array_equal(dialogs.round_mask, targets != NONE)
        for b in np.flatnonzero(dialogs.round_mask.any(axis=1)):
            rounds = []
            for t in np.flatnonzero(dialogs.round_mask[b]):
                offered = [words(pool[option]) for option in options[b, t] if option != NONE]
                target = targets[b, t]
                rounds.append(Round(words(questions[b, t]), offered[target], offered, target))
            regions = dialogs.regions.features[b][dialogs.regions.mask[b]]
            yield regions.tolist(), [words(row) for row in history[b, : len(rounds)]], rounds


def expected(dialog):
    rows = [dialog.caption, *(turn.question + turn.answer for turn in dialog.rounds[:-1])]
    return dialog.regions.tolist(), rows, dialog.rounds


@given(st.lists(st.integers(0, 10), min_size=1, max_size=6), st.integers(1, 4))
def test_a_batch_holds_its_dialogs_word_for_word(sample, indices, devices):
    batch = Loader(sample.split, 6, devices, LAYOUT).batch(indices)
    assert list(read_back(batch)) == [expected(sample.dialogs[index]) for index in indices]


def dialog_order(sample, batches):
    known = [expected(dialog) for dialog in sample.dialogs]
    return [known.index(dialog) for _, batch in batches for dialog in read_back(batch)]


@pytest.mark.parametrize(("batch_size", "devices"), [(4, 1), (5, 3), (32, 2), (1, 2)])
def test_each_epoch_has_every_dialog_once_in_a_new_order(sample, batch_size, devices):
    loader = Loader(sample.split, batch_size, devices, LAYOUT)
    steps = loader.steps_per_epoch
    order = dialog_order(sample, loader.shuffled([3], range(2 * steps)))
    assert sorted(order[:11]) == sorted(order[11:]) == list(range(11))
    assert order[:11] != order[11:]
    assert dialog_order(sample, loader.shuffled([3], range(steps, 2 * steps))) == order[11:]
    assert dialog_order(sample, loader.shuffled([4], range(steps))) != order[:11]
    assert sum(len(dialogs) for dialogs, _ in loader.in_order()) == 11


def test_a_batch_past_its_class_takes_the_next_that_fits():
    classes = SizeClasses([(99, 7), (99, 7)])
    assert classes.sizes(classes.number([(3, 8), (100, 1)])) == (100, 8)
    assert classes.sizes(classes.number([(3, 8), (101, 1)])) == (125, 10)
    assert classes.sizes(classes.number([(3, 11)])) == (157, 13)


def test_rounds_are_padded_to_few_lengths():
    rounds = np.repeat([1, 5, 7, 9, 13, 50], [16, 16, 15, 16, 1, 1])
    assert np.unique(np.c_[rounds, padded_rounds(rounds, 1)], axis=0).T.tolist() == [
        [1, 5, 7, 9, 13, 50],
        [4, 6, 12, 12, 16, 50],
    ]


@given(st.lists(st.integers(1, 250), min_size=1, max_size=60), st.integers(1, 4))
def test_padding_never_cuts_a_dialog_or_triples_it(lengths, batch_size):
    rounds = np.array(lengths)
    padded = padded_rounds(rounds, batch_size)
    assert np.all((rounds <= padded) & (padded <= np.maximum(3 * rounds, 8)))
