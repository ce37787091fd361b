"""Published models: their files, their tokenizers and their hidden states."""

import json
import pickle

import huggingface_hub
import jax
import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from hast_jax.data.trunk import Role
from hast_jax.errors import UserError
from hast_jax.models.layers.arithmetic import Arithmetic
from hast_jax.models.text.sentence_vectors import SentenceVectors
from hast_jax.models.transformer.bert import Bert, Tokens, load_bert
from hast_jax.models.transformer.layers import Sight
from hast_jax.pretrained.pieces import PieceTokenizer
from hast_jax.pretrained.published import Published
from tests.reference.transformer import published_states, published_words
from tests.samples import write_json
from tests.tiny_bert import pieces, write_bert

LAYOUTS = {
    "bare": {},
    "with a head": {"prefix": "bert.", "norm": ("gamma", "beta")},
    "roberta": {"family": "roberta", "prefix": "roberta."},
}


def opened(folder):
    published = Published.find(str(folder))
    return PieceTokenizer.of(published), load_bert(published)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_hidden_states_equal_the_literal_ones(tmp_path, layout):
    tokenizer, weights = opened(write_bert(tmp_path, positions=12, **LAYOUTS[layout]))
    ids = tokenizer.add_start_end(np.array([pieces("is the dog red ? no it is a cat")]))
    is_answer = np.arange(12) > 5
    tokens = Tokens(ids, np.arange(12)[None], np.where(is_answer, Role.ANSWER, Role.QUESTION)[None])
    read = jax.jit(Bert.of(tokenizer.published, Arithmetic()).apply)
    expected = published_states(tmp_path, ids[0] - 1, is_answer * int(layout != "roberta"))
    np.testing.assert_allclose(
        read({"params": weights}, tokens, Sight())[0][0], expected, atol=1e-5
    )


def test_weights_in_bfloat16_are_read(tmp_path):
    path = write_bert(tmp_path) / "model.safetensors"
    _, exact = opened(tmp_path)
    save_file({name: own.astype(ml_dtypes.bfloat16) for name, own in load_file(path).items()}, path)
    np.testing.assert_allclose(opened(tmp_path)[1]["words"], exact["words"], rtol=2**-8)


@pytest.mark.parametrize("family", ["bert", "roberta"])
def test_text_becomes_the_models_own_pieces(tmp_path, family):
    tokenizer, _ = opened(write_bert(tmp_path, family))
    unknown = tokenizer.words[tokenizer.unknown]
    assert tokenizer.split(" Is it\ttwo  DOGS ??", "questions") == "is it two dog ##s ?".split()
    assert tokenizer.split("有狗吗\N{FULLWIDTH QUESTION MARK}", "questions") == [*"有狗吗?"]
    assert tokenizer.split("red \ud800", "answers") == ["red", "?"]
    assert set(tokenizer.split("[SEP] [PAD] </s> <pad>", "answers")) == {unknown, "/"}
    assert tokenizer.text([tokenizer.start, *pieces("two dog ##s"), 0]) == "two dogs"


def test_remembered_vectors_are_those_of_the_published_weights(tmp_path, monkeypatch):
    tokenizer, _ = opened(write_bert(tmp_path, seed=5))
    sentences = [pieces(text) for text in ("yes", "a big red dog", "dog red big a", "no")]
    words = np.array([own + [0] * (5 - len(own)) for own in [*sentences, []]])
    framed = (np.array([tokenizer.start, *own, tokenizer.end]) - 1 for own in sentences)
    expected = [
        np.r_[published_states(tmp_path, ids, 0 * ids).mean(axis=0), published_words(tmp_path, own)]
        for ids, own in zip(framed, sentences, strict=True)
    ]
    vectors = SentenceVectors(tokenizer)
    vectors.remember(words[2::-1, :4])
    np.testing.assert_allclose(vectors(words), [*expected, 0 * expected[0]], atol=2e-3)

    monkeypatch.setattr(SentenceVectors, "_computed", None)
    (from_cache := SentenceVectors(tokenizer)).remember(words[2::-1, :4])
    for_worker = pickle.dumps(from_cache)
    assert from_cache(words[:1]).tobytes() not in for_worker
    np.testing.assert_allclose(pickle.loads(for_worker)(words[:3]), expected[:3], atol=2e-3)


def test_the_digest_covers_every_file_but_not_the_folders_name(tmp_path):
    digest = Published(write_bert(tmp_path / "first")).digest
    folder = write_bert(tmp_path / "second")
    assert Published(folder).digest == digest
    digests = {digest}
    for change in (configured(num_attention_heads=4), shortened("tokenizer.json")):
        change(folder)
        digests.add(Published(folder).digest)
    assert len(digests) == 3


def configured(**changes):
    def change(folder):
        path = folder / "config.json"
        write_json(path, json.loads(path.read_text()) | changes)

    return change


def with_one_bias(folder):
    """NumPy would broadcast this tensor to the right shape."""
    tensors, name = load_file(folder / "model.safetensors"), "embeddings.LayerNorm.bias"
    save_file(tensors | {name: tensors[name][:1]}, folder / "model.safetensors")


def shortened(name):
    return lambda folder: (folder / name).write_bytes((folder / name).read_bytes()[:-9])


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda folder: (folder / "tokenizer.json").unlink(), "tokenizer.json does not exist"),
        (lambda folder: (folder / "model.safetensors").unlink(), "safetensors does not exist"),
        (shortened("tokenizer.json"), "tokenizer.json is cut off"),
        (shortened("model.safetensors"), "model.safetensors is cut off"),
        (configured(model_type="gpt2"), "model_type gpt2, but .* bert, roberta"),
        (configured(hidden_act="relu"), "its activation is relu"),
        (configured(position_embedding_type="relative_key"), "its positions are relative_key"),
        (configured(vocab_size=10), "not the tokenizer of"),
        (configured(vocab_size=500), "its shapes are not those of the config"),
        (with_one_bias, "its shapes are not those of the config"),
        (configured(max_position_embeddings=None), "must give max_position_embeddings"),
        (configured(num_hidden_layers=3), r"it has no encoder\.layer\.2"),
    ],
)
def test_an_unsuitable_folder_is_refused_with_the_cause(tmp_path, damage, message):
    damage(write_bert(tmp_path))
    with pytest.raises(UserError, match=message):
        opened(tmp_path)


def test_a_name_is_downloaded_from_one_commit_and_an_unsuitable_one_no_further(
    tmp_path, monkeypatch
):
    folder, asked = write_bert(tmp_path / "0abc"), []

    def download(repository, name, revision):
        asked.append((repository, name, revision))
        return folder / name

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    assert Published.find("some/bert@v2").folder == folder
    assert [revision for *_, revision in asked] == ["v2", "0abc", "0abc"]

    configured(model_type="gpt2")(folder)
    with pytest.raises(UserError, match="model_type gpt2"):
        Published.find("some/gpt")
    assert asked[3:] == [("some/gpt", "config.json", "main")]


def test_a_failed_download_says_how_to_give_a_folder(monkeypatch):
    def offline(*_, **__):
        raise ConnectionError("many lines")

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", offline)
    with pytest.raises(
        UserError, match=r"folder that has .*tokenizer.json, .* model\.pretrained\.$"
    ):
        Published.find("some/bert")
