"""What the model answered in each round, in words, for reading and for a data frame."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from hast_jax.core.padding import NONE
from hast_jax.data.split import Split
from hast_jax.tasks.visdial.metrics import round_ndcgs
from hast_jax.tfds_builders.dialogs import Dialog

TOP = 5


def round_predictions(
    split: Split, dialogs: Sequence[Dialog], ranks: np.ndarray, scores: np.ndarray
) -> Iterator[dict[str, Any]]:
    """Takes ranks and scores [dialogs, T, N] in the order in which the file lists the options."""
    texts = split.answer_texts
    for index, (dialog, own, its_scores) in enumerate(zip(dialogs, ranks, scores, strict=True)):
        fields, ndcgs = split.key(index).fields, round_ndcgs(dialog, own)
        for t, count in enumerate(dialog.option_counts.tolist()):
            if not count:
                continue
            top, options = np.argsort(own[t, :count])[:TOP], dialog.options[t]
            record: dict[str, Any] = {
                **fields,
                "round_id": t + 1,
                "question": split.question_texts[dialog.questions[t]],
                "prediction": texts[options[top[0]]],
            }
            if (target := int(dialog.targets[t])) != NONE:
                record |= {"answer": texts[options[target]], "gt_index": target}
                record["rank"] = int(own[t, target])
            if t in ndcgs:
                record["ndcg"] = ndcgs[t]
            record["top"] = [
                {"index": place, "text": texts[options[place]], "score": round(score, 4)}
                for place, score in zip(top.tolist(), its_scores[t, top].tolist(), strict=True)
            ]
            yield record
