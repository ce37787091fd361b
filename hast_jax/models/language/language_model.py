"""A published model of the Llama or Idefics3 family, as far as it reads and writes text."""

from typing import Any

import flax.struct
import jax
import jax.numpy as jnp
import numpy as np

from hast_jax.core.padding import Array
from hast_jax.models.layers.arithmetic import Arithmetic, exact_einsum
from hast_jax.models.transformer.layers import Projections
from hast_jax.models.transformer.llama import Llama, load_llama
from hast_jax.models.transformer.lora import ADAPTERS, merged
from hast_jax.pretrained.chat_format import ChatFormat
from hast_jax.pretrained.weights import Params


class LanguageModel(flax.struct.PyTreeNode):
    """Weights keep their published precision, and are widened as they are used."""

    format: ChatFormat = flax.struct.field(pytree_node=False)
    network: Llama = flax.struct.field(pytree_node=False)
    params: Params
    embeddings: Array  # [V, width]
    output: Array  # [V, width] in float32

    @classmethod
    def of(cls, chat_format: ChatFormat, arithmetic: Arithmetic) -> LanguageModel:
        """Leaves the weights on the host, since training and ranking each place their own copy."""
        published = chat_format.published
        with published.consistent():
            weights, prefix = published.weights(), published.text_prefix
            network = Llama.of(published, arithmetic)
            embeddings = weights.tensor(f"{prefix}.embed_tokens.weight")
            tied = published.config.get("tie_word_embeddings") and "lm_head.weight" not in weights
            output = embeddings if tied else weights.tensor("lm_head.weight")
            params = load_llama(published, network)
        shape = max(len(embeddings), len(chat_format.pieces)), network.architecture.width
        if not embeddings.shape == output.shape == shape:
            raise weights.unsuitable("its tables of words do not fit its layers and its tokenizer")
        return cls(chat_format, network, params, embeddings, output.astype(np.float32))

    def read(self, vectors: Array, *layout: Any) -> tuple[jax.Array, Projections]:
        """Calls `Llama` on embeddings of any precision."""
        vectors = jnp.asarray(vectors, jnp.float32)
        return self.network.apply({"params": self.params}, vectors, *layout)  # type: ignore[return-value]

    def logits(self, hidden: jax.Array) -> jax.Array:
        return exact_einsum("...d,vd->...v", hidden, self.output)

    def with_adapters(self, adapters: Params) -> LanguageModel:
        """Sets LoRA's adapters beside the weights, so that a gradient reaches only the adapters."""
        return self._with_layers({**self.params["transformer"]["layers"], ADAPTERS: adapters})

    def with_merged(self, run_params: Params) -> LanguageModel:
        """Returns the model on a device, with a run's adapters added to its weights."""
        layers = merged(self.params["transformer"]["layers"], run_params[ADAPTERS])
        return jax.device_put(self._with_layers(layers))

    def _with_layers(self, layers: Params) -> LanguageModel:
        return self.replace(params={**self.params, "transformer": {"layers": layers}})
