"""VisDial's metrics, from ranks."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from hast_jax.core.padding import NONE
from hast_jax.core.tallies import Tally, means
from hast_jax.tfds_builders.dialogs import Dialog


def ndcg(ranks: np.ndarray, relevances: np.ndarray) -> float:
    """Returns the NDCG of one round, over as many places as it has relevant options."""
    places = np.count_nonzero(relevances)
    discounts = 1 / np.log2(np.arange(places) + 2)
    gains = relevances[np.argsort(ranks)][:places]
    return float(gains @ discounts / (np.sort(relevances)[::-1][:places] @ discounts))


def rank_tallies(true_ranks: Sequence[np.ndarray]) -> dict[str, Tally]:
    """Takes the ranks of each dialog's true answers."""
    counts, true = np.array(list(map(len, true_ranks))), np.concatenate(true_ranks)
    values = {"mrr": 1 / true, **{f"r@{k}": true <= k for k in (1, 5, 10)}, "mean_rank": true}
    dialog = np.repeat(np.arange(len(counts)), counts)
    return {name: Tally(np.bincount(dialog, values[name], len(counts)), counts) for name in values}


def dialog_tallies(dialogs: Sequence[Dialog], ranks: Iterable[np.ndarray]) -> dict[str, Tally]:
    """Returns the tallies of the metrics that the dialogs have labels for.

    Args:
        dialogs: the labels.
        ranks: for each dialog [T, N], every option's rank from 1.
    """
    true_ranks, gains = [], []
    for dialog, its_ranks in zip(dialogs, ranks, strict=True):
        labelled = np.flatnonzero(dialog.targets != NONE)
        true_ranks.append(its_ranks[labelled, dialog.targets[labelled]])
        gains.append(list(round_ndcgs(dialog, its_ranks).values()))
    tallies = {**rank_tallies(true_ranks), "ndcg": Tally.of(gains)}
    return {name: tally for name, tally in tallies.items() if tally.counts.any()}


def dialog_metrics(dialogs: Sequence[Dialog], ranks: Iterable[np.ndarray]) -> dict[str, Any]:
    """Returns means over rounds, as fractions."""
    tallies = dialog_tallies(dialogs, ranks)
    metrics = means(tallies)
    if annotated := sum(len(dialog.dense_rounds) for dialog in dialogs):
        scored = int(tallies["ndcg"].counts.sum()) if "ndcg" in tallies else 0
        metrics |= {"ndcg_rounds": scored, "ndcg_rounds_left_out": annotated - scored}
    rounds = sum(np.count_nonzero(dialog.option_counts) for dialog in dialogs)
    return {**metrics, "dialogs": len(dialogs), "rounds": int(rounds)}


def round_ndcgs(dialog: Dialog, ranks: np.ndarray) -> dict[int, float]:
    """Returns the NDCG of each round, counted from 0, that has a relevant option."""
    ndcgs = {}
    for index, relevances in zip(dialog.dense_rounds.tolist(), dialog.relevances, strict=True):
        count = dialog.option_counts[index]
        if relevances.any():
            ndcgs[index] = ndcg(ranks[index, :count], relevances[:count])
    return ndcgs
