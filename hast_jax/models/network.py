"""What training and evaluation ask of a whole model. Each task has a subclass."""

from typing import Any, ClassVar

import flax.linen as nn

from hast_jax.core.keys import wired
from hast_jax.data.batch import BatchLayout, EncoderInputs
from hast_jax.errors import UserError
from hast_jax.models.encoders.base import DialogEncoder, Encoding
from hast_jax.models.heads.reranker import Reranker
from hast_jax.models.part import Part, Scorer

Params = dict[str, Any]


class Network(Part):
    """Called with a batch, a network returns one array of scores for each ranking stage."""

    forward: ClassVar[Any]  # It is the task's subclass of `Forward`, which loss terms read.
    encoder: DialogEncoder = wired()
    scorer: Scorer = wired()
    reranker: Reranker | None = None
    frozen: Any = wired()  # It is the LanguageModel that the weights adapt, if they are LoRA's.

    def setup(self) -> None:
        shared = self.param(self.text.weights_name, self.text.initial_embeddings)
        self.embeddings = self.frozen.with_adapters(shared) if self.frozen else shared
        # Flax would name the scorer's weights after its field.
        self.stage_one: Any = self.scorer.copy(name=self.scorer.weights_name)
        self.drop = nn.Dropout(self.dropout)

    def run_encoder(self, inputs: EncoderInputs, train: bool = False) -> Encoding:
        if not isinstance(encoding := self.encoder(inputs, train), Encoding):
            raise UserError("The encoder must return an Encoding, such as Encoding.of(context).")
        return encoding

    @property
    def encodes_answers(self) -> bool:
        """Tells whether it has `encode_answers`, whose vectors can serve a whole split."""
        return False

    @nn.nowrap
    def dialogs_layout(self, **options: Any) -> BatchLayout:
        """Returns what a batch must hold for the encoder alone."""
        transcript, trunk = self.encoder.reads_transcript, getattr(self.text, "trunk", None)
        options["chat_format"] = self.frozen and self.frozen.format
        options["hears_answers"] = self.encoder.hears_answers
        options["marks_own_answers"] = self.encoder.marks_own_answers
        return BatchLayout(packer=self.text, transcript=transcript, trunk=trunk, **options)

    @nn.nowrap
    def layout(
        self, *, training: bool, rerank: bool = True, rollouts: bool = False, **options: Any
    ) -> BatchLayout:
        """Returns what a batch must hold for the whole model."""
        return self.dialogs_layout(**options)
