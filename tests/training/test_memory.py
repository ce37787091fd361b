"""A batch that would not fit goes in parts."""

import re

import jax
import numpy as np
import pytest
from etils import epath

from hast_jax.runs.metrics_log import read_log
from hast_jax.training import memory
from tests.command_line import training


def test_a_run_with_little_memory_splits_its_batch_and_learns_the_same(
    cli, source_dir, tmp_path, monkeypatch
):
    def losses(name):
        changes = "hast.epochs=0", "model.dropout=0", "batch_size=8"
        cli.result(*training(tmp_path / name, source_dir, *changes, config="hciae_hast"))
        return [line["loss"] for line in read_log(epath.Path(tmp_path / name))]

    sizes, measure = [], memory.needed_bytes
    monkeypatch.setattr(
        memory, "needed_bytes", lambda step: sizes.append(measure(step)) or sizes[-1]
    )
    whole = losses("whole")
    assert "parts" not in cli.messages
    room = 0.9 * sizes[0]
    monkeypatch.setattr(memory, "usable_bytes", lambda: room)
    np.testing.assert_allclose(losses("split"), whole, rtol=1e-5)
    assert re.search(r"each batch now goes in \d+ parts", cli.messages)
    assert sizes[-1] <= room


class Step:
    """Stands for a compiled step, which takes a byte for each word of a part."""

    def __init__(self, batch, most):
        self.temp_size_in_bytes, self.argument_size_in_bytes = batch.options[0].size, 0
        self._most = most

    def compile(self):
        if self.temp_size_in_bytes > self._most:
            raise RuntimeError("RESOURCE_EXHAUSTED: Ran out of memory in memory space hbm.")
        return self

    def memory_analysis(self):
        return self


@pytest.mark.parametrize("most_that_compiles", [10, 1000])
def test_a_later_large_batch_is_split_and_no_step_is_lost(sample, monkeypatch, most_that_compiles):
    words, like = [1, 1, 4, 1, 10], sample.batch(sample.model(), [0])

    def batches_after(done, parts):
        for step in range(done, len(words)):
            ids = np.zeros((parts, -(-8 // parts)))
            yield step, like._replace(ids=ids, options=np.zeros((*ids.shape, words[step])))

    monkeypatch.setattr(memory, "usable_bytes", lambda: 8)
    batches = memory.fitted_batches(batches_after, lambda b: Step(b, most_that_compiles), 1, 1, 8)
    assert [(step, len(batch.ids)) for step, batch in batches] == [(1, 1), (2, 4), (3, 4), (4, 8)]


@pytest.mark.parametrize(("in_part", "expected"), [(32, 2), (11, 7), (3, 32), (1, 32)])
def test_no_part_is_empty(in_part, expected):
    assert memory._parts_that_fit(needed=2, room=1, in_part=in_part, on_device=32) == expected


def test_a_containers_limit_counts(tmp_path, monkeypatch):
    limit = tmp_path / "memory.max"
    monkeypatch.setattr(memory, "_CONTAINER_LIMIT", limit)
    limit.write_text("max\n")
    unlimited = memory.usable_bytes()
    limit.write_text(f"{memory.psutil.Process().memory_info().rss + 10**8}\n")
    assert memory.usable_bytes() * jax.local_device_count() == pytest.approx(6e7, rel=0.2)
    assert unlimited > memory.usable_bytes()
