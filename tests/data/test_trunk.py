import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hast_jax.data.loader import Loader
from hast_jax.data.trunk import Role, TrunkShape, build_trunk
from hast_jax.pretrained.pieces import PieceTokenizer
from hast_jax.pretrained.published import Published
from tests import samples
from tests.tiny_bert import BertSample, add_details, write_bert

START, END = 3, 4


@pytest.fixture(scope="module")
def tokenizer(tmp_path_factory):
    return PieceTokenizer.of(Published(write_bert(tmp_path_factory.mktemp("model"))))


def test_a_worked_example(tokenizer):
    questions, answers = [[[10, 11], [12, 0], [0, 0]]], [[[20], [0], [0]]]
    words = map(np.array, ([2], [[7, 0]], [[8, 9, 0]], questions, answers))
    trunk = build_trunk(TrunkShape(tokenizer, 50, 2, step=7), *words, Role.QUESTION)
    assert trunk.ids[0].tolist() == [0, 0, START, 7, END, 8, 9, END, 10, 11, 20, 12, 0, 0]
    assert trunk.positions[0, :12].tolist() == [0, 0, *range(10)]
    assert trunk.roles[0, :12].tolist() == [1, 1, 0, 0, 0, 0, 0, 0, 2, 2, 3, 2]
    assert trunk.ends[0, 8:].tolist() == [10, 10, 11, 12, 0, 0]
    assert np.flatnonzero(trunk.read).tolist() == [8, 9, 11]
    assert trunk.forks[0, 0].tolist() == [[10, 11, 12], [12, 12, 12], [0, 0, 0]]


@given(
    st.lists(st.tuples(st.integers(1, 4), st.integers(0, 4)), min_size=1, max_size=30),
    st.integers(8, 60),
)
def test_each_question_sees_whole_rounds_before_it_within_the_positions(tokenizer, turns, room):
    # A turn's ids are its number in the dialog, from 10.
    lengths = np.array(turns)
    ids = (10 + np.arange(lengths.size).reshape(-1, 2, 1)) * (np.arange(4) < lengths[..., None])
    blank, shape = np.zeros((1, 1), int), TrunkShape(tokenizer, room, 1)
    batch = build_trunk(
        shape, blank[0], blank, blank, ids[None, :, 0], ids[None, :, 1], Role.QUESTION
    )
    trunk = type(batch)(*(part[0] for part in batch))
    said = ids[ids > 0].tolist()
    for t, (question, _) in enumerate(turns):
        slots = np.flatnonzero(trunk.read & (trunk.rounds == t))
        assert trunk.ids[slots].tolist() == [10 + 2 * t] * question
        window = slice(trunk.firsts[slots[0]], trunk.ends[slots[0]])
        seen, whole = trunk.ids[window].tolist(), [own for own in said if own <= 10 + 2 * t]
        assert seen == [own for own in whole if own >= seen[0]] and seen[0] % 2 == 0
        assert (seen == whole) == (3 + len(whole) <= room)
        assert trunk.positions[window].tolist() == list(range(3, 3 + len(seen)))
        assert 3 + len(seen) <= room
    assert np.count_nonzero(trunk.ids) <= 3 + 2 * len(said)


@pytest.mark.parametrize("withhold", ["", "history", "answers", "image", "class_names"])
def test_all_parts_of_a_batch_have_one_shape_also_past_the_positions(tmp_path, withhold):
    source = add_details(samples.write_source(tmp_path / "source"))
    sample = BertSample(source, write_bert(tmp_path / "model", positions=30))
    layout = sample.model().layout(training=False, withhold=withhold)
    batches = list(Loader(sample.split, 4, 4, layout).in_order())
    assert sorted(np.concatenate([indices for indices, _ in batches])) == list(range(11))
    read = sum(int(batch.dialogs.trunk.read.sum()) for _, batch in batches)
    assert read == sum(len(turn.question) for own in sample.dialogs for turn in own.rounds)
