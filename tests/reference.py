"""The HAST paper, literally: one dialog, one round and one word at a time, with no padding.

It shares nothing with the product but the weights' names. It computes with NumPy, or with
`jax.numpy` when a gradient is wanted.
"""

from typing import NamedTuple

import numpy as np


class Round(NamedTuple):
    question: list
    answer: list
    options: list
    target: int


class Dialog(NamedTuple):
    regions: np.ndarray | None
    caption: list
    rounds: list


def linear(weights, x):
    return x @ weights["kernel"] + weights.get("bias", 0)


def sigmoid(x, xp=np):
    return 1 / (1 + xp.exp(-x))


def softmax(x, xp=np):
    return xp.exp(x) / xp.exp(x).sum()


def lstm(weights, inputs, xp=np):
    """The top layer's hidden state after each input."""
    for layer in range(len(weights) // 2):
        recurrent = weights[f"recurrent_{layer}"]
        hidden = memory = xp.zeros(len(recurrent))
        outputs = []
        for x in inputs:
            gates = linear(weights[f"input_{layer}"], x) + hidden @ recurrent
            i, f, g, o = gates.reshape(4, -1)
            memory = sigmoid(f, xp) * memory + sigmoid(i, xp) * xp.tanh(g)
            hidden = sigmoid(o, xp) * xp.tanh(memory)
            outputs.append(hidden)
        inputs = outputs
    return xp.stack(inputs)


def fca(weights, items, *guidances, xp=np):
    """Eq. 1-3."""
    inner, size = linear(weights["key"], items), items.shape[1]
    for n, guidance in enumerate(guidances):
        inner = inner + guidance @ weights["guide"]["kernel"][n * size : (n + 1) * size]
    return softmax(xp.tanh(inner) @ weights["score"], xp) @ items


def eca(weights, feature, first, second, xp=np):
    """Eq. 4-5."""
    w2, w3 = xp.split(weights["guide"]["kernel"], 2)
    total = 0
    for scale, mix in zip(weights["scale"], weights["mix"], strict=True):
        total = total + mix * xp.tanh(scale * feature + first @ w2 + second @ w3)
    return sigmoid(total, xp) * feature


def gate(weights, question, history, xp=np):
    """Eq. 7, and the sigmoid of Eq. 8."""
    joined = xp.concatenate(
        [linear(weights["question"], question), linear(weights["history"], history)]
    )
    hidden = xp.tanh(linear(weights["hidden"], xp.tanh(joined)))
    return sigmoid(linear(weights["output"], hidden), xp)


def hacan(params, dialog, settings, xp=np):
    """Each round's z."""
    weights, embeddings = params["encoder"], params["embeddings"]
    if dialog.regions is None:
        regions = weights["regions"]["row"][None]
    else:
        unit = dialog.regions / np.sqrt((dialog.regions**2).sum(axis=1, keepdims=True))
        regions = xp.tanh(linear(weights["regions"]["project"], unit))

    said, rows, encodings = dialog.caption, [], []
    v = h = xp.zeros(settings.hidden_size)
    for turn in dialog.rounds:
        rows.append(lstm(weights["history_lstm"], embeddings[np.array(said)], xp)[-1])
        words = lstm(weights["question_lstm"], embeddings[np.array(turn.question)], xp)
        v, h, q = _hacan_round(weights, regions, xp.stack(rows), words, v, h, settings, xp)
        encodings.append(xp.tanh(linear(weights["fusion"], xp.concatenate([v, h, q]))))  # Eq. 9
        said = turn.question + turn.answer
    return encodings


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


def scores(encode, params, dialog, xp=np):
    """Each round's scores of its options, Section 3.3."""
    weights, vectors = params["candidates"], {}

    def vector(option):
        if option not in vectors:
            states = lstm(weights["lstm"], params["embeddings"][np.array(option)], xp)
            vectors[option] = fca(weights["attention"], states, xp=xp)
        return vectors[option]

    return [
        xp.stack([vector(tuple(option)) for option in turn.options]) @ z
        for turn, z in zip(dialog.rounds, encode(params, dialog, xp=xp), strict=True)
    ]


def n_pair_loss(scores, target, xp=np):
    """Sohn's form: log(1 + the sum over wrong answers of exp(wrong - true))."""
    return xp.log(1 + xp.exp(xp.delete(scores, target) - scores[target]).sum())


def rank(scores, option):
    return 1 + sorted(range(len(scores)), key=lambda other: (-scores[other], other)).index(option)


def advantages(encode, params, dialog, top_k, renormalize):
    """Algorithm 1: each round's mean A(t'), with every tampered dialog built and run anew."""
    gold = scores(encode, params, dialog)
    means = []
    for t, turn in enumerate(dialog.rounds[:-1]):
        p = softmax(gold[t])
        adverse = [i for i in np.argsort(-p, kind="stable") if i != turn.target][:top_k]
        p = p / p[adverse].sum() if renormalize else p
        later = range(t + 1, len(dialog.rounds))
        advantage = {u: 1 / rank(gold[u], dialog.rounds[u].target) for u in later}
        for i in adverse:
            rounds = list(dialog.rounds)
            rounds[t] = turn._replace(answer=turn.options[i])
            tampered = scores(encode, params, dialog._replace(rounds=rounds))
            for u in later:
                advantage[u] -= p[i] / rank(tampered[u], rounds[u].target)  # Eq. 10
        means.append(sum(advantage.values()) / len(later))
    return [*means, 0.0]


def hast_objective(encode, params, dialog, means, alpha, xp):
    """The J of Eq. 11-12, which training raises, summed over the dialog's rounds."""
    total = 0
    for turn, s, mean in zip(dialog.rounds, scores(encode, params, dialog, xp), means, strict=True):
        log_p = xp.log(softmax(s, xp)[turn.target])
        total += log_p * mean - alpha * n_pair_loss(s, turn.target, xp)
    return total
