"""The parts of the `vlm` recipe, which fine-tunes a published chat model with LoRA."""

import dataclasses
import functools
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import optax

from hast_jax.core.keys import at_least
from hast_jax.data.batch import EncoderInputs
from hast_jax.models.encoders.base import DialogEncoder, Encoding
from hast_jax.models.language.chat_rows import AnswerTokens
from hast_jax.models.language.language_model import LanguageModel
from hast_jax.models.part import Scorer
from hast_jax.models.text.base import TextEncoder
from hast_jax.models.transformer.llama import Llama
from hast_jax.models.transformer.lora import ADAPTERS, new_adapters
from hast_jax.pretrained.chat_tokenizer import ChatTokenizer
from hast_jax.pretrained.weights import Params


@dataclasses.dataclass(frozen=True, kw_only=True)
class ChatText(TextEncoder):
    """Its weights are the adapters alone, so no checkpoint or gradient holds the published ones."""

    weights_name: ClassVar[str] = ADAPTERS
    needs_pretrained: ClassVar[bool] = True
    needs_chat_model: ClassVar[bool] = True
    tokenizer: ChatTokenizer
    lora_rank: int = at_least(1, default=16)

    def initial_embeddings(self, key: jax.Array) -> Params:
        return new_adapters(key, self._shapes["transformer"]["layers"], self.lora_rank)

    @functools.cached_property
    def _shapes(self) -> Params:
        return Llama.of(self.tokenizer.published, self.arithmetic).shapes()

    def frozen_model(self) -> LanguageModel:
        return LanguageModel.of(self.tokenizer.format, self.arithmetic)


class ChatEncoder(DialogEncoder):
    """Its context has the hidden state of each token [B, S, width], not one for each round."""

    needs_pretrained: ClassVar[bool] = True
    needs_chat_model: ClassVar[bool] = True

    def setup(self) -> None:
        pass

    def __call__(self, inputs: EncoderInputs, train: bool = False) -> Encoding:
        rows: Any = inputs.dialogs.transcript
        model: LanguageModel = inputs.embeddings
        vectors = jnp.asarray(model.embeddings)[rows.ids].astype(jnp.float32)
        if regions := inputs.dialogs.regions:
            in_image = rows.ids[..., None] == model.format.image_id
            tokens = jnp.take_along_axis(regions.features, in_image.cumsum(1) - 1, 1, mode="clip")
            vectors = jnp.where(in_image, tokens.astype(jnp.float32), vectors)
        return Encoding.of(model.read(vectors, rows.positions, rows.ancestors)[0])


class Likelihood(Scorer):
    """Scores the true answers of a batch. Options are ranked by `evaluation/likelihoods.py`."""

    weights_name: ClassVar[str] = "likelihood"
    generative: ClassVar[bool] = True
    needs_pretrained: ClassVar[bool] = True
    needs_chat_model: ClassVar[bool] = True

    def __call__(
        self, encoding: Encoding, answers: AnswerTokens, model: LanguageModel, train: bool = False
    ) -> jax.Array:
        """Returns the log-probability [B, T, 1] of each true answer, its end included."""
        rows, slots, _, ids = answers.table.T
        logits = model.logits(encoding.context[rows, slots])
        losses = optax.softmax_cross_entropy_with_integer_labels(logits, ids)
        return -answers.by_round(losses)[..., None]
