"""The weights that a run starts from."""

import jax
import numpy as np

from hast_jax.console import say
from hast_jax.data.batch import Batch
from hast_jax.data.glove import read_glove
from hast_jax.data.vocabulary import SPECIAL_WORDS, Vocabulary
from hast_jax.errors import UserError
from hast_jax.files import local_path
from hast_jax.models.ranker import Params, Ranker
from hast_jax.settings import Settings, flatten
from hast_jax.training.run_folder import RunFolder


def initial_params(
    model: Ranker, settings: Settings, vocabulary: Vocabulary, example: Batch
) -> Params:
    """Those of `init_from`, or random ones with GloVe's vectors where it has them."""
    key = jax.random.key(settings.seed)
    if settings.init_from:
        params, _ = RunFolder(local_path(settings.init_from)).weights()
        _require_shapes(params, jax.eval_shape(model.init, key, example)["params"], settings)
        return params
    params = jax.tree.map(np.array, jax.jit(model.init)(key, example)["params"])
    if settings.data.glove:
        vectors = read_glove(local_path(settings.data.glove), vocabulary, model.embedding_size)
        params["embeddings"][list(vectors)] = list(vectors.values())
        words = len(vocabulary) - len(SPECIAL_WORDS)
        say(f"GloVe covers {len(vectors)} of {words} words ({len(vectors) / max(words, 1):.1%}).")
    return params


def _require_shapes(params: Params, expected: Params, settings: Settings) -> None:
    theirs, ours = (
        {name: leaf.shape for name, leaf in flatten(tree).items()} for tree in (params, expected)
    )
    for name in sorted(theirs.keys() | ours.keys()):
        if theirs.get(name) != ours.get(name):
            raise UserError(
                f"init_from={settings.init_from} does not fit: its weight {name} is "
                f"{theirs.get(name, 'absent')}, here {ours.get(name, 'absent')}. "
                "Use that run's model settings and kind of features."
            )
