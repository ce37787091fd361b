"""VisDial's metrics, from ranks."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from hast_jax.tfds_builders.records import NONE
from hast_jax.tfds_builders.visdial_files import Dialog


def ndcg(ranks: np.ndarray, relevances: np.ndarray) -> float:
    """NDCG of one round, over as many places as it has relevant options."""
    places = np.count_nonzero(relevances)
    discounts = 1 / np.log2(np.arange(places) + 2)
    gains = relevances[np.argsort(ranks)][:places]
    return float(gains @ discounts / (np.sort(relevances)[::-1][:places] @ discounts))


def dialog_metrics(dialogs: Sequence[Dialog], ranks: Sequence[np.ndarray]) -> dict[str, Any]:
    """Means over rounds, as fractions, of whatever the dialogs have labels for.

    Args:
        dialogs: the labels.
        ranks: for each dialog [T, N], every option's rank from 1.
    """
    true_ranks, gains = [], []
    for dialog, its_ranks in zip(dialogs, ranks, strict=True):
        labelled = np.flatnonzero(dialog.targets != NONE)
        true_ranks.append(its_ranks[labelled, dialog.targets[labelled]])
        for index, relevances in zip(dialog.dense_rounds, dialog.relevances, strict=True):
            count = dialog.option_counts[index]
            if relevances.any():
                gains.append(ndcg(its_ranks[index, :count], relevances[:count]))

    metrics: dict[str, Any] = {}
    true = np.concatenate(true_ranks)
    if len(true):
        metrics["mrr"] = float(np.mean(1 / true))
        metrics |= {f"r@{places}": float(np.mean(true <= places)) for places in (1, 5, 10)}
        metrics["mean_rank"] = float(np.mean(true))
    if gains:
        metrics["ndcg"] = float(np.mean(gains))
    if annotated := sum(len(dialog.dense_rounds) for dialog in dialogs):
        metrics |= {"ndcg_rounds": len(gains), "ndcg_rounds_left_out": annotated - len(gains)}
    rounds = sum(np.count_nonzero(dialog.option_counts) for dialog in dialogs)
    return {**metrics, "dialogs": len(dialogs), "rounds": int(rounds)}


def generated_label(generated: bool) -> dict[str, bool]:
    """Goes with every score on generated data, so that none passes for a VisDial score."""
    return {"generated_data": True} if generated else {}
