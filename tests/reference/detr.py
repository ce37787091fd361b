"""DETR, literally: one photo without padding, straight from the published tensors."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.special import expit, softmax

from tests.reference.transformer import attention, norm

RESNET = "model.backbone.conv_encoder.model"


def windows(maps, side, step, fill=0):
    padded = np.pad(maps, [(0, 0), *[(side // 2,) * 2] * 2], constant_values=fill)
    return sliding_window_view(padded, (side, side), axis=(1, 2))[:, ::step, ::step]


def resnet(w, x, depths):
    def layer(x, convolution, batch_norm, step=1):
        kernel = w[f"{RESNET}.{convolution}.weight"]
        x = np.einsum("iyxrc,oirc->oyx", windows(x, kernel.shape[2], step), kernel, optimize=True)
        parts = "running_mean", "running_var", "weight", "bias"
        mean, variance, scale, shift = (
            w[f"{RESNET}.{batch_norm}.{p}"][:, None, None] for p in parts
        )
        return (x - mean) / np.sqrt(variance + 1e-5) * scale + shift

    x = windows(layer(x, "conv1", "bn1", 2).clip(0), 3, 2, -np.inf).max(axis=(-2, -1))
    for stage, depth in enumerate(depths, start=1):
        for block in range(depth):
            at, step = f"layer{stage}.{block}", 2 if stage > 1 and not block else 1
            inner = layer(x, f"{at}.conv1", f"{at}.bn1").clip(0)
            inner = layer(inner, f"{at}.conv2", f"{at}.bn2", step).clip(0)
            if not block:
                x = layer(x, f"{at}.downsample.0", f"{at}.downsample.1", step)
            x = (x + layer(inner, f"{at}.conv3", f"{at}.bn3")).clip(0)
    return x


def detr(w, pixels, depths, layers, heads):
    """Takes pixels [3, rows, columns], and returns vectors, probabilities and corners."""

    def linear(name, x):
        return x @ w[f"{name}.weight"].reshape(-1, x.shape[1]).T + w[f"{name}.bias"]

    def normed(name, x):
        return norm(x, {"scale": w[f"{name}.weight"], "bias": w[f"{name}.bias"]}, 1e-5)

    def attend(name, x, *inputs):
        parts = (linear(f"{name}.{p}_proj", own) for p, own in zip("qkv", inputs, strict=True))
        attended = linear(f"{name}.out_proj", attention(*parts, heads, 1))
        return normed(f"{name}_layer_norm", x + attended)

    def mlp(name, x):
        inner = linear(f"{name}.fc1", x).clip(0)
        return normed(f"{name}.final_layer_norm", x + linear(f"{name}.fc2", inner))

    maps = resnet(w, pixels, depths)
    x = linear("model.input_projection", maps.reshape(len(maps), -1).T)
    half, sides = x.shape[1] // 2, maps.shape[1:]

    def waves(place, count):
        angles = [2 * np.pi * (place + 1) / count / 1e4 ** (i // 2 * 2 / half) for i in range(half)]
        return [np.cos(angle) if i % 2 else np.sin(angle) for i, angle in enumerate(angles)]

    places = np.array([waves(r, sides[0]) + waves(c, sides[1]) for r, c in np.ndindex(sides)])
    for name in (f"model.encoder.layers.{n}" for n in range(layers)):
        x = mlp(name, attend(f"{name}.self_attn", x, x + places, x + places, x))
    queries = w["model.query_position_embeddings.weight"]
    y = np.zeros_like(queries)
    for name in (f"model.decoder.layers.{n}" for n in range(layers)):
        y = attend(f"{name}.self_attn", y, y + queries, y + queries, y)
        y = mlp(name, attend(f"{name}.encoder_attn", y, y + queries, x + places, x))
    y = normed("model.decoder.layernorm", y)
    hidden = linear("bbox_predictor.layers.1", linear("bbox_predictor.layers.0", y).clip(0))
    centres, sizes = np.split(expit(linear("bbox_predictor.layers.2", hidden.clip(0))), 2, axis=1)
    corners = np.hstack([centres - sizes / 2, centres + sizes / 2])
    return y, softmax(linear("class_labels_classifier", y), axis=1), corners
