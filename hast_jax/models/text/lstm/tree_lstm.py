"""One LSTM layer run over a prefix tree, in narrow chunks."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from hast_jax.core.padding import Array
from hast_jax.models.layers.arithmetic import Arithmetic, take_rows
from hast_jax.models.text.base import ReaderState
from hast_jax.models.text.lstm.cell import lstm_cell
from hast_jax.models.text.lstm.prefix_tree import Chunks


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def tree_lstm(
    arithmetic: Arithmetic,
    inputs: jax.Array,
    kernel: jax.Array,
    given: ReaderState,
    branches: Chunks,
    leaves: Chunks,
) -> ReaderState:
    """Returns the state [rows, D] of every node of a prefix tree.

    The gradient is written out because autodiff cannot reverse a loop of variable length.

    Args:
        arithmetic: how to compute.
        inputs: [words, 4D] input products with the bias, indexed by `Chunks.word`.
        kernel: [D, 4D] recurrent weights.
        given: [states, D] those that the tree continues from; usually none.
        branches: the nodes with children.
        leaves: the others.
    """
    return _forward(arithmetic, inputs, kernel, given, branches, leaves)[0]


class _Chunk(NamedTuple):
    word: jax.Array
    parent: jax.Array
    first_row: jax.Array

    def read(self, rows: jax.Array) -> jax.Array:
        return lax.dynamic_slice_in_dim(rows, self.first_row, len(self.word))

    def write(self, rows: jax.Array, values: jax.Array) -> jax.Array:
        return lax.dynamic_update_slice_in_dim(rows, values, self.first_row, axis=0)


class _Table(NamedTuple):
    """What a node's step looks up, or the gradient with respect to it."""

    inputs: jax.Array  # [words, 4D]
    recurrent: jax.Array  # [branch rows, 4D] what a branch adds to its children's gates
    memory: jax.Array  # [rows, D]

    def cell_arguments(self, chunk: _Chunk) -> tuple[jax.Array, jax.Array]:
        gates = take_rows(self.inputs, chunk.word) + take_rows(self.recurrent, chunk.parent)
        return gates, take_rows(self.memory, chunk.parent)

    def accumulate(self, chunk: _Chunk, d_gates: jax.Array, d_memory: jax.Array) -> _Table:
        """Applies the transpose of `cell_arguments`."""
        return _Table(
            self.inputs.at[chunk.word].add(d_gates),
            self.recurrent.at[chunk.parent].add(d_gates),
            self.memory.at[chunk.parent].add(d_memory),
        )


_Filled = tuple[_Table, jax.Array]
_FromChildren = tuple[jax.Array, jax.Array]  # Children send back these two gradients.
_Carry = tuple[_Table, _FromChildren, jax.Array]
_Saved = tuple[_Filled, jax.Array, ReaderState, Chunks, Chunks]


def _forward(
    arithmetic: Arithmetic,
    inputs: jax.Array,
    kernel: jax.Array,
    given: ReaderState,
    branches: Chunks,
    leaves: Chunks,
) -> tuple[ReaderState, _Saved]:
    def visit(filled: _Filled, chunk: _Chunk, has_children: bool) -> _Filled:
        table, hidden = filled
        state = lstm_cell(*table.cell_arguments(chunk))
        table = table._replace(memory=chunk.write(table.memory, state.memory))
        if has_children:
            table = table._replace(
                recurrent=chunk.write(table.recurrent, arithmetic.matmul(state.hidden, kernel))
            )
        return table, chunk.write(hidden, state.hidden)

    def table_of(rows: int, values: jax.Array) -> jax.Array:
        return jnp.pad(values, [(1, rows - 1 - len(values)), (0, 0)])

    first_leaf, first = 1 + branches.word.size, _first_computed(given, branches)
    hidden, memory = (table_of(first_leaf + leaves.word.size, part) for part in given)
    filled = (
        _Table(inputs, table_of(first_leaf, arithmetic.matmul(given.hidden, kernel)), memory),
        hidden,
    )
    filled = _loop(functools.partial(visit, has_children=True), filled, branches, 1, first)
    filled = _loop(functools.partial(visit, has_children=False), filled, leaves, first_leaf)
    table, hidden = filled
    return ReaderState(hidden, table.memory), (filled, kernel, given, branches, leaves)


def _backward(
    arithmetic: Arithmetic, saved: _Saved, d_out: ReaderState
) -> tuple[jax.Array, jax.Array, ReaderState, None, None]:
    (table, hidden), kernel, given, branches, leaves = saved
    first_leaf, width = len(table.recurrent), branches.word.shape[1]

    def pull_back(d_table: _Table, chunk: _Chunk, d_state: ReaderState) -> _Table:
        _, cell_vjp = jax.vjp(lstm_cell, *table.cell_arguments(chunk))
        return d_table.accumulate(chunk, *cell_vjp(d_state))

    def visit_leaves(d_table: _Table, chunk: _Chunk) -> _Table:
        return pull_back(d_table, chunk, jax.tree.map(chunk.read, d_out))

    def from_children(d_table: _Table, chunk: _Chunk) -> _FromChildren:
        return chunk.read(d_table.recurrent), chunk.read(d_table.memory)

    def d_branches(chunk: _Chunk, children: _FromChildren) -> tuple[ReaderState, jax.Array]:
        """Returns the gradients of their states, and their share of the kernel's."""
        d_recurrent, d_memory = children
        d_hidden = chunk.read(d_out.hidden) + arithmetic.matmul(d_recurrent, kernel.T)
        d_state = ReaderState(d_hidden, chunk.read(d_out.memory) + d_memory)
        return d_state, arithmetic.matmul(chunk.read(hidden).T, d_recurrent)

    def visit_branches(carry: _Carry, chunk: _Chunk) -> _Carry:
        d_table, children, d_kernel = carry
        d_state, share = d_branches(chunk, children)
        # Reading a chunk ahead puts every read after the write; otherwise XLA copies the table.
        d_table = pull_back(d_table, chunk, d_state)
        ahead = chunk._replace(first_row=chunk.first_row - width)
        return d_table, from_children(d_table, ahead), d_kernel + share

    d_table = jax.tree.map(jnp.zeros_like, table._replace(memory=table.memory[:first_leaf]))
    d_table = _loop(visit_leaves, d_table, leaves, first_leaf)
    children = from_children(d_table, _chunk_at(branches, branches.used - 1, 1))
    carry, first = (d_table, children, jnp.zeros_like(kernel)), _first_computed(given, branches)
    d_table, _, d_kernel = _loop(visit_branches, carry, branches, 1, first, reverse=True)
    unused = jnp.zeros(len(given.hidden))
    of_given = _Chunk(unused, unused, jnp.asarray(1))
    d_given, share = d_branches(of_given, from_children(d_table, of_given))
    return d_table.inputs, d_kernel + share, d_given, None, None


tree_lstm.defvjp(_forward, _backward)


def _first_computed(given: ReaderState, branches: Chunks) -> int:
    return -(-len(given.hidden) // branches.word.shape[1])


def _chunk_at(chunks: Chunks, index: Array, first_row: int) -> _Chunk:
    word, parent = jnp.asarray(chunks.word)[index], jnp.asarray(chunks.parent)[index]
    return _Chunk(word, parent, jnp.asarray(first_row + index * len(word)))


def _loop[Carry](
    visit: Callable[[Carry, _Chunk], Carry],
    carry: Carry,
    chunks: Chunks,
    first_row: int,
    first_chunk: int = 0,
    reverse: bool = False,
) -> Carry:
    def body(count: jax.Array, carry: Carry) -> Carry:
        index = chunks.used - 1 - count if reverse else first_chunk + count
        return visit(carry, _chunk_at(chunks, index, first_row))

    return lax.fori_loop(0, chunks.used - first_chunk, body, carry)
