"""What training, `evaluate` and `report` ask of whatever scores a split's options."""

from collections.abc import Callable

import numpy as np

from hast_jax.data.split import Split
from hast_jax.models.network import Params

# It returns one array of scores [dialogs, T, N] for each ranking stage, on every host.
type Scoring = Callable[[Split], list[np.ndarray]]


class SplitScorer:
    split: Split

    def scoring(self, params: Params, rerank: bool = True, top: int | None = None) -> Scoring:
        """Returns a function that scores `split`, or variants of its dialogs.

        A caller that needs only the metrics and the `top` best options of each round says so, which
        spares a chat model up to half of its work.
        """
        raise NotImplementedError

    def scores(
        self, params: Params, rerank: bool = True, top: int | None = None
    ) -> list[np.ndarray]:
        return self.scoring(params, rerank, top)(self.split)
