"""The base of a model's parts, and the config keys that several of them share."""

from typing import ClassVar

import flax.linen as nn

from hast_jax.core.keys import at_least, wired
from hast_jax.models.layers.arithmetic import Arithmetic
from hast_jax.models.layers.mfb import MfbFactors
from hast_jax.models.text.base import TextEncoder


class Part(nn.Module):
    """A field of type bool, int, float, str or tuple is the config key `model.NAME`."""

    needs_pretrained: ClassVar[bool] = False  # Then it works with model.pretrained alone.
    needs_chat_model: ClassVar[bool] = False  # Then that model is a Llama or Idefics3, not a BERT.
    text: TextEncoder = wired()
    arithmetic: Arithmetic = Arithmetic()
    hidden_size: int = at_least(1, default=512)
    dropout: float = at_least(0, below=1, default=0.3)


class MfbPart(Part):
    """A part that pools with MFB, whose width is l and whose number of factors is k."""

    mfb_size: int = at_least(1, default=1000)
    mfb_factors: int = at_least(1, default=5)

    @nn.nowrap
    def mfb[Layer: MfbFactors](self, layer: type[Layer], guidances: int) -> Layer:
        return layer(self.arithmetic, self.mfb_size, self.mfb_factors, guidances)


class Scorer(Part):
    """Stage one: it scores a round's options against the round's encoding."""

    weights_name: ClassVar[str]  # Checkpoints keep its weights under this name.
    generative: ClassVar[bool] = False
    temperature: float = at_least(0.001, default=1.0)
