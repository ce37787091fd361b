import os
import pickle

import numpy as np
import pytest

from hast_jax.core.pickles import read_pickle
from hast_jax.errors import UserError


@pytest.mark.parametrize("protocol", range(6))
def test_plain_data_and_arrays_are_read(protocol):
    grid = np.arange(6).reshape(2, 3)
    arrays = [
        grid.astype(">f4"),
        np.asfortranarray(grid),
        grid[:0],
        np.arange(24).reshape(2, 3, 4).swapaxes(0, 1),
    ]
    plain = {np.int64(7): [np.float32(1.5), np.str_("é"), b"\xff", None]}
    *read, read_plain = read_pickle(pickle.dumps([*arrays, plain], protocol))
    assert [own.tolist() for own in read] == [own.tolist() for own in arrays]
    assert read_plain == plain


def test_an_array_cannot_be_set_twice():
    whole = pickle.dumps(np.ones(2), 2)
    state = whole[whole.index(b"(K\x01K\x02") : -1]
    with pytest.raises(UserError, match="sets an array twice"):
        read_pickle(whole[:-1] + state + b".")


class Call:
    def __init__(self, *call):
        self.call = call

    def __reduce__(self):
        return self.call


def test_a_pickle_that_names_a_function_is_refused_unrun(tmp_path):
    with pytest.raises(UserError, match=r"names \w+\.mkdir, which was not run"):
        read_pickle(pickle.dumps({1: Call(os.mkdir, (str(tmp_path / "it ran"),))}))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "value", [np.array([{}]), Call(np.ndarray, ((1,), "O", bytes(8))), Call(np.load, ("x",))]
)
def test_nothing_else_of_numpy_is_reached(value):
    with pytest.raises(UserError):
        read_pickle(pickle.dumps(value))
