"""Makes the parts that some settings name."""

import itertools
from typing import Any

from hast_jax.core.keys import assemble
from hast_jax.errors import error_context
from hast_jax.models.layers.arithmetic import Arithmetic
from hast_jax.models.network import Network
from hast_jax.objectives.optimizers import GroupedOptimizer
from hast_jax.objectives.terms import Objective
from hast_jax.pretrained.chat_model import ChatModel
from hast_jax.pretrained.chat_tokenizer import ChatTokenizer
from hast_jax.pretrained.pieces import PieceTokenizer
from hast_jax.pretrained.published import Published
from hast_jax.recipes.settings import Settings
from hast_jax.text.tokenizer import Tokenizer


def published_tokenizer(settings: Settings, with_weights: bool = True) -> Tokenizer | None:
    """Returns the tokenizer of `model.pretrained`, which is downloaded if it must be."""
    if not (name := settings.model.pretrained):
        return None
    if settings.part("model.text", settings.model.text).needs_chat_model:
        return ChatTokenizer.of(ChatModel.find(name, with_weights))
    return PieceTokenizer.of(Published.find(name, with_weights))


def build_model(settings: Settings, tokenizer: Tokenizer) -> Network:
    keys = settings.model
    text, encoder, scorer = itertools.starmap(settings.part, settings.part_names("model"))
    reranker = settings.part("model.reranker", encoder.reranker_name)
    shared: dict[str, Any] = {"arithmetic": Arithmetic.of(keys.precision, keys.step_shape)}
    shared["text"] = assemble(text, keys, tokenizer=tokenizer, data=settings.data, **shared)
    return assemble(
        settings.task.network,
        keys,
        encoder=assemble(encoder, keys, **shared),
        scorer=assemble(scorer, keys, **shared),
        reranker=assemble(reranker, keys, **shared) if keys.reranker else None,
        frozen=shared["text"].frozen_model() if text.needs_chat_model else None,
        **shared,
    )


def build_objective(settings: Settings, phase: str) -> Objective:
    """A model without a re-ranker skips the terms that would train one."""
    keys = getattr(settings, phase)
    terms = [(weight, settings.part(f"{phase}.losses", name)) for weight, name in keys.terms]
    return tuple(
        (weight, assemble(term, keys))
        for weight, term in terms
        if settings.model.reranker or not term.uses_reranker
    )


def build_optimizer(settings: Settings, phase: str) -> GroupedOptimizer:
    keys = getattr(settings, phase)
    part = settings.part(f"{phase}.optimizer", keys.optimizer)
    with error_context(phase):
        inner = assemble(part, keys, adam_beta2=settings.adam_beta2)
        return GroupedOptimizer(inner, keys.factors, keys.clip_norm)
