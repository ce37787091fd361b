"""Each takes the weights and a dialog, and yields an `Encoded` for every round."""

from typing import NamedTuple

import numpy as np

from tests.reference import END
from tests.reference.layers import eca, fca, gate, linear, lstm, mfb, mfb_attention, softmax


class Encoded(NamedTuple):
    context: np.ndarray
    history: np.ndarray = None
    question: tuple = None  # hidden and memory
    regions: np.ndarray = None


def _read(params, name, words, xp):
    return lstm(params["encoder"][name], params["embeddings"][np.array(words)], xp)


def _regions(weights, dialog):
    """At unit length, and projected."""
    if dialog.regions is None:
        return weights["regions"]["row"][None], weights["regions"]["row"][None]
    unit = dialog.regions / np.sqrt((dialog.regions**2).sum(axis=1, keepdims=True))
    return unit, linear(weights["regions"]["project"], unit)


def _rounds(params, dialog, xp):
    """V, H, the question's states and its last memory."""
    regions = xp.tanh(_regions(params["encoder"], dialog)[1])
    said, rows = dialog.caption, []
    for turn in dialog.rounds:
        rows.append(_read(params, "history_lstm", said, xp)[0][-1])
        yield regions, xp.stack(rows), *_read(params, "question_lstm", turn.question, xp)
        said = turn.question + turn.answer


def hacan(params, dialog, settings, xp=np):
    weights = params["encoder"]
    v = h = xp.zeros(settings.hidden_size)
    for regions, rows, words, memory in _rounds(params, dialog, xp):
        v, h, q = _hacan_round(weights, regions, rows, words, v, h, settings, xp)
        z = xp.tanh(
            linear(weights["fusion"], xp.concatenate([v, h * settings.fuse_history, q]))
        )  # Eq. 9
        yield Encoded(z, h, (words[-1], memory), regions)


def _hacan_round(weights, regions, rows, words, v, h, settings, xp):
    block = weights["blocks_0"]
    q = fca(block["fca_question"], words, xp=xp)  # Eq. 6
    if not settings.co_attention:
        return fca(block["fca_image"], regions, q, xp=xp), fca(block["fca_history"], rows, xp=xp), q
    opening = gate(weights["gate"], q, h, xp) if settings.history_gate else 0
    v, h = opening * v, opening * h  # Eq. 8
    for depth in range(settings.blocks):
        block = weights[f"blocks_{0 if settings.share_blocks else depth}"]
        vf = fca(block["fca_image"], regions, h, q, xp=xp)
        hf = fca(block["fca_history"], rows, v, q, xp=xp)
        qf = fca(block["fca_question"], words, v, h, xp=xp)
        if depth:
            vf, hf, qf = (vf + v) / 2, (hf + h) / 2, (qf + q) / 2
        v, h, q = vf, hf, qf
        if settings.eca_heads:
            v = eca(block["eca_image"], vf, hf, qf, xp)
            h = eca(block["eca_history"], hf, vf, qf, xp)
            q = eca(block["eca_question"], qf, vf, hf, xp)
    return v, h, q


def hciae(params, dialog, settings, xp=np):
    weights = params["encoder"]
    for regions, rows, words, memory in _rounds(params, dialog, xp):
        q = words[-1]
        h = fca(weights["history_attention"], rows, q, xp=xp)
        v = fca(weights["image_attention"], regions, q, h, xp=xp)
        e = xp.tanh(linear(weights["fusion"], xp.concatenate([q, h, v])))
        yield Encoded(e, h, (q, memory), regions)


def primary_stage(params, dialog, settings, xp=np):
    weights = params["encoder"]
    for regions, rows, words, memory in _rounds(params, dialog, xp):
        q = words[-1]
        h = mfb_attention(weights["history_attention"], rows, q, xp=xp)
        v = mfb_attention(weights["image_attention"], regions, q, h, xp=xp)
        yield Encoded(mfb(weights["fusion"], v, q, h, xp=xp), h, (q, memory), regions)


def late_fusion(params, dialog, settings, xp=np):
    weights, said = params["encoder"], dialog.caption
    features, projected = _regions(weights, dialog)
    fusion = xp.concatenate([weights["fusion"]["kernel"], weights["history_fusion"]["kernel"]])
    for turn in dialog.rounds:
        words, memory = _read(params, "question_lstm", turn.question, xp)
        q, h = words[-1], _read(params, "history_lstm", said, xp)[0][-1]
        v = softmax((q * projected) @ weights["score"], xp) @ features
        e = xp.tanh(xp.concatenate([v, q, h]) @ fusion + weights["fusion"]["bias"])
        yield Encoded(e, h, (q, memory), xp.tanh(projected))
        said = [*said, *turn.question, *turn.answer, END]


BY_NAME = {"hacan": hacan, "hciae": hciae, "mfb": primary_stage, "late_fusion": late_fusion}
