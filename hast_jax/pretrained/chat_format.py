"""A dialog as the ids that a published chat model expects, through its own template."""

import itertools
import re
from collections.abc import Sequence
from typing import Any, NoReturn

import jinja2
import jinja2.sandbox

from hast_jax.core.files import read_json
from hast_jax.errors import UserError
from hast_jax.pretrained.chat_model import TOKENIZER_CONFIG, ChatModel
from hast_jax.pretrained.pieces import read_tokenizer
from hast_jax.pretrained.published import TOKENIZER

IMAGE = "<image>"
_AROUND_IMAGE = "<fake_token_around_image>"
_MOST_POSITIONS = 2048  # Every step of a chat attends over a cache of this length.

type Ids = tuple[int, ...]


class ChatFormat:
    """Turns alternate between the user and the model, and the user has the first."""

    def __init__(self, published: ChatModel) -> None:
        self.published, self._tokenizer = published, read_tokenizer(published.folder / TOKENIZER)
        vocabulary = self._tokenizer.get_vocab()
        self.pieces = sorted(vocabulary, key=vocabulary.__getitem__)
        added = self._tokenizer.added_tokens
        special = {token.content: own for own, token in added.items() if token.special}
        self.special, self.image_id = frozenset(special.values()), special.get(IMAGE)
        self._special_start = re.compile(f"(?={'|'.join(map(re.escape, special))})(.)")
        with published.consistent():
            positions = published.text_config.get("max_position_embeddings", _MOST_POSITIONS)
            self.positions: int = min(positions, _MOST_POSITIONS)
            config = read_json(published.folder / TOKENIZER_CONFIG)
            self._names = {name: _spelling(config.get(name)) for name in ("bos_token", "eos_token")}
            try:
                self._template = _SANDBOX.from_string(published.template())
            except jinja2.TemplateError as error:
                self._refuse(error)
        self._opening = self.prompt(["?"])
        self.end = self._with_end("A")[-1]

    def __reduce__(self) -> tuple[Any, ...]:
        """A compiled template cannot be pickled, so each worker process compiles its own."""
        return ChatFormat, (self.published,)

    def prompt(self, turns: Sequence[str], image_tokens: int = 0) -> Ids:
        """Returns the ids up to the model's next answer. An image comes before the first turn."""
        text = self._render(turns, image=bool(image_tokens))
        tile = f"{_AROUND_IMAGE}<global-img>{IMAGE * image_tokens}{_AROUND_IMAGE}"
        return self._encode(text.replace(IMAGE, tile) if image_tokens else text)

    def answer(self, text: str) -> Ids:
        """Returns the ids that follow a prompt if the model says that text, without the end."""
        return self._with_end(text)[:-1]

    def encode_all(self, texts: Sequence[str]) -> list[list[int]]:
        """Returns the ids of texts as they are, outside any dialog."""
        valid = [text.encode(errors="replace").decode() for text in texts]
        return [own.ids for own in self._tokenizer.encode_batch(valid, add_special_tokens=False)]

    def text(self, ids: Sequence[int]) -> str:
        return self._tokenizer.decode(list(ids))

    def _with_end(self, answer: str) -> Ids:
        """Returns the ids of the answer in a dialog of one round, and the token that ends it."""
        ids = self._encode(self._render(["?", answer]))
        rest = ids[len(self._opening) :]
        length = len(list(itertools.takewhile(lambda own: own not in self.special, rest)))
        if ids[: len(self._opening)] != self._opening or length == len(rest):
            self._refuse("an answer must continue its prompt, and end in a special token")
        return rest[: length + 1]

    def _encode(self, text: str) -> Ids:
        return tuple(self._tokenizer.encode(text, add_special_tokens=False).ids)

    def _render(self, turns: Sequence[str], image: bool = False) -> str:
        messages: list[dict[str, Any]] = []
        for role, turn in zip(itertools.cycle(("user", "assistant")), turns):
            # An invisible character keeps a user's text from spelling a special token.
            text = self._special_start.sub("\\1\N{ZERO WIDTH SPACE}", turn)
            text = text.encode(errors="replace").decode()
            parts = [{"type": "image"}] * (image and not messages)
            parts.append({"type": "text", "text": text})
            messages.append({"role": role, "content": parts if self.published.sees else text})
        try:
            asking = len(turns) % 2 == 1
            return self._template.render(
                self._names, messages=messages, add_generation_prompt=asking
            )
        except (jinja2.TemplateError, TypeError) as error:
            self._refuse(error)

    def _refuse(self, reason: object) -> NoReturn:
        raise UserError(f"The chat template in {self.published.folder} cannot be used: {reason}.")


def _raise_exception(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


# A template is code from its publisher. These are the settings that `transformers` gives it.
_SANDBOX = jinja2.sandbox.ImmutableSandboxedEnvironment(
    trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
)
_SANDBOX.globals["raise_exception"] = _raise_exception


def _spelling(token: Any) -> Any:
    return token["content"] if isinstance(token, dict) else token


def as_sentence(text: str, mark: str = ".") -> str:
    """Writes text as chat models do, with a capital and an end mark. VisDial has neither."""
    text = text.strip()
    return text[:1].upper() + text[1:] + mark * text[-1:].isalnum()
