"""Llama and Idefics3, literally: every text is read whole, straight from the published tensors."""

import json

import numpy as np
from PIL import Image
from safetensors.numpy import load_file
from scipy.special import expit, log_softmax

from tests import tiny_llama as tiny
from tests.reference.transformer import attention, norm


class LiteralLanguageModel:
    def __init__(self, folder, photo=None):
        self.tensors = {
            k: v.astype(float) for k, v in load_file(folder / "model.safetensors").items()
        }
        config = json.loads((folder / "config.json").read_text())
        self.config = config.get("text_config", config)
        self.prefix = "model.text_model" if "text_config" in config else "model"
        self.image = None if photo is None else self._image(photo)

    def likelihood(self, prompt, answer):
        ids = [*prompt, *answer, tiny.END]
        scores = self.next_scores(ids)
        return sum(scores[at - 1, ids[at]] for at in range(len(prompt), len(ids)))

    def greedy(self, prompt, most):
        ids = []
        while len(ids) < most and not (ids and ids[-1] >= tiny.START):
            ids.append(int(self.next_scores([*prompt, *ids])[-1].argmax()))
        return ids

    def next_scores(self, ids):
        table = self.tensors[f"{self.prefix}.embed_tokens.weight"]
        x = table[ids]
        if self.image is not None:
            x[np.flatnonzero(np.equal(ids, tiny.IMAGE))[: len(self.image)]] = self.image
        for layer in (f"{self.prefix}.layers.{n}" for n in range(tiny.DEPTH)):
            h = self._rms(x, f"{layer}.input_layernorm")
            q, k, v = (
                self._dense(h, f"{layer}.self_attn.{name}_proj").reshape(
                    len(x), -1, tiny.HEAD_WIDTH
                )
                for name in "qkv"
            )
            k, v = (np.repeat(own, tiny.HEADS // tiny.KEY_HEADS, axis=1) for own in (k, v))
            flat = (own.reshape(len(x), -1) for own in (self._turned(q), self._turned(k), v))
            attended = attention(*flat, tiny.HEADS, np.tri(len(x)))
            x = x + self._dense(attended, f"{layer}.self_attn.o_proj")
            h = self._rms(x, f"{layer}.post_attention_layernorm")
            gate, up = (self._dense(h, f"{layer}.mlp.{name}_proj") for name in ("gate", "up"))
            x = x + self._dense(gate * expit(gate) * up, f"{layer}.mlp.down_proj")
        output = self.tensors.get("lm_head.weight", table)
        return log_softmax(self._rms(x, f"{self.prefix}.norm") @ output.T, axis=-1)

    def _turned(self, heads):
        half = tiny.HEAD_WIDTH // 2
        speeds = [self._speed(self.config["rope_theta"] ** (-i / half)) for i in range(half)]
        pairs = heads[..., :half] + 1j * heads[..., half:]
        pairs *= np.exp(1j * np.outer(np.arange(len(heads)), speeds))[:, None]
        return np.concatenate([pairs.real, pairs.imag], axis=-1)

    def _speed(self, plain):
        if not (rope := self.config.get("rope_scaling")):
            return plain
        low, high = rope["low_freq_factor"], rope["high_freq_factor"]
        waves = rope["original_max_position_embeddings"] / (2 * np.pi / plain)
        share = min(max((waves - low) / (high - low), 0), 1)
        return share * plain + (1 - share) * plain / rope["factor"]

    def _dense(self, x, name):
        return x @ self.tensors[f"{name}.weight"].T + self.tensors.get(f"{name}.bias", 0)

    def _rms(self, x, name):
        return x / np.sqrt((x**2).mean(-1, keepdims=True) + 1e-5) * self.tensors[f"{name}.weight"]

    def _norm(self, x, name):
        scale, bias = (self.tensors[f"{name}.{part}"] for part in ("weight", "bias"))
        return norm(x, {"scale": scale, "bias": bias}, 1e-6)

    def _image(self, photo):
        """Takes a photo of 30 x 20 pixels."""
        square = photo.resize((50, 34), Image.LANCZOS).resize((tiny.SIDE,) * 2, Image.LANCZOS)
        pixels = (np.asarray(square) / 255 - [0.4, 0.5, 0.6]) / [0.5, 0.3, 0.4]
        vision, count, patch = "model.vision_model", tiny.SIDE // tiny.PATCH, tiny.PATCH
        kernel, bias = (
            self.tensors[f"{vision}.embeddings.patch_embedding.{own}"] for own in ("weight", "bias")
        )
        x = self.tensors[f"{vision}.embeddings.position_embedding.weight"] + [
            np.einsum("ochw,hwc->o", kernel, pixels[r * patch :, c * patch :][:patch, :patch])
            + bias
            for r, c in np.ndindex(count, count)
        ]
        for layer in (f"{vision}.encoder.layers.{n}" for n in range(tiny.DEPTH)):
            h = self._norm(x, f"{layer}.layer_norm1")
            parts = (self._dense(h, f"{layer}.self_attn.{name}_proj") for name in "qkv")
            x = x + self._dense(attention(*parts, 2, 1), f"{layer}.self_attn.out_proj")
            h = self._dense(self._norm(x, f"{layer}.layer_norm2"), f"{layer}.mlp.fc1")
            h = h * (1 + np.tanh(np.sqrt(2 / np.pi) * (h + 0.044715 * h**3))) / 2
            x = x + self._dense(h, f"{layer}.mlp.fc2")
        grid = self._norm(x, f"{vision}.post_layernorm").reshape(count, count, -1)
        merged = [grid[2 * r : 2 * r + 2, 2 * c : 2 * c + 2].ravel() for r, c in np.ndindex(2, 2)]
        return self._dense(np.array(merged), "model.connector.modality_projection.proj")
