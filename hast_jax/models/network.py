"""What the training loop asks of a whole model."""

from typing import Any

import flax.linen as nn
import jax

from hast_jax.data.batch import BatchLayout
from hast_jax.recipes.settings import ModelSettings
from hast_jax.step_shape import is_wide

Params = dict[str, Any]


class Network(nn.Module):
    """Works with any encoder from `(EncoderInputs, train)` to an `Encoding`.

    Called with a batch, it gives the scores after each of its stages.
    """

    encoder: nn.Module
    settings: ModelSettings
    vocabulary_size: int

    def setup(self) -> None:
        shape = self.vocabulary_size, self.settings.embedding_size
        self.embeddings = self.param("embeddings", nn.initializers.normal(0.3), shape)
        self.drop = nn.Dropout(self.settings.dropout)

    @nn.nowrap
    def dialogs_layout(self, **options: Any) -> BatchLayout:
        """What a batch must hold for the encoder."""
        automatic = "dense" if jax.default_backend() == "tpu" else "tree"
        dense = self.settings.sentence_layout.replace("auto", automatic) == "dense"
        transcript = getattr(self.encoder, "reads_transcript", False)
        wide = is_wide(self.settings.step_shape)
        return BatchLayout(dense=dense, wide=wide, transcript=transcript, **options)

    @nn.nowrap
    def layout(
        self, *, training: bool, rerank: bool = True, hast: bool = False, **options: Any
    ) -> BatchLayout:
        """The same for the whole model."""
        return self.dialogs_layout(**options)
