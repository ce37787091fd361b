import numpy as np


def linear(weights, x):
    return x @ weights["kernel"] + weights.get("bias", 0)


def sigmoid(x, xp=np):
    return 1 / (1 + xp.exp(-x))


def softmax(x, xp=np):
    return xp.exp(x) / xp.exp(x).sum()


def lstm(weights, inputs, xp=np, start=None):
    """The top layer's hidden state after each input, and its last memory."""
    for layer in range(len(weights) // 2):
        recurrent = weights[f"recurrent_{layer}"]
        hidden, memory = start or (xp.zeros(len(recurrent)),) * 2
        outputs = []
        for x in inputs:
            gates = linear(weights[f"input_{layer}"], x) + hidden @ recurrent
            i, f, g, o = gates.reshape(4, -1)
            memory = sigmoid(f, xp) * memory + sigmoid(i, xp) * xp.tanh(g)
            hidden = sigmoid(o, xp) * xp.tanh(memory)
            outputs.append(hidden)
        inputs = outputs
    return xp.stack(inputs), memory


def fca(weights, items, *guidances, xp=np):
    """HAST Eq. 1-3."""
    inner, size = linear(weights["key"], items), items.shape[1]
    for n, guidance in enumerate(guidances):
        inner = inner + guidance @ weights["guide"]["kernel"][n * size : (n + 1) * size]
    return softmax(xp.tanh(inner) @ weights["score"], xp) @ items


def eca(weights, feature, first, second, xp=np):
    """HAST Eq. 4-5."""
    w2, w3 = xp.split(weights["guide"]["kernel"], 2)
    total = 0
    for scale, mix in zip(weights["scale"], weights["mix"], strict=True):
        total = total + mix * xp.tanh(scale * feature + first @ w2 + second @ w3)
    return sigmoid(total, xp) * feature


def gate(weights, question, history, xp=np):
    """HAST Eq. 7, and the sigmoid of Eq. 8."""
    joined = xp.concatenate(
        [linear(weights["question"], question), linear(weights["history"], history)]
    )
    hidden = xp.tanh(linear(weights["hidden"], xp.tanh(joined)))
    return sigmoid(linear(weights["output"], hidden), xp)


def mfb(weights, y, *parts, xp=np, factors=2):
    """Synergistic Eq. 1, for X joined from `parts`."""
    u = xp.concatenate([weights[f"guide_{n}"]["kernel"] for n in range(len(parts))])
    pairs = zip(
        xp.split(u, factors, 1), xp.split(weights["key"]["kernel"], factors, 1), strict=True
    )
    z = sum((xp.concatenate(parts) @ u_i) * (y @ v_i) for u_i, v_i in pairs)
    z = xp.sign(z) * xp.abs(z) ** 0.5
    return z / xp.linalg.norm(z)


def mfb_attention(weights, items, *parts, xp=np):
    """Synergistic Eq. 2-4."""
    z = xp.stack([mfb(weights, item, *parts, xp=xp) for item in items])
    return softmax(z @ weights["score"], xp) @ items
