"""Tiny random Llama and Idefics3 models in the published layouts. A byte is a token by default."""

import ml_dtypes
import numpy as np
from safetensors.numpy import save_file

from tests.samples import write_json

WIDTH, HEADS, KEY_HEADS, HEAD_WIDTH, DEPTH, INNER = 12, 4, 2, 6, 2, 10
VISION_WIDTH, SIDE, PATCH, MERGED = 8, 16, 4, 2
SPECIAL = ["<s>", "<end>", "<image>", "<fake_token_around_image>", "<global-img>"]
START, END, IMAGE, AROUND, GLOBAL = range(256, 256 + len(SPECIAL))
TEMPLATE = (
    "{{ bos_token }}{% for turn in messages %}{{ turn.role[0] }}:"
    "{% if turn.content is string %}{{ turn.content }}{% else %}{% for part in turn.content %}"
    "{{ part.text if part.type == 'text' else '<image>' }}{% endfor %}{% endif %}"
    "{{ eos_token }}/{% endfor %}{{ 'a:' * add_generation_prompt }}"
)


def _tokenizer(words):
    # A byte that has no visible character is spelt with the next one past Latin-1.
    hidden = [own for own in range(256) if not chr(own).isprintable() or own == ord(" ")]
    letters = [chr(256 + hidden.index(own) if own in hidden else own) for own in range(256)]
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True}
    spelt = ["".join(letters[own] for own in word.encode()) for word in words]
    vocabulary = {piece: number for number, piece in enumerate(letters + SPECIAL + spelt)}
    return {
        "version": "1.0",
        "added_tokens": [
            {"id": vocabulary[own], "content": own, "special": True, **flags} for own in SPECIAL
        ],
        "pre_tokenizer": level,
        "decoder": level,
        "model": {"type": "BPE", "vocab": vocabulary, "merges": [], "ignore_merges": True},
    }


def _text_shapes(prefix, width):
    queries, keys = HEADS * HEAD_WIDTH, KEY_HEADS * HEAD_WIDTH
    layer = {
        "self_attn.q_proj": (queries, width),
        "self_attn.k_proj": (keys, width),
        "self_attn.v_proj": (keys, width),
        "self_attn.o_proj": (width, queries),
        "mlp.gate_proj": (INNER, width),
        "mlp.up_proj": (INNER, width),
        "mlp.down_proj": (width, INNER),
        "input_layernorm": (width,),
        "post_attention_layernorm": (width,),
    }
    shapes = {f"layers.{n}.{name}": own for n in range(DEPTH) for name, own in layer.items()}
    shapes |= {"embed_tokens": (GLOBAL + 1, width), "norm": (width,)}
    return {f"{prefix}.{name}.weight": own for name, own in shapes.items()}


def _vision_shapes(text_width):
    width = VISION_WIDTH
    layer = {f"self_attn.{name}_proj": (width, width) for name in ("q", "k", "v", "out")}
    layer |= {"mlp.fc1": (INNER, width), "mlp.fc2": (width, INNER)}
    layer |= {"layer_norm1": (width,), "layer_norm2": (width,)}
    parts = {f"encoder.layers.{n}.{name}": own for n in range(DEPTH) for name, own in layer.items()}
    parts |= {"embeddings.patch_embedding": (width, 3, PATCH, PATCH), "post_layernorm": (width,)}
    shapes = {f"{name}.weight": own for name, own in parts.items()}
    shapes |= {f"{name}.bias": own[:1] for name, own in parts.items()}
    shapes["embeddings.position_embedding.weight"] = (SIDE // PATCH) ** 2, width
    return {f"model.vision_model.{name}": own for name, own in shapes.items()} | {
        "model.connector.modality_projection.proj.weight": (text_width, width * MERGED**2),
        "lm_head.weight": (GLOBAL + 1, text_width),
    }


def write_llama(folder, sees=False, positions=1024, width=WIDTH, words=(), **more):
    folder.mkdir(parents=True, exist_ok=True)
    text = {
        "model_type": "llama",
        "num_hidden_layers": DEPTH,
        "num_attention_heads": HEADS,
        "rms_norm_eps": 1e-5,
        "rope_theta": 500,
        "max_position_embeddings": positions,
        **more,
    }
    config, shapes = text | {"tie_word_embeddings": True}, _text_shapes("model", width)
    if sees:
        vision = {"num_hidden_layers": DEPTH, "num_attention_heads": 2}
        config = {"model_type": "idefics3", "text_config": text, "vision_config": vision}
        shapes = _text_shapes("model.text_model", width) | _vision_shapes(width)
        colours = {"image_mean": [0.4, 0.5, 0.6], "image_std": [0.5, 0.3, 0.4]}
        processor = {"size": {"longest_edge": 50}, "resample": 1, **colours}
        write_json(folder / "preprocessor_config.json", processor)
    for name in shapes.keys() & {"lm_head.weight", "model.text_model.embed_tokens.weight"}:
        shapes[name] = GLOBAL + 1 + len(words), width
    rng = np.random.default_rng(0)
    tensors = {
        name: rng.normal(name.endswith(".weight") and len(shape) == 1, 0.4, shape)
        for name, shape in shapes.items()
    }
    for name in (own for own in tensors if own.endswith("_proj.weight") and "vision" not in own):
        tensors[name] *= WIDTH / width  # A wide model's layers would drown its embeddings.
    save_file(
        {name: own.astype(ml_dtypes.bfloat16) for name, own in tensors.items()},
        folder / "model.safetensors",
    )
    names = {"bos_token": {"content": "<s>"}, "eos_token": "<end>"}
    write_json(folder / "tokenizer_config.json", names | {"chat_template": TEMPLATE})
    write_json(folder / "tokenizer.json", _tokenizer(words))
    write_json(folder / "config.json", config)
    return folder


def prompt_ids(turns, sees=False):
    """What `TEMPLATE` makes of those turns, up to the model's next answer."""
    image = [AROUND, GLOBAL, *[IMAGE] * (SIDE // PATCH // MERGED) ** 2, AROUND] * sees
    ids = [START]
    for n, turn in enumerate(turns):
        ids += [*(b"u:", b"a:")[n % 2], *image * (n == 0), *turn.encode(), END, *b"/"]
    return [*ids, *b"a:"]
