"""Settings that are each valid, but cannot train together."""

import dataclasses
from collections.abc import Iterator

from hast_jax.core.keys import keys_of
from hast_jax.recipes.assembly import build_objective, build_optimizer
from hast_jax.recipes.settings import PHASES, Settings


def conflicts(settings: Settings) -> Iterator[str]:
    model, phases = settings.model, [name for name in PHASES if getattr(settings, name).epochs]
    if not phases:
        yield "Every phase has 0 epochs, so there is nothing to train."
    yield from settings.task.conflicts(settings)
    yield from _pretrained_conflicts(settings)
    yield from _shadowed_defaults(settings)
    for phase in phases:
        yield from _phase_conflicts(settings, phase)
    yield from _history_conflicts(settings, phases)
    if settings.accumulation_steps > settings.batch_size:
        yield "accumulation_steps divides a batch, so it cannot exceed batch_size."
    if model.reranker and not any(map(settings.reranks, phases)):
        yield "No phase would train the re-ranker. Set joint.epochs, or model.reranker=False."
    if phases == ["dense"] and not settings.init_from:
        yield "Phase dense fine-tunes a trained model. Set init_from to its run folder."
    if settings.init_phase and not settings.init_from:
        yield "init_phase names a phase of the run init_from, which is not set."
    draws = model.rerank_design == "paper" and not model.pretrained
    if draws and model.rerank_pool < model.rerank_top - 1:
        yield (
            f"model.rerank_top={model.rerank_top} needs {model.rerank_top - 1} wrong answers, "
            f"but model.rerank_pool is {model.rerank_pool}."
        )
    if settings.data.train_on_val > 1:
        yield f"data.train_on_val is a share, at most 1, not {settings.data.train_on_val}."
    if not settings.data.features:  # It would pass for the current folder.
        yield "data.features is empty. Set it to auto, none, or where the features are."


def _history_conflicts(settings: Settings, phases: list[str]) -> Iterator[str]:
    model = settings.model
    if phases and getattr(settings, phases[0]).own_history and not settings.init_from:
        yield (
            f"{phases[0]}.own_history needs a trained model to give the answers. "
            "Set it in a later phase, or set init_from."
        )
    is_chat_model = settings.part("model.text", model.text).needs_chat_model
    ranks_answers = settings.task.gives_answers and not is_chat_model
    if (model.marks_own_answers or not model.hears_answers) and not ranks_answers:
        yield (
            "model.hears_answers and model.marks_own_answers are for VisDial's ranking models, "
            "not a guesser or vlm."
        )
    learns_mark = any(getattr(settings, phase).own_history for phase in phases)
    if model.marks_own_answers and not (learns_mark or settings.init_from):
        yield (
            "No phase would teach the model the mark on its own answers. "
            "Set hast.own_history, or model.marks_own_answers=False."
        )


def _pretrained_conflicts(settings: Settings) -> Iterator[str]:
    model, parts = settings.model, settings.part_names("model")
    text, encoder, decoder = (settings.part(*own).needs_pretrained for own in parts)
    named = ", ".join(f"{key}={name}" for key, name in parts)
    if len({settings.part(*own).needs_chat_model for own in parts}) > 1:
        yield f"{named} do not go together. The three parts of the config vlm work with no others."
    if text != encoder or decoder > text or text != bool(model.pretrained):
        yield (
            f'{named} and model.pretrained="{model.pretrained}" do not go together. Only '
            "model.text=pretrained and chat take a pretrained model, and need encoders of their "
            "own. Start from a transformer or vlm config for those, or from another for an LSTM."
        )
    if text and settings.data.glove:
        yield "data.glove is set, but model.pretrained has embeddings of its own."


def _shadowed_defaults(settings: Settings) -> Iterator[str]:
    """An own field that shares a key with another part would quietly get that part's default."""
    for key, name in settings.own_parts:
        section = key.partition(".")[0]
        values = getattr(settings, section)
        for field, own in keys_of(settings.part(key, name)).items():
            others = keys_of(type(values))[field].default
            if (
                own.default not in (others, dataclasses.MISSING)
                and getattr(values, field) == others
            ):
                yield (
                    f"{name} gives {field} the default {own.default!r}, but {section}.{field} is "
                    f"already a key with the default {others!r}. "
                    "Rename the field, or give it that default."
                )


def _phase_conflicts(settings: Settings, phase: str) -> Iterator[str]:
    model, objective = settings.model, build_objective(settings, phase)
    optimizer = build_optimizer(settings, phase)
    if getattr(settings, phase).weight_decay and not hasattr(optimizer.inner, "weight_decay"):
        yield f"{phase}.weight_decay is set, but {phase}.optimizer has no such field."
    if any(factor < 0 for factor in optimizer.factors.values()):
        yield f"{phase}.group_rates has a negative factor, which would raise the loss."
    if (share := getattr(settings, phase).own_history) > 1:
        yield f"{phase}.own_history is a share, at most 1, not {share}."
    if share and not settings.task.gives_answers:
        yield f"{phase}.own_history is for models that answer questions, which a guesser does not."
    if not objective:
        yield f"{phase}.losses trains only the re-ranker, but model.reranker is False."
    if not any(term.uses_rollouts for _, term in objective):
        return
    if phase == "dense":
        yield "dense.losses cannot use rollouts, since that phase keeps only the annotated rounds."
    if settings.part("model.decoder", model.decoder).generative:
        yield (
            f"{phase}.losses uses HAST's rollouts. HAST does not work with the generative decoder, "
            "since every rollout would score all candidates word by word. "
            f"Set {phase}.epochs=0, or model.decoder=discriminative."
        )
    if not model.hears_answers:
        yield (
            f"{phase}.losses changes answers in the history, but model.hears_answers is False. "
            f"Set {phase}.epochs=0, or {phase}.losses=stage_one."
        )
    encoder = settings.part("model.encoder", model.encoder)
    methods = ("roll_out",) if hasattr(encoder, "roll_out") else ("state_after", "step")
    if not all(hasattr(encoder, method) for method in ("cache", *methods)):
        yield (
            f"The encoder {model.encoder} lacks the methods that HAST calls (docs/hast.md). "
            f"Add them, or set {phase}.epochs=0."
        )
