"""The transformer recipe, literally: a sequence of its own for each round and each option."""

import json
import math
from typing import NamedTuple

import jax.scipy.special
import numpy as np
import scipy.special
from safetensors.numpy import load_file

from tests.reference.layers import linear

CONTEXT, REGION, QUESTION, ANSWER = range(4)


class Scene(NamedTuple):
    regions: np.ndarray | None
    boxes: np.ndarray | None
    names: list
    caption: list
    rounds: list


def norm(x, weights, epsilon, xp=np):
    centred = x - x.mean(axis=-1, keepdims=True)
    unit = centred / xp.sqrt((centred**2).mean(axis=-1, keepdims=True) + epsilon)
    return unit * weights["scale"] + weights["bias"]


def attention(queries, keys, values, heads, sees, xp=np):
    outputs = []
    for q, k, v in zip(*(xp.split(own, heads, 1) for own in (queries, keys, values)), strict=True):
        weights = xp.exp(q @ k.T / math.sqrt(q.shape[1])) * sees
        outputs.append(weights / weights.sum(axis=1, keepdims=True) @ v)
    return xp.concatenate(outputs, axis=1)


def gelu(x, xp=np):
    erf = scipy.special.erf if xp is np else jax.scipy.special.erf
    return x * (1 + erf(x / math.sqrt(2))) / 2


def published_states(folder, ids, types):
    """The last hidden states of one text, straight from a published model's tensors."""
    config = json.loads((folder / "config.json").read_text())
    tensors = {
        name.removeprefix("bert.").removeprefix("roberta."): own
        for name, own in load_file(folder / "model.safetensors").items()
    }

    def dense(x, name):
        return x @ tensors[f"{name}.weight"].T + tensors[f"{name}.bias"]

    def normed(x, name):
        parts = ("gamma", "beta") if f"{name}.LayerNorm.gamma" in tensors else ("weight", "bias")
        scale, bias = (tensors[f"{name}.LayerNorm.{part}"] for part in parts)
        return norm(x, {"scale": scale, "bias": bias}, config["layer_norm_eps"])

    positions = np.arange(len(ids)) + 2 * (config["model_type"] == "roberta")
    rows = {"word": ids, "position": positions, "token_type": types}
    x = sum(tensors[f"embeddings.{name}_embeddings.weight"][own] for name, own in rows.items())
    x = normed(x, "embeddings")
    for layer in (f"encoder.layer.{number}" for number in range(config["num_hidden_layers"])):
        parts = (dense(x, f"{layer}.attention.self.{name}") for name in ("query", "key", "value"))
        attended = attention(*parts, config["num_attention_heads"], 1)
        x = normed(
            x + dense(attended, f"{layer}.attention.output.dense"), f"{layer}.attention.output"
        )
        inner = gelu(dense(x, f"{layer}.intermediate.dense"))
        x = normed(x + dense(inner, f"{layer}.output.dense"), f"{layer}.output")
    return x


def unit_words(table, xp=np):
    centred = table - table.mean(axis=0)
    return centred / xp.linalg.norm(centred, axis=1, keepdims=True)


def published_words(folder, ids):
    """The product's table of words has a row of zeros first, which counts in its mean."""
    table = load_file(folder / "model.safetensors")["embeddings.word_embeddings.weight"]
    return unit_words(np.pad(table, [(1, 0), (0, 0)]))[ids].sum(axis=0) / math.sqrt(len(ids))


class LiteralTransformer:
    """`history(dialog, t)` gives the first round that round t still sees."""

    def __init__(self, folder, params, xp=np, history=lambda dialog, t: 0):
        self.folder, self.params, self.xp, self.history = folder, params, xp, history
        self.config = json.loads((folder / "config.json").read_text())
        self.start, self.end = (1, 3) if self.config["model_type"] == "roberta" else (3, 4)
        self._vectors = {}

    def scores(self, dialog):
        """Each round's stage-one scores."""
        return [
            self.xp.stack([self._vector(own) for own in turn.options]) @ self.context(dialog, t)
            for t, turn in enumerate(dialog.rounds)
        ]

    def context(self, dialog, t, answer=None):
        weights, xp = self.params["encoder"], self.xp
        hidden, ids, roles, count = self._read(dialog, t, answer)
        mean = norm(hidden[-count:].mean(axis=0), weights["norm"], 1e-6, xp)
        if "shortcuts" not in weights:
            output = linear(weights["output"], mean)
            return output / math.sqrt(len(output))
        is_word, own = ~np.isin(ids, [0, self.start, self.end]), weights["shortcuts"]
        directions = unit_words(jax.lax.stop_gradient(self.params["pretrained"]["words"]), xp)[ids]
        said = xp.concatenate([hidden, directions * math.sqrt(len(mean))], axis=1)[roles == ANSWER]
        wording = linear(own["wording"], said).sum(axis=0) / math.sqrt(max(len(said), 1))
        output = linear(weights["output"], xp.concatenate([mean, wording])) / math.sqrt(len(mean))
        queries, keys = linear(own["query"], hidden[-count:]), linear(own["key"], hidden)
        taken = attention(queries, keys, directions, 1, is_word, xp)
        gates = 10 * (1 + linear(own["gate"], hidden[-count:]))
        return xp.concatenate([output, (gates * taken).mean(axis=0)])

    def correction(self, dialog, t, option):
        """What stage two adds to an option's score."""
        hidden, _, _, count = self._read(dialog, t, option)
        return hidden[-count:].mean(axis=0) @ self.params["reranker"]["score"]

    def _read(self, dialog, t, answer):
        """The sequence's hidden states, ids and roles, and the length of its last turn."""
        xp, weights = self.xp, self.params["pretrained"]
        turns = [([self.start, *dialog.names, self.end, *dialog.caption, self.end], CONTEXT)]
        for earlier in dialog.rounds[self.history(dialog, t) : t]:
            turns += [(earlier.question, QUESTION), (earlier.answer, ANSWER)]
        turns += [(dialog.rounds[t].question, QUESTION), *[(answer, ANSWER)] * bool(answer)]
        tokens = [(own, role, n) for n, (ids, role) in enumerate(turns) for own in ids]
        ids, roles, order = map(np.array, zip(*tokens, strict=True))
        x = weights["words"][ids] + weights["roles"][roles] + weights["positions"][: len(ids)]
        if dialog.regions is not None:
            x = xp.concatenate([self._regions(dialog), x])
            order, ids, roles = np.pad([order, ids, roles], [(0, 0), (len(dialog.regions), 0)])
        return self._layers(x, order[:, None] >= order), ids, roles, len(turns[-1][0])

    def _regions(self, dialog):
        own, tables = self.params["encoder"], self.params["pretrained"]
        unit = dialog.regions / np.linalg.norm(dialog.regions, axis=1, keepdims=True)
        boxes = np.array([[*box, (box[2] - box[0]) * (box[3] - box[1])] for box in dialog.boxes])
        shared = tables["words"][0] + tables["roles"][REGION] + tables["positions"][0]
        return linear(own["features"], unit) + linear(own["boxes"], boxes) + shared

    def _layers(self, x, sees):
        xp, epsilon, weights = self.xp, self.config["layer_norm_eps"], self.params["pretrained"]
        x = norm(x, weights["norm"], epsilon, xp)
        for number in range(self.config["num_hidden_layers"]):
            layer = jax.tree.map(lambda own, n=number: own[n], weights["transformer"]["layers"])
            parts = xp.split(linear(layer["projections"], x), 3, 1)
            attended = attention(*parts, self.config["num_attention_heads"], sees, xp)
            x = norm(x + linear(layer["attended"], attended), layer["attention_norm"], epsilon, xp)
            inner = gelu(linear(layer["widen"], x), xp)
            x = norm(x + linear(layer["narrow"], inner), layer["mlp_norm"], epsilon, xp)
        return x

    def _vector(self, option):
        if tuple(option) not in self._vectors:
            xp, weights = self.xp, self.params["candidates"]
            ids = np.array([self.start, *option, self.end]) - 1
            frozen = published_states(self.folder, ids, 0 * ids).mean(axis=0).astype(np.float16)
            frozen = norm(frozen.astype(np.float32), {"scale": 1, "bias": 0}, 1e-5)
            bag = weights["pieces"][np.array(option)].sum(axis=0) / math.sqrt(len(option))
            joined = xp.concatenate([frozen, bag + weights["lengths"][len(option)]])
            inner = gelu(linear(weights["widen"], joined), xp)
            words = published_words(self.folder, option).astype(np.float16)
            meaning = 0.3 * frozen + linear(weights["narrow"], inner)
            self._vectors[tuple(option)] = xp.concatenate([meaning, words])
        return self._vectors[tuple(option)]
